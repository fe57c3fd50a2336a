"""A small convolutional network that takes ringing and blur out of a decoded image, given the step that made it."""

import torch
from torch import Tensor, nn

from spectrum_core.seeding import stream
from spectrum_vae.codec.rounding import coarsest_step, step_lengths

CHANNELS = 32
# As shares of the images' RMS distance from their mean: the ε that it trains on, and the steps that it tells apart.
EPSILONS, STEPS = (0.2, 0.6), (0.02, 0.4)
DEAD_ZONE = 0.38  # in training, a magnitude is rounded to the floor of itself plus this, much as the search rounds it
MOST_UPDATES, PASSES = 1500, 2  # of training; with few images, so many passes over them
BATCH, SIDE = 32, 32  # an update sees so many images, cropped to at most this side
RATE = 4e-3
CHUNK = 64  # images that are sharpened at a time, which keeps the layers in the processor's cache


class Sharpener(nn.Module):
    """Its change shrinks with the step, and so with ε. That keeps its float32 rounding inside the margin under ε."""

    radius: Tensor  # the images' RMS distance from their mean

    def __init__(self, shape: tuple[int, ...], radius: float = 1.0) -> None:
        super().__init__()
        self.shape, blocks = shape, 4 * shape[0]
        self.register_buffer("radius", torch.tensor(radius))
        self.first = nn.Conv2d(blocks, CHANNELS, 3, padding=1)
        self.by_step = nn.Linear(1, CHANNELS)
        self.middle = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=2, dilation=2)
        self.last = nn.Conv2d(CHANNELS, blocks, 3, padding=1)
        for parameter in (*self.by_step.parameters(), *self.last.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor, lengths: Tensor) -> Tensor:
        """The change to images [N, C, H, W] that were rounded with steps of these lengths [N, 1]."""
        (height, width), share = images.shape[2:], lengths / self.radius
        known = share.clamp(*STEPS)
        even = nn.functional.pad(4 * (images - 0.5), (0, width % 2, 0, height % 2))
        blocks = nn.functional.pixel_unshuffle(even, 2).contiguous(memory_format=torch.channels_last)
        hidden = self.first(blocks).add_(self.by_step((10 * known).log())[..., None, None]).relu_()
        change = nn.functional.pixel_shuffle(self.last(self.middle(hidden).relu_()), 2)[..., :height, :width]
        gain = 0.4 * known.sqrt() * (share / known).clamp(max=1).square()
        return gain[..., None, None] * change

    def sharpened(self, flat: Tensor, lengths: Tensor) -> Tensor:
        pairs = zip(flat.float().unflatten(1, self.shape).split(CHUNK), lengths.float().split(CHUNK), strict=True)
        return flat + torch.cat([self(images, own).flatten(1) for images, own in pairs])


def rounded_at_random(coordinates: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """Coordinates [N, n] about as files of many ε would hold them, and each row's step length [N, 1]."""
    least, most = EPSILONS
    epsilons = radius * least * (most / least) ** torch.rand(len(coordinates), 1, generator=stream("sharpener", "ε"))

    def rounded(steps: Tensor) -> tuple[Tensor, Tensor]:
        lengths = epsilons * step_lengths(steps, 1).float()
        return (coordinates.abs() / lengths).add_(DEAD_ZONE).floor_().mul_(lengths).copysign_(coordinates), lengths

    def passes(steps: Tensor) -> Tensor:
        return rounded(steps)[0].sub_(coordinates).norm(dim=1) <= epsilons[:, 0]

    return rounded(coarsest_step(passes, coordinates))


def train_sharpener(decoded: Tensor, lengths: Tensor, images: Tensor, radius: float) -> Sharpener:
    """The loss is each image's squared error, as a share of what it was before."""
    generator, updates = stream("sharpener"), min(MOST_UPDATES, PASSES * len(images) // BATCH)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        sharpener = Sharpener(tuple(images.shape[1:]), radius)
        optimizer = torch.optim.Adam(sharpener.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=updates)
        for _ in range(updates):
            rows = torch.randint(len(images), (BATCH,), generator=generator)
            top, left = (
                int(torch.randint(max(1, side - SIDE + 1), (), generator=generator)) for side in images.shape[2:]
            )
            before, target = (each[:, :, top : top + SIDE, left : left + SIDE][rows] for each in (decoded, images))
            after = before + sharpener(before, lengths[rows])
            errors = [(each.clamp(0, 1) - target).square().sum((1, 2, 3)) for each in (after, before)]
            (errors[0] / (errors[1] + lengths[rows, 0] ** 2)).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return sharpener.requires_grad_(False)
