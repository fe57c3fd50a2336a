"""A codec for an encoder and a decoder that were trained elsewhere."""

import os
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from mdl_tools.boxes import private_copy
from mdl_tools.errors import InputError, require, require_positive
from mdl_tools.precision import measuring
from spectrum_core.data import as_float
from spectrum_core.data.values import rows_of_tokens
from spectrum_core.devices import full_precision
from spectrum_core.failures import reading
from spectrum_core.files import replacing
from spectrum_vae.autoencoder import in_eval_mode, placement
from spectrum_vae.codec import Codec
from spectrum_vae.codec.fitting import Fitting
from spectrum_vae.codec.networks import Networks, bytes_of
from spectrum_vae.codec.tables import Tables, digest_of, restored, stored
from spectrum_vae.own.samples import Given, as_own_dataset
from spectrum_vae.own_networks import TRIAL_SAMPLES, agree, checked_codes, checked_outputs, require_no_kept_state
from spectrum_vae.pretrained.networks import Function, SparseEncoder, as_modules, require_whole_samples

FORMAT = "spectrum-mdl codec"
BLENDED = 300
SAME_OUTPUT = 1e-7  # of the largest: in float64, what a decoder's output may differ by, between batches or machines


@dataclass(frozen=True, repr=False, eq=False)
class OwnCodec(Codec):
    """What `fit_codec` gives. It holds a copy of the decoder, so further training does not reach it."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tables. The file holds no code and no weights: `load_codec` needs the same networks."""
        record = {"format": FORMAT, "given_shape": self.given_shape, **stored(self.tables, self.decoder_fingerprint)}
        with replacing(Path(path)) as file:
            torch.save(record, file)


def fit_codec(
    encoder: Function | None, decoder: Function | None, train: Given, *, components: int | None = None
) -> OwnCodec:
    """A codec through any trained autoencoder, for `compress` and `decompress` at any ε. Nothing is trained again.

    Arguments:
        encoder: A module or a function, from samples to latents [N, ...]. For a VAE, it should give the mean.
        decoder: A module, or a method of one, from latents to samples. With None for both, there is no network.
            A sparse autoencoder of sae-lens or sparsify goes in as `sae.encode` and `sae.decode`.
        train: A tensor, an array or a torch Dataset, as for `measure_model`. If you have many samples that the networks
            did not train on, give those: the tables then fit the errors on new samples.
        components: The most that each mixture has. By default one for each 50 samples, up to 64. With no network,
            one component is PCA.
    """
    require_positive(components=components)
    dataset, given_shape = as_own_dataset(train, None)
    samples = dataset.train.samples
    networks = None if encoder is None and decoder is None else OwnNetworks(encoder, decoder, given_shape, samples)
    is_sequence = networks is None and len(given_shape) == 2 and samples.ndim == 2
    require(not is_sequence, f"the samples have three axes, and are no images. {rows_of_tokens(given_shape)}")
    fitting = Fitting.of(samples, components)
    return own_codec(networks, fitting, fitting.plain(), given_shape)


def own_codec(own: "OwnNetworks | None", fitting: Fitting, plain: Tables, given_shape: tuple[int, ...]) -> OwnCodec:
    """`plain` are the fitting's plain tables, which several codecs may share."""
    codec = OwnCodec(plain, given_shape=None if given_shape == tuple(plain["mean"].shape) else given_shape)
    if own is None:
        return codec
    with measuring(), full_precision():
        tables = plain | fitting.through(own.networks) | own.witness
    return replace(codec, tables=tables, networks=own.networks, decoder_fingerprint=own.fingerprint)


