"""EDLDNet: a timm encoder with a clean and a noisy attention decoder.

Hassan et al., "An Efficient Dual-Line Decoder Network with Multi-Scale Convolutional Attention for Multi-organ
Segmentation", Biomedical Signal Processing and Control 112 (2026) 108611.

Where the paper's equations and the published network differ, this is the published network: the gate multiplies the
skip, and the multi-scale block has kernels 1, 3 and 5 and a residual. The noise follows the paper unless asked
otherwise. docs/edldnet.md lists every choice. Attribute names are state-dict keys of stored models: never rename one.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_ext.network_architectures.encoders import STRIDES, create_encoder
from nnunet_ext.network_architectures.layers import accelerate
from nnunet_ext.network_architectures.sizing import pad_to_stride, to_image_size

Noise = Literal["additive", "multiplicative"]
NOISE_RANGE = 0.3


def _conv_norm(
    inputs: int, outputs: int, kernel: int, *, groups: int = 1, bias: bool = False
) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=bias), nn.BatchNorm2d(outputs)


def _without_autocast(layer: nn.Module, x: Tensor) -> Tensor:
    """Run `layer` in the precision of its weights."""
    with torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False):
        return layer(x.to(next(layer.parameters()).dtype))


def _input_adapter(inputs: int) -> nn.Sequential:
    """Maps any number of channels to the encoder's three."""
    conv, norm = _conv_norm(inputs, 3, 1, bias=True)
    if inputs < 3:
        # With one channel, torch's default gives all three weights one sign in a quarter of all runs. The ReLU then
        # hides everything brighter, or everything darker, than the mean, and training never recovers. Weights that
        # sum to zero have both signs.
        with torch.no_grad():
            conv.weight -= conv.weight.mean(0)
    return nn.Sequential(conv, norm, nn.ReLU())


class ChannelAttention(nn.Module):
    """CAB: scales each channel by a function of the channels' means and maxima."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(1, width // 16)
        self.reduce = nn.Conv2d(width, hidden, 1, bias=False)
        self.restore = nn.Conv2d(hidden, width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # Compiled, `amax` can have NaN gradients (pytorch issue 186799).
        mean, maximum = x.mean((2, 3), keepdim=True), x.flatten(2).max(2).values[..., None, None]
        return x * self.restore(self.reduce(mean).relu() + self.reduce(maximum).relu()).sigmoid()


class SpatialAttention(nn.Module):
    """SAB: scales each pixel by a function of the mean and maximum over the channels."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        summary = torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True).values], 1)
        return x * self.conv(summary).sigmoid()


class MultiScaleBlock(nn.Module):
    """MSCB: an inverted residual block with three depthwise kernel sizes.

    The paper's channel shuffle is a fixed permutation before a 1x1 convolution, whose weights absorb it.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        wide = 2 * width
        self.expand = nn.Sequential(*_conv_norm(width, wide, 1), nn.ReLU6())
        self.scales = nn.ModuleList(
            nn.Sequential(*_conv_norm(wide, wide, kernel, groups=wide), nn.ReLU6()) for kernel in (1, 3, 5)
        )
        self.project = nn.Sequential(*_conv_norm(wide, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        expanded = self.expand(x)
        small, medium, large = (scale(expanded) for scale in self.scales)
        return x + self.project(small + medium + large)


class MultiScaleAttention(nn.Module):
    """MSCAM for every stage of one decoder. The stages share their spatial attention."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.channel = nn.ModuleList(ChannelAttention(width) for width in widths)
        self.spatial = SpatialAttention()
        self.blocks = nn.ModuleList(MultiScaleBlock(width) for width in widths)

    def forward(self, x: Tensor, stage: int) -> Tensor:
        return self.blocks[stage](self.spatial(self.channel[stage](x)))


class UpBlock(nn.Module):
    """UCB: doubles the resolution and changes the width."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.depthwise = nn.Sequential(*_conv_norm(inputs, inputs, 3, groups=inputs), nn.ReLU(inplace=True))
        self.pointwise = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.pointwise(self.depthwise(F.interpolate(x, scale_factor=2.0, mode="nearest")))


class AttentionGate(nn.Module):
    """AG: scales each pixel of the skip by what it and the upsampled features show there."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.skip = nn.Sequential(*_conv_norm(width, half, 3, groups=half, bias=True))
        self.upsampled = nn.Sequential(*_conv_norm(width, half, 3, groups=half, bias=True))
        self.score = nn.Sequential(*_conv_norm(half, 1, 1, bias=True))

    def forward(self, skip: Tensor, upsampled: Tensor) -> Tensor:
        return skip * self.score((self.skip(skip) + self.upsampled(upsampled)).relu()).sigmoid()


