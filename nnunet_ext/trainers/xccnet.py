"""XCC-Net with its paper's loss and optimiser."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from nnunet_ext._utils.distributed import get_global_rank
from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError
from nnunet_ext.losses import SquaredDiceLoss
from nnunet_ext.registry.xccnet import XCCNET
from nnunet_ext.trainers.base import nnUNetTrainerExtBase
from nnunet_ext.workspace.fold import COLLAPSED_DICE

# Dice alone has no gradient once a network is sure that everything is background.
_PATIENCE = 1000  # steps
_SHORTEST_JUDGED_RUN = 200


class nnUNetTrainerXCCNet(nnUNetTrainerExtBase):
    recipe: ClassVar = {"epochs": 150, "batch_size": 5}
    fit_to_memory = True
    compile_loss = True

    def build_loss(self) -> nn.Module:
        labels = self.label_manager
        return SquaredDiceLoss(regions=labels.has_regions, ignore_label=labels.ignore_label, distributed=self.is_ddp)

    def build_optimizer(self) -> torch.optim.Optimizer:
        own = self.settings.section(XCCNET.section)
        return torch.optim.Adamax(self.network.parameters(), own.learning_rate, own.betas, foreach=True)

    def on_validation_epoch_end(self, val_outputs: list[dict[str, Any]]) -> None:
        super().on_validation_epoch_end(val_outputs)
        epochs = min(self.num_epochs, math.ceil(_PATIENCE / self.num_iterations_per_epoch))
        dice = self.logger.get_value("mean_fg_dice", step=None)[-epochs:]
        if len(dice) == epochs:
            self._stop_if_collapsed(dice, f"the last {epochs} epochs' validations")

    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        super().perform_actual_validation(save_probabilities)
        if get_global_rank() == 0:
            summary = read_json(self._fold.summary_file)
            self._stop_if_collapsed([summary["foreground_mean"]["Dice"]], "the final validation")

    def _stop_if_collapsed(self, dice: Sequence[float], where: str) -> None:
        judged = self.num_epochs * self.num_iterations_per_epoch >= _SHORTEST_JUDGED_RUN
        if judged and 0 <= np.nanmax(dice, initial=-1) < COLLAPSED_DICE:  # NaN: nothing to find, and nothing found
            raise InputError(
                f"Training collapsed: Dice is below {COLLAPSED_DICE} in {where}. Dice alone can fail on tiny or rare "
                "structures. Try the full network in place of Lite, a larger batch_size, or patches in place of "
                "--size, which lets nnU-Net oversample the foreground."
            )


class nnUNetTrainerXCCNetLite(nnUNetTrainerXCCNet):
    """XCC-Net behind a stride-4 stem. Only its record differs."""