def load_codec(
    path: str | os.PathLike[str], *, encoder: Function | None = None, decoder: Function | None = None
) -> OwnCodec:
    """The codec that `save` wrote. Give the networks that it was fitted to: any other weights are refused."""
    file, foreign = Path(path), f"{path} is not a saved codec, or is damaged; write one with `codec.save`"
    require(file.is_file(), f"there is no codec at {file}")
    with reading(file, foreign):
        require(zipfile.ZipFile(file).testzip() is None, foreign)  # torch.load checks no checksum
        record = torch.load(file, map_location="cpu", weights_only=True)
    require(isinstance(record, dict) and record.get("format") == FORMAT, foreign)
    if tables := restored(record, b""):
        require(encoder is None and decoder is None, "this codec was fitted to no network; leave them out")
        return OwnCodec(tables, given_shape=record["given_shape"])

    require(encoder is not None and decoder is not None, "a codec holds no networks; give encoder= and decoder=")
    tables = record["tables"]
    given_shape = record["given_shape"] or tuple(tables["mean"].shape)
    own = OwnNetworks(encoder, decoder, given_shape, tables["witness.samples"])
    other = "this {} is not the one that the codec was fitted to; give that one, or call `fit_codec` again"
    require(agree(own.witness["witness.latents"], tables["witness.latents"]), other.format("encoder"))
    is_same = restored(record, own.fingerprint) and own.decodes(tables["witness.latents"], tables["witness.outputs"])
    require(is_same, other.format("decoder"))
    return OwnCodec(tables, own.networks, own.fingerprint, record["given_shape"])


class _OnFlatLatents(nn.Module):
    def __init__(self, decoder: nn.Module, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.decoder, self.shape = decoder, shape

    def forward(self, latents: Tensor) -> Tensor:
        return self.decoder(latents.reshape(-1, *self.shape))


class OwnNetworks:
    """A user's networks, checked on a few samples. They run in eval mode, and are left as they were."""

    def __init__(
        self, encoder: Function | None, decoder: Function | None, given_shape: tuple[int, ...], samples: Tensor
    ) -> None:
        encode, decode = as_modules(encoder, decoder)
        modules = [network for network in (encode, decode) if isinstance(network, nn.Module)]
        device, dtype = placement(decode)

        def encode_flat(x: Tensor) -> Tensor:
            with in_eval_mode(*modules):
                return encode(x.to(device, dtype, copy=True).reshape(-1, *given_shape)).to_dense().flatten(1)

        few = _blends(samples)
        x = few.reshape(-1, *given_shape).to(device, dtype)
        with in_eval_mode(*modules), measuring(), full_precision():
            require_whole_samples(encode, decode, x)
            latents = checked_codes(encode, x)  # type: ignore[arg-type]
            require_no_kept_state(encode, decode, x)
            checked_outputs(decode, latents, given_shape)
        copy = private_copy(decode)
        self.fingerprint = digest_of({k: v for k, v in copy.state_dict().items() if isinstance(v, Tensor)})
        flat_decoder = _OnFlatLatents(copy, tuple(latents.shape[1:])).to(device)
        weight_bytes = bytes_of(encode) if isinstance(encode, SparseEncoder) else bytes_of(*modules)  # that holds both
        self.networks = Networks(encode_flat, flat_decoder, weight_bytes)

        latents = latents.flatten(1).cpu().double()
        with measuring():
            outputs = self.networks.decode(latents, exact=True)
        if not self.decodes(latents[1:], outputs[1:]):
            raise InputError(
                "the decoder's output for a latent is random, or depends on the rest of its batch, so no file could "
                "promise anything; draw noise and take batch statistics only `if self.training`"
            )
        # Weights alone don't tell a ReLU from a GELU.
        self.witness = {"witness.samples": few, "witness.latents": latents, "witness.outputs": outputs}

    def decodes(self, latents: Tensor, expected: Tensor) -> bool:
        if not len(latents):
            return True
        with measuring():
            found = self.networks.decode(latents, exact=True)
        return bool((found - expected).abs().max() <= SAME_OUTPUT * expected.abs().max())


def _blends(samples: Tensor) -> Tensor:
    """A few flat means of samples. They stand for real ones in a saved codec, which so holds none."""
    parts = as_float(samples[:BLENDED]).cpu().float().flatten(1).chunk(TRIAL_SAMPLES)
    return torch.stack([some.mean(0) for some in parts])
