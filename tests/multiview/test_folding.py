import pytest
import torch

from multiview import MultiviewConfig, folding
from multiview.encoders import Encoder, cnn4
from multiview.folding import can_fold, cnn4_forward


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 16, 16), (2, 6, 10), (1, 2, 2)])
def test_the_folded_network_has_the_plain_one_s_values_and_gradients(shape):
    torch.manual_seed(0)
    network, images = cnn4(shape, 6).double(), torch.randn(5, *shape, dtype=torch.float64, requires_grad=True)
    assert can_fold(images)
    plain, folded = network(images), cnn4_forward(network, images)
    torch.testing.assert_close(folded, plain)
    inputs, direction = [images, *network.parameters()], torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(output, inputs, direction) for output in (folded, plain)))


def test_an_odd_side_is_not_folded():
    assert not can_fold(torch.zeros(1, 3, 33, 32))
    assert not can_fold(torch.zeros(1, 3, 32, 31))


@pytest.mark.parametrize("wide", [False, True])
def test_an_encoder_folds_on_wide_vectors_alone(wide, monkeypatch, tmp_path):
    encoder = Encoder(MultiviewConfig(data="digits", out=tmp_path), (1, 8, 8), view=0)
    images, folded = torch.rand(3, 1, 8, 8, generator=torch.Generator().manual_seed(0)), []
    monkeypatch.setattr(folding, "WIDE_VECTORS", wide)
    monkeypatch.setattr(folding, "cnn4_forward", lambda *args: folded.append(args) or cnn4_forward(*args))
    torch.testing.assert_close(encoder(images), encoder.network(images))
    assert bool(folded) == wide
