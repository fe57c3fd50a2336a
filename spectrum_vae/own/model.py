"""A neural VAE whose encoder or decoder is the user's: our gates and boxes, on their code."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mdl_tools.errors import InputError, require
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.factories import copy_of, first_that_fits
from spectrum_core.options import NETWORKS, OWN
from spectrum_vae.neural.architecture import Architecture
from spectrum_vae.neural.decoder import Kinds
from spectrum_vae.neural.encoder import FEATURES, TRUNKS, Encoding, mlp_trunk
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.own_networks import Sources, agree, checked_codes, checked_outputs, taken_in
from spectrum_vae.paths import BalancedSum

WITNESSES = 2  # inputs on which a checkpoint keeps each network's output
SAME_MODULE = "give a module that is built as the one in training was"


class CodeSpace(nn.Module):
    """Where the codes lie. Our layers see them flat and standardized, so that one learning rate suits any network."""

    mean: Tensor  # [k]
    scale: Tensor  # [k]

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        assert architecture.code_shape is not None
        self.shape, self.size = tuple(architecture.code_shape), math.prod(architecture.code_shape)
        self.register_buffer("mean", torch.zeros(self.size))
        self.register_buffer("scale", torch.ones(self.size))
        self.centres = nn.Parameter(torch.zeros(architecture.kinds, self.size))  # μ_m, for the user's decoder

    def standardized(self, codes: Tensor) -> Tensor:
        return (codes.flatten(1) - self.mean) / self.scale

    def restored(self, standardized: Tensor) -> Tensor:
        return (self.mean + self.scale * standardized).unflatten(1, self.shape)


class OwnEncoder(nn.Module):
    """`network` gives a code y. The scores are a small MLP of y, and no gradient passes from them to the network.

    Kind m's values are y - μ_m before the user's decoder, and a linear map of y, `direct`, before ours.
    Where only the decoder is the user's, `network` is our trunk with one linear layer more.
    """

    mean: Tensor  # of a sample's shape
    scale: Tensor  # the RMS distance of a value from its mean

    def __init__(self, architecture: Architecture, space: CodeSpace, network: nn.Module | None) -> None:
        super().__init__()
        self.blocks, self.space, self.is_own = (architecture.kinds, architecture.kind_dim), space, network is not None
        self.register_buffer("mean", torch.zeros(architecture.shape))
        self.register_buffer("scale", torch.ones(()))
        if network is None:
            network = nn.Sequential(TRUNKS[architecture.encoder](architecture.shape), nn.Linear(FEATURES, space.size))
        self.network = network
        self.trunk, self.gates = mlp_trunk((space.size,)), nn.Linear(FEATURES, architecture.kinds)
        self.direct = None if architecture.decoder == OWN else nn.Linear(space.size, math.prod(self.blocks))

    def code(self, x: Tensor) -> Tensor:
        """Standardized, [N, k]. The user's network gets the samples as they are, in a copy that it may write into."""
        codes = self.network(x.clone() if self.is_own else (x - self.mean) / self.scale)
        return self.space.standardized(codes.to_dense())

    def features(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            code = self.code(x)
        return self.trunk(code)

    def forward(self, x: Tensor) -> Encoding:
        code = self.code(x)
        scores = self.gates(self.trunk(code.detach()))
        if self.direct is None:
            return Encoding(scores, code[:, None] - self.space.centres)
        return Encoding(scores, (self.direct(code) * self.scale).unflatten(1, self.blocks))


class OwnPath(nn.Module):
    """The user's decoder, from standardized codes [N, k] to flat samples."""

    def __init__(self, space: CodeSpace, network: nn.Module) -> None:
        super().__init__()
        self.space, self.network = space, network

    def forward(self, code: Tensor) -> Tensor:
        return self.network(self.space.restored(code)).flatten(1)


class OwnKinds(Kinds):
    """x̂ = network(μ_m + c_own) + B(o_m + R_m c_shared), for the kind m.

    The block is the network's code, about the kind's centre μ_m. The shared dimensions absorb what it leaves.
    """

    path: OwnPath

    def __init__(self, architecture: Architecture, path: OwnPath) -> None:
        super().__init__(architecture)
        self.path, self.sum = path, BalancedSum()

    def bend(self, own: Tensor, kinds: Tensor) -> Tensor:
        return self.path(self.path.space.centres[kinds] + own) - self.mean

    def share_out(self, wanted: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """The block has no part in the basis."""
        return torch.zeros_like(own[:, :, 0]), wanted


class OwnVAE(NeuralVAE):
    """It holds copies of the networks that it is given. `networks` gives those, as trained."""

    encoder: OwnEncoder
    # What the networks gave for fixed inputs when the weights were saved. Weights alone don't tell a ReLU from a GELU.
    encoder_witness: Tensor
    decoder_witness: Tensor

    def __init__(
        self, architecture: Architecture, encoder: nn.Module | None = None, decoder: nn.Module | None = None
    ) -> None:
        encoder, decoder = (None if network is None else copy_of(network) for network in (encoder, decoder))
        space = CodeSpace(architecture)
        kinds = Kinds(architecture) if decoder is None else OwnKinds(architecture, OwnPath(space, decoder))
        super().__init__(architecture, (OwnEncoder(architecture, space, encoder), kinds))
        self.register_buffer("encoder_witness", torch.zeros(WITNESSES, space.size))
        self.register_buffer("decoder_witness", torch.zeros(WITNESSES, architecture.size))

    @property
    def networks(self) -> dict[str, nn.Module]:
        found = {"encoder": self.encoder.network} if self.encoder.is_own else {}
        kinds = self.decoder.kinds
        return found | ({"decoder": kinds.path.network} if isinstance(kinds, OwnKinds) else {})

    def witness(self, role: str) -> Tensor:
        """A network's flat output on fixed inputs: the mean sample or code, and a ramp around it."""
        space = self.encoder.space
        size = self.architecture.size if role == "encoder" else space.size
        ramps = torch.outer(torch.linspace(0, 1, WITNESSES), torch.linspace(-1, 1, size)).to(space.mean)
        if role == "decoder":
            return checked_outputs(self.networks[role], space.restored(ramps), self.shape).flatten(1)
        samples = self.encoder.mean + self.encoder.scale * ramps.view(-1, *self.shape)
        if samples.ndim == 4:  # an encoder of images need take nothing else
            samples = samples.clamp(0, 1)
        return checked_codes(self.networks[role], samples).flatten(1)

    def require_witnesses(self, stored: dict[str, Tensor]) -> None:
        for role, expected in stored.items():
            require(
                agree(self.witness(role).cpu(), expected.cpu()),
                f"the checkpoint's weights fit this {role}, but it computes something else with them; {SAME_MODULE}",
            )


def misfit(roles: Iterable[str]) -> InputError:
    return InputError(f"the checkpoint's weights do not fit this {' and '.join(roles)}; {SAME_MODULE}")


def own_roles(options: dict[str, Any]) -> list[str]:
    """Which networks are the user's, in a stored configuration."""
    return [role for role in NETWORKS if options.get(role) == OWN]


def load_own(checkpoint: Checkpoint, sources: Sources) -> OwnVAE:
    """The checkpoint's weights, in copies of the user's modules. Those must compute what they did in training.

    A source may name several factories, with commas between them. The ones that it was trained with are taken.
    """
    roles = own_roles(checkpoint.config)
    if len(missing := [role for role in roles if sources[role] is None]) > 1:
        raise InputError(
            f"this model has your own {' and '.join(missing)}, and a checkpoint holds their weights but no code; "
            "give --encoder MODULE:FACTORY --decoder MODULE:FACTORY, or from Python encoder= and decoder="
        )
    return first_that_fits(
        lambda *chosen: _restored(checkpoint, dict(zip(roles, chosen, strict=True))), *map(sources.get, roles)
    )


def _restored(checkpoint: Checkpoint, sources: Sources) -> OwnVAE:
    described, roles = checkpoint.architecture, list(sources)
    shape, code_dim = tuple(described["shape"]), math.prod(described["code_shape"])
    networks = {role: taken_in(sources[role], role, shape, code_dim) for role in roles}
    try:
        model = OwnVAE.from_weights(described, checkpoint.weights, **networks)
    except InputError:
        raise misfit(roles) from None
    model.require_witnesses({role: model.get_buffer(f"{role}_witness") for role in roles})
    return model
