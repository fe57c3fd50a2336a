"""Inputs that once gave a false number, a misleading one or a traceback."""

from pathlib import Path

import numpy as np
import pytest
import torch

import spectrum_vae
from mdl_tools import InputError
from spectrum_vae import VAEConfig, compress, decompress, spike

STORED = Path(__file__).parents[1] / "fixtures" / "v1-vae.pt"


@pytest.fixture(scope="module")
def model():
    return spectrum_vae.load(STORED)


@pytest.fixture(scope="module")
def stamps(tmp_path_factory):
    """A float64 table with times that float32 holds to the nearest 128, and a model of the rounded table."""
    folder, table = tmp_path_factory.mktemp("stamps"), np.random.default_rng(0).normal(size=(250, 3)) * [5, 5, 100]
    table[:, 2] += 1.7e9
    for name, values in (("true", table), ("rounded", table.astype(np.float32))):
        np.savez(folder / f"{name}.npz", x_train=values[:200], x_test=values[200:])
    spectrum_vae.train(
        VAEConfig(model="box", data=folder / "rounded.npz", out=folder, epochs=1, epsilon=3.6, min_samples=1)
    )
    return folder, table


@pytest.mark.parametrize("code", ["entropy", "fixed"])
def test_compress_keeps_its_promise_of_the_users_own_values(cli, tmp_path, stamps, code):
    folder, table = stamps
    command = "compress", folder, "--data", folder / "true.npz", "--code", code, "--out", tmp_path / "a.smdl"
    cli(*command).refuses("float32", "subtract the offset")
    model = spectrum_vae.load(folder)
    with pytest.raises(InputError, match="float32"):
        compress(model, torch.from_numpy(table), code=code)
    assert cli(*command, "--epsilon", 70).code == 0
    for data in ((tmp_path / "a.smdl").read_bytes(), compress(model, table[200:], 70, code=code).data):
        assert np.linalg.norm(decompress(model, data).array() - table[200:], axis=1).max() <= 70


def test_measure_judges_by_the_users_own_values(stamps):
    folder, table = stamps
    report = spectrum_vae.measure(folder, spectrum_vae.DataOptions(data=folder / "true.npz"))
    assert not report.compatible
    model = spectrum_vae.load(folder)
    errors = (model.decoder.double()(model.encode(table.astype(np.float32)).double()).numpy() - table)[:200]
    assert report.error.max >= np.linalg.norm(errors, axis=1).max() > 50
    assert report.held_out.within_half_epsilon < 0.2
    assert any("float32" in note for note in report.notes)


def test_a_float32_output_hides_no_error(stamps):
    model = spectrum_vae.load(stamps[0])
    model.decoder.centres += 40 * model.decoder.basis[2]  # an error in the times, which their rounding would hide
    model.encode = spectrum_vae.load(stamps[0]).encode
    options = spectrum_vae.DataOptions(data=stamps[0] / "rounded.npz")
    assert spectrum_vae.measure_autoencoder(model, options).error.mean > 20


def test_training_refuses_what_rounding_makes_impossible(cli, tmp_path, stamps):
    command = "train-vae", "--model", "box", "--data", stamps[0] / "true.npz", "--epochs", 1, "--out", tmp_path
    cli(*command, "--epsilon", 3.6).refuses("float32", "subtract the offset")
    assert "Rounding to float32 moves a sample" in cli(*command, "--epsilon", 300).err


def test_an_epsilon_that_the_mean_meets_gets_a_warning(cli, tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 3))
    np.savez(tmp_path / "a.npz", x_train=x, x_test=x)
    farthest = np.linalg.norm(x - x.mean(0), axis=1).max()
    training = cli(
        "train-vae", "--model", "box", "--data", tmp_path / "a.npz", "--epochs", 1, "--epsilon", 50, "--out", tmp_path
    )
    assert "The mean sample alone" in training.err
    for factor, warned in ((1.001, True), (0.999, False)):
        notes = spectrum_vae.measure(tmp_path, epsilon=factor * farthest).notes
        assert any("The mean sample alone" in note for note in notes) == warned


def test_a_blend_of_two_patterns_is_refused(model, digits):
    z = model.encode(digits.test.samples)
    alike = ((z > 0) == (z[0] > 0)).all(1)
    with pytest.raises(InputError, match="two patterns"):
        spectrum_vae.blend_spectra(model, z[0], z[~alike][0])
    blended = model.decode(spectrum_vae.blend_spectra(model, z[0], z[alike]))
    torch.testing.assert_close(blended, (model.decode(z[:1]) + model.decode(z[alike])) / 2)


