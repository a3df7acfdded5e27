"""EDLDNet's record: its settings, its builder and its paper's experiments."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from nnunet_ext.registry.encoder_section import EncoderSection
from nnunet_ext.registry.protocols import NO_IDS, PLAIN_TRAINING
from nnunet_ext.registry.record import Network

if TYPE_CHECKING:
    from torch import nn


class EDLDNetSettings(EncoderSection):
    WEIGHTS_SETTING = "edldnet.encoder_weights"
    SHAPING = frozenset({"encoder", "encoder_weights", "drop_path"})

    encoder: str = Field(
        default="pvt_v2_b2", min_length=1, description="A timm model with maps at strides 4, 8, 16 and 32."
    )
    drop_path: float = Field(default=0.1, ge=0, lt=1, description="The encoder's stochastic depth.")
    learning_rate: float = Field(default=1e-4, gt=0, description="AdamW's initial learning rate.")
    weight_decay: float = Field(default=1e-4, ge=0, description="AdamW's weight decay.")
    noise: Literal["additive", "multiplicative"] = Field(
        default="additive", description="`additive` as in the paper, or `multiplicative` as in the authors' code."
    )
    attention_gates: bool = Field(default=True, description="Ablation: gate the skip connections (AG).")
    multiscale_attention: bool = Field(default=True, description="Ablation: refine each decoder stage (MSCAM).")
    noisy_decoder: bool = Field(default=True, description="Ablation: train with the second, noisy decoder.")

    def build_encoder(self) -> "nn.Module":
        from nnunet_ext.network_architectures.encoders import create_encoder

        return create_encoder(self.encoder, drop_path=self.drop_path)[0]

    def for_prediction(self) -> Mapping[str, Any]:
        return {**super().for_prediction(), "noisy_decoder": False}


def _build(settings: EDLDNetSettings, input_channels: int, num_classes: int, deep_supervision: bool) -> "nn.Module":
    from nnunet_ext.network_architectures import EDLDNet

    options = settings.model_dump(exclude={"encoder_weights", "learning_rate", "weight_decay"})
    return EDLDNet(input_channels, num_classes, deep_supervision=deep_supervision, **options)


_PROTOCOL = PLAIN_TRAINING.varied(
    "The score is the last epoch's. The authors' code reports the best epoch on the test cases, which is higher.",
    "The noise is added, as the paper says. The authors' code has edldnet.noise=multiplicative.",
    size=224,
    batch_size=6,
    epochs=300,
    augmentation="edldnet",
    normalization="nnunet",
)
_NO_SCALING = "The paper doesn't state its intensity scaling, so this is nnU-Net's."
_SIDES = "The authors' code flips and turns slices. Left and right organs rule that out here, unless mirroring=true."

EDLDNET = Network(
    trainer="nnUNetTrainerEDLDNet",
    build=_build,
    section="edldnet",
    settings=EDLDNetSettings,
    trainer_module="nnunet_ext.trainers.edldnet",
    citation='Hassan et al., "An Efficient Dual-Line Decoder Network with Multi-Scale Convolutional Attention for '
    'Multi-organ Segmentation", Biomedical Signal Processing and Control 112, 2026.',
    private_settings=("encoder_weights",),
    papers={
        "acdc": _PROTOCOL.varied(_NO_SCALING),
        "synapse": _PROTOCOL.varied(_SIDES, normalization="abdomen_window"),
        "segthor": _PROTOCOL.varied(_NO_SCALING, NO_IDS, size=256, epochs=200),
        "lctsc": _PROTOCOL.varied(_SIDES, _NO_SCALING, NO_IDS, size=256, epochs=200),
    },
)
