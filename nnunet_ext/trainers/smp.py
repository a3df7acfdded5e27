"""A rival from segmentation_models.pytorch, with EDLDNet's budget and optimiser, and nnU-Net's loss."""

from collections.abc import Mapping
from typing import Any, ClassVar

from nnunet_ext.errors import InputError
from nnunet_ext.registry.smp import SMP
from nnunet_ext.settings import Settings
from nnunet_ext.trainers.with_encoder import TrainerWithEncoder


class nnUNetTrainerSMP(TrainerWithEncoder):
    network_record = SMP
    recipe: ClassVar = {"epochs": 300, "batch_size": 6}
    fit_to_memory = True

    @classmethod
    def check_configuration(cls, configuration: Mapping[str, Any], settings: Settings) -> None:
        if configuration["batch_size"] == 1:
            raise InputError(
                "Several of SMP's decoders pool a map to one pixel, so BatchNorm needs batch_size=2 or more."
            )
