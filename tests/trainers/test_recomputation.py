from copy import deepcopy
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import QUICK, make_trainer, same_weights, trained
from networks import ALL, for_training
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunet_ext.network_architectures import XCCNet
from nnunet_ext.planning.configure import configure
from nnunet_ext.settings import Settings
from nnunet_ext.trainers import memory
from nnunet_ext.trainers.recomputation import enable_recomputation


def step(network, loss):
    """Returns the bytes that autograd kept."""
    kept = []
    torch.manual_seed(1)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: kept.append(tensor.nbytes) or tensor, lambda same: same
    ):
        value = loss(network(torch.randn(3, 1, 64, 64)), torch.randint(3, (3, 1, 64, 64)))
    value.backward()
    return sum(kept)


def assert_same_gradients_and_statistics(first, second, **tolerances):
    gradients = [{name: parameter.grad for name, parameter in each.named_parameters()} for each in (first, second)]
    torch.testing.assert_close(*gradients, **tolerances)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), **tolerances)


@pytest.mark.parametrize("name", ["edldnet", "resnet", "multiplicative", "xccnet", "lite"])
def test_recomputing_changes_no_gradient_and_no_statistic_and_keeps_less(name):
    plain, loss = for_training(ALL[name])
    recomputing = deepcopy(plain)
    enable_recomputation(recomputing)
    assert step(recomputing, loss) < 0.6 * step(plain, loss)
    assert_same_gradients_and_statistics(plain, recomputing, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("network", "name"), [("EDLDNet", "edldnet"), ("XCCNet", "xccnet")])
def test_compiled_recomputation_has_whole_graphs_and_counts_each_batch_once(datasets, monkeypatch, network, name):
    configure(1, "quick", {"edldnet.encoder": "pvt_v2_b0", "edldnet.drop_path": 0, "xccnet.variant": "A", "seed": 0})
    plain, recomputing = make_trainer(network), make_trainer(network)
    plain.initialize()
    monkeypatch.setattr(nnUNetTrainer, "_do_i_compile", lambda _: True)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    torch.compiler.reset()
    recomputing._start.recompute = True
    recomputing.initialize()
    _, loss = for_training(ALL[name])
    assert step(recomputing.network, loss) < 0.6 * step(plain.network, loss)
    assert_same_gradients_and_statistics(plain.bare_network, recomputing.bare_network, rtol=1e-3, atol=1e-4)


@pytest.fixture(scope="module")
def xccnet():
    return memory.measure(XCCNet(3, 2), 3, 2)


@pytest.mark.parametrize(
    ("gigabytes", "gpus", "edge", "expected"),
    [
        (8, 1, 256, (5, [256, 256], True)),
        (80, 1, 256, (5, [256, 256], False)),
        (16, 1, 512, (5, [512, 512], True)),
        (8, 4, 512, (5, [512, 512], True)),
    ],
)
def test_xccnet_keeps_its_papers_batch_on_any_card_that_can_be_made_to_hold_it(xccnet, gigabytes, gpus, edge, expected):
    machine = memory.Machine(gigabytes * 2**30, gpus)
    choice = memory.choose(xccnet, machine, (5, [edge, edge]), Settings(), None)
    assert choice[:3] == expected and machine.holds(xccnet.recomputing, choice.batch, choice.patch)


def test_each_gpu_keeps_a_sample(xccnet):
    assert memory.choose(xccnet, memory.Machine(8 * 2**30, 4), (5, [1024, 1536]), Settings(), None).batch == 4


def test_a_run_that_was_lowered_goes_on_as_it_began_on_a_larger_card(xccnet):
    choice = memory.choose(xccnet, memory.Machine(80 * 2**30), (5, [512, 512]), Settings(), (2, [320, 384]))
    assert choice[:3] == (2, [320, 384], False) and "as the run began" in choice.note


@pytest.mark.slow
def test_a_training_with_recomputation_ends_with_the_same_weights(datasets, monkeypatch):
    for name in ("plain", "saving"):
        configure(1, name, {**QUICK, "seed": 0, "patch_size": "64,64"})
    plain = trained(configuration="plain")
    monkeypatch.setattr(memory, "BUDGET", 1)
    saving = trained(configuration="saving")
    assert "Recomputing" in Path(saving.log_file).read_text() and same_weights(plain.network, saving.network)
