"""The optimisers that any trainer can be set to use, and the schedule of the learning rate."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from nnunet_ext.compat.muon import Muon
from nnunet_ext.settings import Settings

_LARGEST_FOR_MUON = 400_000
"""Values in one weight. Orthogonalising larger ones would take a CPU longer than the rest of the step."""
_POLY_EXPONENT = 0.9  # nnU-Net's


def has_custom_optimizer(trainer: Any) -> bool:
    """Return whether the trainer's `build_optimizer` is defined outside nnunet_ext."""
    return not trainer.build_optimizer.__module__.startswith("nnunet_ext.")


def shared_optimizer(network: nn.Module, settings: Settings) -> Optimizer:
    """The optimiser of resolved settings whose `optimizer` isn't `own`."""
    assert settings.learning_rate is not None and settings.weight_decay is not None
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(
            network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
    small = [weight for weight in network.parameters() if weight.numel() <= _LARGEST_FOR_MUON]
    large = [weight for weight in network.parameters() if weight.numel() > _LARGEST_FOR_MUON]
    groups: list[dict[str, Any]] = [{"params": small}, {"params": large, "use_fallback": True}]
    return Muon([group for group in groups if group["params"]], settings.learning_rate, settings.weight_decay)


class Schedule:
    """Scales each parameter group's initial learning rate by a function of the step, so it has no state to resume.

    Args:
        optimizer: One that has loaded no checkpoint, so that each group has its initial rate.
        settings: Resolved settings.
    """

    def __init__(self, optimizer: Optimizer, settings: Settings) -> None:
        self._optimizer = optimizer
        self._initial_rates = self.get_last_lr()
        self._settings = settings

    def compute_factor(self, steps_done: int) -> float:
        """Return the next step's learning rate as a fraction of the initial one."""
        settings = self._settings
        step_count = settings.epochs * settings.iterations_per_epoch
        progress = {
            "constant": 0.0,
            "poly": steps_done // settings.iterations_per_epoch / settings.epochs,
            "poly_by_step": steps_done / step_count,
        }[settings.schedule]
        warmup_factor = min(1.0, (steps_done + 1) / max(1.0, settings.warmup * step_count))
        return warmup_factor * (1 - progress) ** _POLY_EXPONENT

    def prepare_step(self, steps_done: int) -> None:
        self._initial_rates += self.get_last_lr()[len(self._initial_rates) :]  # of groups from `add_param_group`
        factor = self.compute_factor(steps_done)
        for group, initial_rate in zip(self._optimizer.param_groups, self._initial_rates, strict=True):
            group["lr"] = initial_rate * factor

    def step(self, epoch: int) -> None:
        """nnU-Net calls this before each epoch, and then logs the rate."""
        self.prepare_step(epoch * self._settings.iterations_per_epoch)

    def get_last_lr(self) -> list[float]:
        """Each group's rate, as torch's schedulers give it."""
        return [group["lr"] for group in self._optimizer.param_groups]
