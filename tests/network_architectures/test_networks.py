"""The contract that every network keeps."""

from functools import partial

import pytest
import torch
from networks import ALL, edldnet, for_training, main_networks, xccnet
from torch.utils.flop_counter import FlopCounterMode

from nnunet_ext.network_architectures import XCCNet


@main_networks
@pytest.mark.parametrize(("channels", "size"), [(1, (40, 56)), (3, (1, 1)), (5, (97, 33))])
def test_takes_any_channels_and_size(build, channels, size):
    with torch.no_grad():
        assert build(channels, 4).eval()(torch.randn(1, channels, *size)).shape == (1, 4, *size)


@main_networks
def test_padding_leaves_the_logits_on_their_pixels(build):
    network, image = build(1, 2).eval(), torch.randn(1, 1, 40, 56)
    padded = torch.nn.functional.pad(image, (0, 8, 0, 8))
    with torch.no_grad():
        torch.testing.assert_close(network(image), network(padded)[..., :40, :56])


@pytest.mark.parametrize("build", ALL.values(), ids=ALL)
@pytest.mark.slow
def test_trains_every_parameter_and_reloads_for_prediction(build):
    network, loss = for_training(build)
    image = torch.randn(3, 1, 72, 64)
    loss(network(image), torch.randint(3, (3, 1, 72, 64))).backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []
    torch.optim.SGD(network.parameters(), 0.01).step()
    assert any(".seg_layers." in key for key in network.state_dict())

    predicting = build(1, 3).eval()
    predicting.load_state_dict(network.state_dict())
    with torch.no_grad():
        expected = network.eval()(image)
        assert torch.equal(predicting(image), expected[0] if isinstance(expected, list) else expected)


@main_networks
@pytest.mark.slow
def test_compiles_with_its_loss_to_one_graph(build):
    network, loss = for_training(build)
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    step = torch.compile(lambda image, target: loss(network(image), target), backend=backend, fullgraph=True)
    step(torch.randn(2, 1, 40, 56), torch.randint(3, (2, 1, 40, 56))).backward()
    assert len(graphs) == 1


@main_networks
@pytest.mark.slow
def test_never_waits_for_the_device(build):
    """A meta tensor has no values, so anything that would fetch one from a GPU raises."""
    network, loss = for_training(build)
    image, target = (
        torch.empty(2, 1, 64, 64, device="meta"),
        torch.empty(2, 1, 64, 64, device="meta", dtype=torch.int16),
    )
    with pytest.MonkeyPatch.context() as monkeypatch:  # torch has no autocast for meta tensors
        monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
        loss(network.to("meta")(image), target).backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())


@main_networks
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.slow
def test_stays_finite_in_float16(build, training, scale):
    network, loss = for_training(build, channels=3)
    with torch.no_grad(), torch.autocast("cpu", dtype=torch.float16):
        output = network.train(training)(scale * torch.randn(2, 3, 64, 64))
        value = loss(output, torch.randint(3, (2, 1, 64, 64)))
    assert all(logits.isfinite().all() for logits in output)
    assert value.dtype == torch.float32 and value.isfinite()


@pytest.mark.parametrize(("lite", "most_gflops"), [(False, 104), (True, 7.5)])
@pytest.mark.slow
def test_xccnet_has_the_papers_size(lite, most_gflops):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = XCCNet(3, 2, lite=lite).eval()
        network(torch.empty(1, 3, 256, 256))
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(22.55e6, rel=0.05)
    assert counter.get_total_flops() / 1e9 < most_gflops


@pytest.mark.parametrize(("variant", "reaches"), [("E", False), ("C", True)])
def test_only_variant_c_passes_anything_around_the_bottleneck(variant, reaches):
    network = xccnet(1, 2, variant=variant).eval()
    network.bottleneck.register_forward_hook(lambda module, inputs, output: torch.ones_like(output))
    assert torch.equal(network(torch.randn(1, 1, 32, 32)), network(torch.randn(1, 1, 32, 32))) != reaches


@pytest.mark.parametrize(
    "build", [partial(xccnet, width=12), partial(xccnet, variant="F"), partial(edldnet, noise="gaussian")]
)
def test_a_bad_option_is_refused(build):
    with pytest.raises(ValueError, match="must be"):
        build(1, 2)
