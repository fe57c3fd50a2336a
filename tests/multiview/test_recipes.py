import numpy as np
import pytest
import torch

from multiview import MultiviewConfig
from multiview.classifier import Classifier
from multiview.muon import Muon, orthogonalized
from multiview.stepping import optimizers_for
from multiview.views import TrainingViews, shifted


def config(**options):
    return MultiviewConfig(data="digits", out="", **options)


def test_orthogonalizing_keeps_the_singular_vectors_and_evens_the_values():
    matrices = torch.randn(3, 8, 75, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    matrices = matrices * torch.logspace(-1.5, 0, 8)[:, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalized(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, values.diag_embed())
    assert 0.65 < values.min() < values.max() < 1.3


def test_muon_steps_as_torch_s_does_on_a_matrix():
    torch.manual_seed(0)
    start = torch.randn(8, 3, 5, 5)
    kernel, matrix = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.flatten(1).clone())
    ours = Muon([kernel], weight_decay=0.2)
    ours.param_groups[0]["lr"] = 0.1
    theirs = torch.optim.Muon([matrix], lr=0.1, weight_decay=0.2, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * (kernel - start).norm()  # theirs is in bfloat16


@pytest.mark.parametrize("encoder", ["cnn4", "mlp", "resnet18"])
@pytest.mark.parametrize("recipe", ["standard", "modern"])
def test_each_weight_has_one_optimizer(encoder, recipe):
    model = Classifier(config(encoder=encoder, recipe=recipe), [(3, 32, 32)], "ab")
    adam, muon = optimizers_for(model, model.config)
    groups = adam.param_groups + (muon.param_groups if muon else [])
    assert sorted(id(weight) for group in groups for weight in group["params"]) == sorted(map(id, model.parameters()))
    assert (muon is not None) == ((encoder, recipe) == ("cnn4", "standard"))
    fast = [weight for group in groups if group.get("gain", 1) > 1 for weight in group["params"]]
    fine_tuned = (encoder, recipe) == ("resnet18", "standard")
    assert len(fast) == 4 * fine_tuned  # the weights and biases of the last layer and the head
    assert model.encoders[0].input_shape == ((3, 64, 64) if fine_tuned else (3, 32, 32))


def test_a_shift_is_a_crop_of_the_mirrored_image():
    images = torch.randint(256, (3, 2, 5, 7), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    offsets = [(-2, 1), (0, 0), (2, -1)]
    mirrored = np.pad(images.numpy(), [(0, 0), (0, 0), (2, 2), (2, 2)], mode="reflect")
    wanted = [image[:, 2 + y : 7 + y, 2 + x : 9 + x] for image, (y, x) in zip(mirrored, offsets, strict=True)]
    assert np.array_equal(shifted(images, torch.tensor(offsets), 2), np.stack(wanted))


def test_jitter_depends_on_the_row_and_the_epoch_alone():
    images, rows = torch.rand(20, 1, 32, 32), torch.arange(20)
    views = TrainingViews(config(), {0: images})
    (first,), (second,), (some,) = views.batch(0, rows), views.batch(1, rows), views.batch(0, rows[5:9])
    assert some.equal(first[5:9])
    assert not first.equal(second)
    assert TrainingViews(config(recipe="modern"), {0: images}).batch(0, rows)[0].equal(images)


def test_only_the_default_recipe_has_a_pattern_penalty_unless_it_is_given():
    assert [config().pattern_penalty_for(views) for views in (1, 2, 8)] == [0.02, 0.02, 0.005]
    others = [{"recipe": name} for name in ("standard", "modern", "paper")]
    for options in (*others, {"latent": "gaussian"}, {"head": "patterns"}, {"regularizer": "spiked"}):
        assert config(**options).pattern_penalty_for(2) == 0
    assert config(recipe="paper", pattern_penalty=0.3).pattern_penalty_for(8) == 0.3


@pytest.mark.parametrize(("classes", "views", "rank"), [(10, 8, None), (10, 32, 8), (1000, 7, 8)])
def test_joint_weights_that_do_not_fit_get_a_low_rank(classes, views, rank):
    assert config().coupling_rank(classes, views) == rank