class DecoderLine(nn.Module):
    """One decoder. Stage 0 is the finest. An ablated part isn't built, since DDP allows no unused parameter."""

    def __init__(self, widths: Sequence[int], *, attention_gates: bool, multiscale_attention: bool) -> None:
        super().__init__()
        self.up = nn.ModuleList(UpBlock(deeper, width) for width, deeper in pairwise(widths))
        self.gates = nn.ModuleList(AttentionGate(width) for width in widths[:-1]) if attention_gates else None
        self.attention = MultiScaleAttention(widths) if multiscale_attention else None
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Turn the encoder's maps into decoded maps of the same shapes, finest first."""
        decoded: list[Tensor] = []
        for stage in reversed(range(len(features))):
            x = features[stage]
            if decoded:
                upsampled = self.up[stage](decoded[0])
                x = upsampled + (x if self.gates is None else self.gates[stage](x, upsampled))
            decoded.insert(0, x if self.attention is None else self.attention(x, stage))
        return decoded


class DualLineDecoder(nn.Module):
    """Both decoders and the two heads that they share.

    nnU-Net switches `decoder.deep_supervision`, and leaves out `.seg_layers.` when it loads pretrained weights.
    """

    def __init__(
        self,
        widths: Sequence[int],
        num_classes: int,
        *,
        deep_supervision: bool,
        noise: Noise,
        noisy_decoder: bool,
        **parts: bool,
    ) -> None:
        super().__init__()
        self.deep_supervision = deep_supervision
        self.noise = noise
        self.clean = DecoderLine(widths, **parts)
        self.noisy = DecoderLine(widths, **parts) if noisy_decoder else None
        self.seg_layers = nn.ModuleList(nn.Conv2d(width, num_classes, 1) for width in widths[:2])

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Return logits at the strides of the two finest maps, the inference output first."""
        lines = [self.clean(features)]
        if not self.deep_supervision:
            return [_without_autocast(self.seg_layers[0], lines[0][0])]
        if self.noisy is not None:
            lines.append(self.noisy([*features[:-1], self.perturb(features[-1])]))
        return [_without_autocast(head, line[stage]) for line in lines for stage, head in enumerate(self.seg_layers)]

    def perturb(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        if self.noise == "additive":
            return x + (2 * torch.rand_like(x) - 1) * NOISE_RANGE
        return x * (1 + (2 * torch.rand_like(x[:1]) - 1) * NOISE_RANGE)


class EDLDNet(nn.Module):
    """EDLDNet with random weights.

    Args:
        input_channels: Any number. Other than three, a 1x1 convolution maps them to the encoder's three.
        num_classes: Number of logit channels.
        deep_supervision: Return the maps that the mutation loss needs, in eval mode too. The parameters are the same.
        encoder: A timm model with maps at strides 4, 8, 16 and 32.
        drop_path: The encoder's stochastic depth.
        noise: In training, uniform noise is added to the deepest map, drawn per sample (the paper), or multiplies
            it, drawn once per batch (the authors' code).
        attention_gates: Gate the skip connections.
        multiscale_attention: Refine each decoder stage.
        noisy_decoder: Build the second decoder.

    Shape:
        - input: (B, input_channels, H, W), for any H and W.
        - output: logits (B, num_classes, H, W). With deep supervision, a list of such maps: the clean decoder's from
          strides 4 (the inference output) and 8, then the noisy decoder's.
    """

    def __init__(
        self,
        input_channels: int,
        num_classes: int,
        *,
        deep_supervision: bool = False,
        encoder: str = "pvt_v2_b2",
        drop_path: float = 0.1,
        noise: Noise = "additive",
        attention_gates: bool = True,
        multiscale_attention: bool = True,
        noisy_decoder: bool = True,
    ) -> None:
        super().__init__()
        if min(input_channels, num_classes) < 1:
            raise ValueError(f"input_channels and num_classes must be 1 or more, got {input_channels}, {num_classes}.")
        if noise not in get_args(Noise):
            raise ValueError(f"noise must be one of {get_args(Noise)}, got {noise!r}.")
        self.adapter = None if input_channels == 3 else _input_adapter(input_channels)
        self.encoder, widths = create_encoder(encoder, drop_path=drop_path)
        self.decoder = DualLineDecoder(
            widths,
            num_classes,
            deep_supervision=deep_supervision,
            noise=noise,
            noisy_decoder=noisy_decoder,
            attention_gates=attention_gates,
            multiscale_attention=multiscale_attention,
        )
        accelerate(self)

    def blocks_to_recompute(self) -> list[nn.Module]:
        """The parts that may run again in the backward pass, to save memory."""
        stages = [part for part in self.encoder.children() if list(part.children())]  # a lone ReLU may work in place
        kinds = (UpBlock, AttentionGate, MultiScaleBlock)
        return stages + [block for block in self.decoder.modules() if isinstance(block, kinds)]

    def forward(self, image: Tensor) -> Tensor | list[Tensor]:
        x = pad_to_stride(image, STRIDES[-1])
        if self.adapter is not None:
            x = _without_autocast(self.adapter, x)  # unnormalised intensities can overflow float16
        features = self.encoder(x.contiguous(memory_format=torch.channels_last))
        coarse = self.decoder([map_.contiguous(memory_format=torch.channels_last) for map_ in features])
        maps = [to_image_size(logits, image, x.shape[-1] // logits.shape[-1]) for logits in coarse]
        return maps if self.decoder.deep_supervision else maps[0]
