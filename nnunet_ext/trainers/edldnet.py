"""EDLDNet with its paper's loss and optimiser."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import nn

from nnunet_ext.errors import InputError
from nnunet_ext.losses import MutationLoss
from nnunet_ext.network_architectures.encoders import STRIDES
from nnunet_ext.registry.edldnet import EDLDNET
from nnunet_ext.settings import Settings
from nnunet_ext.trainers.with_encoder import TrainerWithEncoder


class nnUNetTrainerEDLDNet(TrainerWithEncoder):
    network_record = EDLDNET
    recipe: ClassVar = {"epochs": 300, "batch_size": 6}
    deep_supervision = True
    fit_to_memory = True
    compile_loss = True

    @classmethod
    def check_configuration(cls, configuration: Mapping[str, Any], settings: Settings) -> None:
        if configuration["batch_size"] == 1 and max(configuration["patch_size"]) <= STRIDES[-1]:
            raise InputError(
                "At this patch size the deepest map is one pixel, so BatchNorm needs batch_size=2 or more."
            )

    def build_loss(self) -> nn.Module:
        # The mean over the subsets. AdamW steps as on the paper's sum, whose gradient nnU-Net would clip.
        return MutationLoss(
            regions=self.label_manager.has_regions,
            ignore_label=self.label_manager.ignore_label,
            reduction="mean",
            distributed=self.is_ddp,
        )
