"""The record of the rivals from segmentation_models.pytorch (SMP), which one setting chooses among."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from nnunet_ext.registry.encoder_section import EncoderSection
from nnunet_ext.registry.record import Network

if TYPE_CHECKING:
    from torch import nn

    from nnunet_ext.network_architectures.smp import SMPNetwork

Architecture = Literal[
    "unet",
    "unetplusplus",
    "manet",
    "linknet",
    "fpn",
    "pspnet",
    "deeplabv3",
    "deeplabv3plus",
    "pan",
    "upernet",
    "segformer",
]


class SMPSettings(EncoderSection):
    WEIGHTS_SETTING = "smp.encoder_weights"
    SHAPING = frozenset({"architecture", "encoder", "encoder_weights"})

    encoder: str = Field(default="resnet34", min_length=1, description="A timm model, without SMP's prefix `tu-`.")
    architecture: Architecture = Field(
        default="unetplusplus", description="SMP's name for the decoder, in lower case, such as `deeplabv3plus`."
    )
    learning_rate: float = Field(default=1e-4, gt=0, description="AdamW's initial learning rate.")
    weight_decay: float = Field(default=1e-4, ge=0, description="AdamW's weight decay.")

    def build_encoder(self) -> "nn.Module":
        network = _build(self, 3, 2, False)
        network.check_runs()
        return network.encoder


def _build(settings: SMPSettings, input_channels: int, num_classes: int, deep_supervision: bool) -> "SMPNetwork":
    from nnunet_ext.network_architectures.smp import SMPNetwork

    return SMPNetwork(input_channels, num_classes, architecture=settings.architecture, encoder=settings.encoder)


SMP = Network(
    trainer="nnUNetTrainerSMP",
    build=_build,
    section="smp",
    settings=SMPSettings,
    trainer_module="nnunet_ext.trainers.smp",
    citation='Iakubovskii, "Segmentation Models Pytorch", 2019.',
    private_settings=("encoder_weights",),
)
