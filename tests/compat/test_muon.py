"""Each test fails when timm's Muon no longer needs one of our repairs, or when a repair no longer reaches it."""

import pytest
import timm.optim
import torch

from nnunet_ext.compat.muon import Muon


def stepped(kind, shape, rate):
    """A weight after one step from zero, with the rate set as a schedule sets it."""
    weight = torch.zeros(shape, requires_grad=True)
    weight.grad = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    optimizer = kind([weight], 1.0)
    optimizer.param_groups[0]["lr"] = rate
    optimizer.step()
    return weight.detach()


@pytest.mark.parametrize(("kind", "follows"), [(timm.optim.Muon, False), (Muon, True)])
def test_adamws_parameters_follow_the_schedule(kind, follows):
    assert bool(stepped(kind, (8,), rate=0.0).eq(0).all()) == follows


@pytest.mark.parametrize(
    ("kind", "has_bfloat16", "in_float32"), [(timm.optim.Muon, False, False), (Muon, False, True), (Muon, True, False)]
)
def test_a_cpu_without_bfloat16_orthogonalises_in_float32(monkeypatch, kind, has_bfloat16, in_float32):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    weight = stepped(kind, (8, 25), rate=1.0)  # at this shape, timm scales the update by 1
    assert torch.equal(weight, weight.bfloat16().float()) != in_float32


def test_the_counters_of_a_loaded_checkpoint_are_those_that_timm_reads():
    weight = torch.zeros(8, requires_grad=True)
    weight.grad = torch.ones(8)
    first, second = Muon([weight]), Muon([weight])
    first.step()
    second.load_state_dict(first.state_dict())
    second.step()
    assert second.state[weight]["step"] == 2 and second.state[weight]["step"].is_cpu


def test_the_fused_adamw_steps_as_timms_does():
    assert torch.allclose(stepped(Muon, (8,), rate=1.0), stepped(timm.optim.Muon, (8,), rate=1.0))
