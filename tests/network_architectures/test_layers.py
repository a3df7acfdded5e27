import pytest
import torch
from torch import nn

from nnunet_ext.network_architectures import XCCNet, layers


@pytest.mark.parametrize(
    ("ours", "arguments", "shape"),
    [
        (layers.Linear, (64, 24), (3, 200, 64)),
        (layers.Linear, (64, 24), (2, 4, 50, 64)),
        (layers.PointwiseConv2d, (8, 6, 1, 2, 0, 1, 2), (2, 8, 41, 40)),
        (layers.PointwiseConv2d, (8, 8, 1, 1, 0, 1, 8, False), (2, 8, 41, 40)),
        (layers.Mish, (), (2, 8, 41, 40)),
        (layers.Softplus, (), (2, 8, 41, 40)),
        (layers.Tanh, (), (2, 8, 41, 40)),
    ],
)
def test_a_faster_layer_has_torchs_values_and_gradients(monkeypatch, ours, arguments, shape):
    monkeypatch.setattr(layers, "_ONEDNN", True)
    torch.manual_seed(0)
    layer, x = ours(*arguments), torch.randn(shape)
    if not arguments:
        x *= torch.logspace(-3, 3, shape[-1])
    assert layers._has_faster_way(x.requires_grad_())
    [stock] = ours.__bases__
    assert stock.__module__.startswith(nn.__name__)
    actual, expected = layer(x), stock.forward(layer, x)
    torch.testing.assert_close(actual, expected)
    upstream = torch.randn_like(expected)
    gradients = (torch.autograd.grad(result, [x, *layer.parameters()], upstream) for result in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_a_blank_slice_gives_the_logits_of_float64():
    torch.manual_seed(0)
    network, blank = XCCNet(1, 9, lite=True, width=8).eval(), torch.full((1, 1, 512, 512), -1.5)
    torch.testing.assert_close(network(blank), network.double()(blank.double()).float(), atol=2e-3, rtol=0)