def test_arrays_and_uint8_work_as_tensors_do(model):
    pixels = np.random.default_rng(0).integers(256, size=(5, 1, 8, 8), dtype=np.uint8)
    x = torch.from_numpy(pixels) / 255
    z, coded = model.encode(x), compress(model, x).data
    for given in (pixels, torch.from_numpy(pixels), pixels[:, 0], pixels.transpose(0, 2, 3, 1), x.double().numpy()):
        assert model.encode(given).equal(z)
        assert compress(model, given).data == coded
    assert model.decode(z.double().numpy()[::-1]).equal(model.decode(z.flip(0)))
    whole = 2 * (z > 0)
    assert model.decode(whole.byte().numpy()).equal(model.decode(whole.float()))
    for call, given, words in (
        (model.encode, pixels.astype(int), "uint8, or floats"),
        (model.encode, x[0, 0], r"\[N, 1, 8, 8\]"),
        (model.encode, x * torch.nan, "NaN"),
        (model.encode, np.array([["a"]]), "real numbers"),
        (model.decode, z[0], "need spectra"),
    ):
        with pytest.raises(InputError, match=words):
            call(given)


def test_uint8_features_are_the_numbers_that_they_are(stamps):
    model, counts = spectrum_vae.load(stamps[0]), torch.tensor([[200, 3, 0]], dtype=torch.uint8)
    assert (decompress(model, compress(model, counts, 20).data).samples - counts).norm() <= 20
    assert model.encode(counts).equal(model.encode(counts.float()))


@pytest.mark.parametrize("epsilon", [1e200, 1e-300])
def test_an_absurd_epsilon_is_refused_before_any_data_is_read(cli, tmp_path, model, epsilon):
    missing = "--data", tmp_path / "none.npz", "--epsilon", epsilon
    cli("train-vae", *missing, "--out", tmp_path).refuses("epsilon must be from")
    cli("measure", STORED, *missing).refuses("epsilon must be from")
    cli("compress", STORED, *missing, "--out", tmp_path / "a.smdl").refuses("epsilon must be from")
    with pytest.raises(InputError, match="epsilon must be from"):
        compress(model, torch.rand(1, 1, 8, 8), epsilon)


def test_sizes_that_the_data_rules_out_are_refused_before_the_axes_are_found(cli, tmp_path, monkeypatch):
    monkeypatch.delattr(torch.linalg, "eigh")
    train = "train-vae", "--model", "box", "--data", "digits", "--out", tmp_path
    cli(*train, "--latent-dim", 10**8).refuses("--latent-dim can be at most")
    cli(*train, "--latent-dim", 65).refuses("at most 64")
    cli(*train, "--epsilon", 1e-12).refuses("finer than float32")


def test_spike_takes_an_interval_for_each_dimension():
    u = torch.tensor([[0.7, 0.7, 5.0], [-0.4, 0.9, 2.5]], requires_grad=True)
    for threshold, bound in (([0.7, 0.8, 3], np.array([1, 0.85, 4])), (torch.tensor([0.7, 0.8, 3]), (1, 0.85, 4))):
        z = spike(u, threshold, bound)
        assert z.equal(torch.tensor([[0.7, 0, 4], [0, 0.85, 0]]))
        assert torch.autograd.grad(z.sum(), u)[0].tolist() == [[1, 1, 0], [0, 0, 1]]
    assert spike(u, 0.8, [1, 2, 3]).equal(torch.tensor([[0, 0, 3], [0, 0.9, 2.5]]))
    for threshold, bound, words in (([1, 1], 3, "2 values"), ([1, 3, 1], 3, "dimension 1")):
        with pytest.raises(InputError, match=words):
            spike(u, threshold, bound)


def test_printed_bounds_round_outward(cli, tmp_path):
    def printed(text, before):
        return float(text.split(before)[1].replace("%", " ").split()[0])

    for epsilon in (1.8, 2.1):
        report, text = spectrum_vae.measure(STORED, epsilon=epsilon), cli("measure", STORED, "--epsilon", epsilon).out
        assert 0 <= printed(text, "Worst error") - report.error.max < 1e-4
        assert 0 <= report.bits.lower - printed(text, "Lower bits") < 0.01
        for name, key in (("Within ε/2", "within_half_epsilon"), ("seen in training", "known_pattern")):
            _, low, _, high = text.split(name)[1].replace("%", "").split()[:4]
            assert (
                float(low)
                <= 100 * report.held_out.intervals[key][0]
                <= 100 * report.held_out.intervals[key][1]
                <= float(high)
            )
        options = "--data", "digits", "--code", "fixed", "--epsilon", epsilon, "--out", tmp_path / str(epsilon)
        for bits in (printed(text, "Certified bits"), printed(cli("compress", STORED, *options).out, "each (")):
            assert 0 <= bits - report.bits.certified < 0.01
