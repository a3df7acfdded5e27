"""The records of XCC-Net and XCC-Net Lite: their settings, their builder and their paper's experiments."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from nnunet_ext.registry.protocols import NO_IDS, PLAIN_TRAINING
from nnunet_ext.registry.record import FROM_TEXT, Network, Section

if TYPE_CHECKING:
    from torch import nn

_Beta = Annotated[float, Field(ge=0, lt=1)]


class XCCNetSettings(Section):
    width: int = Field(
        default=64, ge=8, le=256, multiple_of=8, description="Channels of the first level: 8, 16, ... 256."
    )
    learning_rate: float = Field(default=1e-3, gt=0, description="Adamax's initial learning rate.")
    betas: Annotated[tuple[_Beta, _Beta], FROM_TEXT] = Field(
        default=(0.9, 0.999), description="Adamax's two decay rates, each below 1."
    )
    variant: Literal["A", "B", "C", "D", "E"] = Field(
        default="E",
        description="Ablation: `A` MCSE alone, `B` no PFE, `C` with skips, `D` XSE alone, `E` the full network.",
    )


def _build(
    settings: XCCNetSettings, input_channels: int, num_classes: int, deep_supervision: bool, *, lite: bool = False
) -> "nn.Module":
    from nnunet_ext.network_architectures import XCCNet

    return XCCNet(input_channels, num_classes, lite=lite, width=settings.width, variant=settings.variant)


_PROTOCOL = PLAIN_TRAINING.varied(
    "The network is reconstructed from the paper's text, and has normalisation layers.",
    "The paper pools Dice over all test pixels at 256x256. nnU-Net averages over images at their own size.",
    size=256,
    batch_size=5,
    epochs=150,
    augmentation="none",
    normalization="8bit",
)
_CLINICDB = _PROTOCOL.varied(
    NO_IDS,
    "The paper splits by frame, which leaks between videos, and so scores higher.",
    "The paper enlarges its training set to 2,000 fixed pictures. Here each sample is augmented anew.",
    augmentation="xccnet",
)

XCCNET = Network(
    trainer="nnUNetTrainerXCCNet",
    build=_build,
    section="xccnet",
    settings=XCCNetSettings,
    trainer_module="nnunet_ext.trainers.xccnet",
    citation='Garbaz et al., "XCC-Net: An X-Shaped Collective Convolution Network Architecture for Medical Image '
    'Segmentation", Machine Learning and Knowledge Extraction 8(1):3.',
    papers={
        "isic2017": _PROTOCOL,
        "clinicdb": replace(_CLINICDB, samples_per_epoch=2000),
        "redlesion": _PROTOCOL.varied(NO_IDS),
    },
)
XCCNET_LITE = replace(XCCNET, trainer="nnUNetTrainerXCCNetLite", build=partial(_build, lite=True), papers={})
