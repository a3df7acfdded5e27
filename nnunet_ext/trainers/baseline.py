"""nnU-Net's own network under our settings, so that a comparison can have an equal budget."""

from collections.abc import Mapping
from typing import Any

from nnunetv2.training.loss.deep_supervision import DeepSupervisionWrapper
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from torch import nn

from nnunet_ext import registry
from nnunet_ext.compat.training import PublicHooks
from nnunet_ext.errors import InputError
from nnunet_ext.planning.unet import patch_problem
from nnunet_ext.settings import Settings
from nnunet_ext.trainers.base import nnUNetTrainerExtBase
from nnunet_ext.trainers.precision import refusing_nan


class nnUNetTrainerExtBaseline(nnUNetTrainerExtBase):
    """The plans' network (plain or ResEnc), loss and optimiser. Without settings it trains as `nnUNetTrainer` does."""

    deep_supervision = True
    target_scales = PublicHooks.target_scales

    def build_loss(self) -> nn.Module:
        """Build the loss of one logit map and its target. Deep supervision applies it at each of the U-Net's scales."""
        upstream_loss = PublicHooks.make_loss(self)
        return upstream_loss.get_submodule("loss") if self.deep_supervision else upstream_loss

    def _wrap_deep_supervision(self, loss: nn.Module) -> nn.Module:
        wrapper = PublicHooks.make_loss(self)  # it has nnU-Net's weight for each scale
        return DeepSupervisionWrapper(loss, wrapper.weight_factors)

    @classmethod
    def _validate_overrides(cls) -> None:
        network = registry.network_of_class(cls)
        is_used_by_member = {
            "build_network": cls._overrides_build_network(),
            "a registered `build`": network is not None and network.build is not None,
            "fit_to_memory": cls.fit_to_memory,
        }
        if members := [member for member, is_used in is_used_by_member.items() if is_used]:
            raise InputError(
                f"{cls.__name__} trains the U-Net of the plans, so it can't have {' or '.join(members)}. "
                "For a custom network, subclass nnUNetTrainerExtBase."
            )

    @classmethod
    def build_network_architecture(cls, plans_manager: PlansManager, *arguments: Any, **options: Any) -> nn.Module:
        return refusing_nan(nnUNetTrainer.build_network_architecture(plans_manager, *arguments, **options))

    @classmethod
    def check_configuration(cls, configuration: Mapping[str, Any], settings: Settings) -> None:
        if problem := patch_problem(configuration):
            raise InputError(problem)
