import hashlib
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import spectrum_vae
from mdl_tools import InputError
from spectrum_core.data import as_float
from spectrum_vae import compress, decompress
from spectrum_vae.codec import container, entropy

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def model(vae_path):
    return spectrum_vae.load(vae_path)


def worst(decoded, x):
    return float((decoded.double() - x).flatten(1).norm(dim=1).max())


@given(arrays(np.int64, array_shapes(min_dims=2, max_dims=2, max_side=30), elements=st.integers(-(2**49), 2**49)))
def test_tables_round_trip(values):
    rows, columns = np.arange(len(values)), -np.arange(values.shape[1])
    scales = entropy.Scales(rows, np.stack([columns, columns + 9]), rows % 2)
    blocks = [entropy.compact(part) for part in np.split(values, [0, 1, 2])]
    decoded = entropy.decode_table(entropy.encode_table(blocks, scales).data, scales)
    assert (decoded == values[:, : decoded.shape[1]]).all() and not values[:, decoded.shape[1] :].any()


def test_the_codes_near_the_entropy_and_each_row_knows_its_bits():
    values = np.random.default_rng(0).choice([-1, 0, 1], p=[0.125, 0.75, 0.125], size=(2000, 10))
    table = entropy.encode_table([values], entropy.Scales.even(2000, 10))
    choices = entropy.encode_choices(20 * values.ravel() + 20, 64)
    assert (entropy.decode_choices(choices.data, values.size, 64) == 20 * values.ravel() + 20).all()
    for data, bits in (table, choices):
        assert 8 * len(data) / values.size == pytest.approx(1.0613, rel=0.04)
        assert 0 <= 8 * len(data) - bits.sum() < 150


@pytest.mark.parametrize("code", ["entropy", "linear", "fixed"])
@pytest.mark.parametrize("epsilon", [1e-3, 0.1, 1.6, 50])
def test_everything_decodes_within_epsilon(model, digits, code, epsilon):
    noise = torch.randint(256, (30, 1, 8, 8)) / 255
    x = torch.cat(
        [
            (digits.test.samples[:60] * 255).round() / 255,
            noise,
            torch.zeros(1, 1, 8, 8),
            torch.ones(1, 1, 8, 8),
        ]
    )
    decoded = decompress(model, compress(model, x, epsilon, code=code).data)
    assert decoded.eight_bit
    assert worst(decoded.samples, x) <= epsilon
    assert worst((decoded.samples * 255).round() / 255, x) <= epsilon


def test_finer_than_eight_bits_and_one_sample(model):
    x = torch.rand(1, 1, 8, 8)
    decoded = decompress(model, compress(model, x, 1e-4).data)
    assert not decoded.eight_bit
    assert worst(decoded.samples, x) <= 1e-4
    with pytest.raises(InputError, match="too small"):
        compress(model, torch.rand(1, 1, 8, 8, dtype=torch.float64), 1e-12)


def test_the_fixed_code_is_the_certified_bits(model, vae_path, digits):
    report, x = spectrum_vae.measure(vae_path), as_float(digits.train.samples)
    fixed, adaptive = (compress(model, x, code=code) for code in ("fixed", "entropy"))
    assert fixed.fixed_length.escaped == 0
    assert report.bits.certified <= fixed.fixed_length.bits_each < report.bits.certified + 0.05
    assert adaptive.bits_each < report.bits.mean_code < fixed.bits_each < report.bits.certified + 2
    assert worst(decompress(model, fixed.data).samples, x) <= model.epsilon


def test_other_threads_and_batches(model, digits, monkeypatch):
    data = compress(model, torch.cat([digits.test.samples, torch.rand(20, 1, 8, 8)]), 0.5).data
    expected = decompress(model, data).samples
    monkeypatch.setattr("spectrum_vae.codec.lattice.BATCH", 7)
    torch.set_num_threads(2)
    try:
        torch.testing.assert_close(decompress(model, data).samples, expected, atol=1e-6, rtol=0)
    finally:
        torch.set_num_threads(1)


def test_columns_come_back_as_they_were_given(tmp_path):
    table, order = torch.randn(200, 3) + torch.tensor([0.0, 10, 20]), [2, 0, 1]
    frame = pandas.DataFrame(table.numpy(), columns=["a", "b", "c"])
    config = spectrum_vae.VAEConfig(data="table", model="box", epsilon=1.0, epochs=1, out=tmp_path)
    model = spectrum_vae.load(spectrum_vae.train(config, data=frame))
    for code in container.CODES:
        data = compress(model, table, code=code, order=order).data
        assert worst(decompress(model, data).samples, table[:, order]) <= 1
    assert compress(model, table, order=[0, 1, 2]).data == compress(model, table).data
    assert worst(decompress(model, compress(model, frame[["c", "a", "b"]]).data).samples, table[:, order]) <= 1
    with pytest.raises(InputError, match="each column from 0 to 2 once"):
        compress(model, table, order=[0, 0, 1])


@pytest.mark.parametrize("code", ["entropy", "fixed"])
def test_the_files_of_release_b664386_decode(digits, code):
    model = spectrum_vae.load(FIXTURES / "b664386-neural.pt")
    decoded = decompress(model, (FIXTURES / f"b664386-neural-{code}.smdl").read_bytes())
    assert worst(decoded.samples, digits.test.samples[: len(decoded.samples)]) <= decoded.epsilon


def test_a_checkpoint_without_tables_writes_the_linear_code_and_says_so(cli, tmp_path, digits):
    np.savez(tmp_path / "new.npz", x_test=np.random.default_rng(0).random((5, 8, 8)))
    result = cli(
        "compress", FIXTURES / "b664386-neural.pt", "--data", tmp_path / "new.npz", "--out", tmp_path / "a.smdl"
    )
    assert "5 samples" in result.out and "in the linear code" in result.out and "no fitted tables" in result.err
    assert (tmp_path / "a.smdl").read_bytes()[4] == 1  # a version that the release reads


def test_without_the_range_coder_the_codec_says_what_it_lacks(model, vae_path, digits, monkeypatch):
    data = compress(model, digits.test.samples[:5]).data
    monkeypatch.setitem(sys.modules, "constriction", None)
    for needs_it in (lambda: compress(model, digits.test.samples[:5]), lambda: decompress(model, data)):
        with pytest.raises(InputError, match="constriction"):
            needs_it()
    report = spectrum_vae.measure(vae_path)
    assert report.compatible and report.file_bits is None and "constriction" in report.notes[-1]


def test_damage_is_refused(model, vae_path, digits):
    data = compress(model, digits.test.samples[:5]).data
    for position in range(len(data)):
        for broken in (data[:position], data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]):
            with pytest.raises(InputError):
                decompress(model, broken)
    other = spectrum_vae.load(vae_path)
    other.decoder.mean[0] += 1e-3
    with pytest.raises(InputError, match="another checkpoint"):
        decompress(other, data)


@pytest.mark.parametrize(("field", "value", "words"), [(1, container.VERSION + 1, "newer"), (4, 10**12, "limit")])
def test_claims_in_the_header(model, digits, field, value, words):
    data = compress(model, digits.test.samples[:5]).data
    fields = list(container.HEADER.unpack_from(data))
    fields[field] = value
    body = container.HEADER.pack(*fields) + data[container.HEADER.size : -8]
    with pytest.raises(InputError, match=words):
        decompress(model, body + hashlib.sha256(body).digest()[:8])
