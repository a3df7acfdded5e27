"""XCC-Net: two encoders and two decoders that meet only in the bottleneck.

Garbaz et al., "XCC-Net: An X-Shaped Collective Convolution Network Architecture for Medical Image Segmentation",
Machine Learning and Knowledge Extraction 8(1):3.

A reconstruction from the paper's text, since no code was found. Kernel sizes, pooling, normalisation, the head and
the Lite stem are ours: docs/xccnet.md lists every choice. Attribute names are state-dict keys: never rename one.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_ext.network_architectures.layers import Mish, Softplus, Tanh, accelerate
from nnunet_ext.network_architectures.sizing import pad_to_stride, to_image_size

Variant = Literal["A", "B", "C", "D", "E"]
_GROUPS = (8, 16, 32, 32)
_FUSED_LEVELS = 3
_STEM_STRIDE = 4
_DROPOUT = _NOISE = 0.1
_LARGEST_PRODUCT = 2048.0
"""Far above what normalised features give, and low enough for float16 after the next convolution."""


class _Parts(NamedTuple):
    separable: bool
    multi_channel: bool
    engagement: bool = False
    skips: bool = False


_VARIANTS = {  # the paper's Table 4
    "A": _Parts(separable=False, multi_channel=True),
    "B": _Parts(separable=True, multi_channel=True),
    "C": _Parts(separable=True, multi_channel=True, engagement=True, skips=True),
    "D": _Parts(separable=True, multi_channel=False),
    "E": _Parts(separable=True, multi_channel=True, engagement=True),
}


def _norm(width: int) -> nn.Module:
    return nn.GroupNorm(8, width)


def _conv(inputs: int, outputs: int, kernel: int, *, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), _norm(outputs)
    )


def _depthwise(width: int) -> nn.Conv2d:
    return nn.Conv2d(width, width, 3, padding=1, groups=width)


def _separable(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_depthwise(inputs), *_conv(inputs, outputs, 1))


class _ThreeActivations(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mish = Mish()
        self.softplus = Softplus()
        self.tanh = Tanh()

    def forward(self, first: Tensor, second: Tensor, third: Tensor) -> Tensor:
        return self.mish(first) + self.softplus(second) + self.tanh(third)


def _product(first: Tensor, second: Tensor) -> Tensor:
    """Bounded, in every precision alike, so that float16 can't overflow."""
    return F.hardtanh(first * second, -_LARGEST_PRODUCT, _LARGEST_PRODUCT)  # `clamp` has a slower backward pass


class SeparableUnit(nn.Module):
    """Half of an XSE block: the mean of a self-gated depthwise path and a dense convolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.depthwise = nn.ModuleList(_depthwise(inputs) for _ in range(3))
        self.pointwise = _conv(inputs, outputs, 1)
        self.dense = _conv(inputs, outputs, 3)
        self.gate = _ThreeActivations()
        self.mish = Mish()

    def forward(self, x: Tensor) -> Tensor:
        gated = _product(x, self.gate(*(conv(x) for conv in self.depthwise)))
        return (self.mish(self.pointwise(gated)) + self.mish(self.dense(x))) / 2


def _separable_block(inputs: int, outputs: int) -> nn.Sequential:
    """XSE."""
    return nn.Sequential(SeparableUnit(inputs, outputs), SeparableUnit(outputs, outputs))


def _multi_channel_block(inputs: int, outputs: int, groups: int) -> nn.Sequential:
    """MCSE. Splitting the channels, convolving each part and joining them is one grouped convolution."""
    return nn.Sequential(
        _separable(inputs, outputs), nn.Hardsigmoid(), _conv(outputs, outputs, 3, groups=groups), nn.ReLU()
    )


class FeatureEngagement(nn.Module):
    """PFE: what the multi-channel encoder passes to the separable one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.shallow = _separable(width, width)
        self.deep = nn.Sequential(*(_separable(width, width) for _ in range(3)))
        self.merge = _conv(width, width, 1)
        self.dropout = nn.Dropout2d(_DROPOUT)
        self.project = _conv(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        merged = self.merge((F.hardsigmoid(self.shallow(x)) + self.deep(x)) / 2)
        return F.hardsigmoid(self.project((merged + self.dropout(x)) / 2))


class FeatureEnsembling(nn.Module):
    """GFE: the bottleneck."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.factors = nn.ModuleList(_separable(inputs, outputs) for _ in range(3))
        self.refine = _separable(outputs, outputs)
        self.activate = _ThreeActivations()

    def forward(self, x: Tensor) -> Tensor:
        first, second, third = (factor(x) for factor in self.factors)
        x = self.refine(_product(_product(first, second), third))
        x = self.activate(x, x, x)
        return x + _NOISE * torch.randn_like(x) if self.training else x


class DualEncoder(nn.Module):
    """The XSE and MCSE subnetworks. An ablated part isn't built, since DDP allows no unused parameter."""

    def __init__(self, inputs: int, widths: Sequence[int], parts: _Parts) -> None:
        super().__init__()
        steps = list(pairwise([inputs, *widths]))
        self.separable = nn.ModuleList(_separable_block(*step) for step in steps if parts.separable)
        self.multi_channel = nn.ModuleList(
            _multi_channel_block(*step, groups)
            for step, groups in zip(steps, _GROUPS, strict=True)
            if parts.multi_channel
        )
        self.engagement = nn.ModuleList(
            FeatureEngagement(width) for width in widths[:_FUSED_LEVELS] if parts.engagement
        )

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the sum of both encoders at stride 16, and the separable one's maps, finest first."""
        ends, engaged, maps = [], [], []
        if len(self.multi_channel):
            y = x
            for level, block in enumerate(self.multi_channel):
                y = block(y)
                if level < len(self.engagement):
                    engaged.append(self.engagement[level](y))
                y = F.max_pool2d(y, 2)
            ends.append(y)
        if len(self.separable):
            for level, block in enumerate(self.separable):
                x = block(x) + engaged[level] if level < len(engaged) else block(x)
                maps.append(x)
                x = F.max_pool2d(x, 2)
            ends.append(x)
        return sum(ends[1:], ends[0]), maps


class DualDecoder(nn.Module):
    """The XSD and MCSD subnetworks, and the head, which nnU-Net's `-pretrained_weights` knows by its name."""

    def __init__(self, inputs: int, widths: Sequence[int], num_classes: int, parts: _Parts) -> None:
        super().__init__()
        steps = list(pairwise([inputs, *reversed(widths)]))
        self.skips = parts.skips
        self.up = nn.ModuleList(
            nn.Sequential(
                nn.ConvTranspose2d(*step, 3, stride=2, padding=1, output_padding=1, bias=False), _norm(step[1])
            )
            for step in steps
            if parts.separable
        )
        self.separable = nn.ModuleList(_separable_block(width, width) for _, width in steps if parts.separable)
        self.multi_channel = nn.ModuleList(
            _multi_channel_block(*step, groups)
            for step, groups in zip(steps, reversed(_GROUPS), strict=True)
            if parts.multi_channel
        )
        self.seg_layers = nn.ModuleList([nn.Conv2d(widths[0], num_classes, 1)])

    def forward(self, x: Tensor, encoder_maps: Sequence[Tensor]) -> Tensor:
        ends = []
        if len(self.multi_channel):
            y = x
            for block in self.multi_channel:
                y = block(F.interpolate(y, scale_factor=2.0, mode="bilinear", align_corners=False))
            ends.append(y)
        if len(self.separable):
            for up, block, skip in zip(self.up, self.separable, encoder_maps[::-1], strict=True):
                x = block(up(x) + skip if self.skips else up(x))
            ends.append(x)
        return self.seg_layers[0](sum(ends[1:], ends[0]))


class XCCNet(nn.Module):
    """XCC-Net with random weights.

    Args:
        input_channels: Any number.
        num_classes: Number of logit channels.
        lite: Run behind a stride-4 stem, which brings the cost close to the paper's figure.
        width: Of the first level, a multiple of 8. It doubles at each level, and again in the bottleneck.
        variant: A row of the paper's Table 4. A: the multi-channel branch alone. B: both branches, without PFE.
            C: with skips from XSE to XSD. D: the separable branch alone. E: the full network.

    Shape:
        - input: (B, input_channels, H, W), for any H and W.
        - output: logits (B, num_classes, H, W).
    """

    def __init__(
        self, input_channels: int, num_classes: int, *, lite: bool = False, width: int = 64, variant: Variant = "E"
    ) -> None:
        super().__init__()
        if min(input_channels, num_classes) < 1:
            raise ValueError(f"input_channels and num_classes must be 1 or more, got {input_channels}, {num_classes}.")
        if width < 8 or width % 8:
            raise ValueError(f"width must be a multiple of 8, such as 64, got {width}.")
        if variant not in _VARIANTS:
            raise ValueError(f"variant must be one of {', '.join(_VARIANTS)}, got {variant!r}.")
        widths = [width * 2**level for level in range(len(_GROUPS))]
        self.stem_stride = _STEM_STRIDE if lite else 1
        self.stem = (
            nn.Sequential(*_conv(input_channels, width, 7, stride=_STEM_STRIDE), Mish()) if lite else nn.Identity()
        )
        self.encoder = DualEncoder(width if lite else input_channels, widths, _VARIANTS[variant])
        self.bottleneck = FeatureEnsembling(widths[-1], 2 * widths[-1])
        self.decoder = DualDecoder(2 * widths[-1], widths, num_classes, _VARIANTS[variant])
        accelerate(self)

    def blocks_to_recompute(self) -> list[nn.Module]:
        """The parts that may run again in the backward pass, to save memory."""
        kinds = (SeparableUnit, FeatureEngagement)  # the bottleneck's activations are small
        units = [block for block in self.modules() if isinstance(block, kinds)]
        return [*units, *self.encoder.multi_channel, *self.decoder.multi_channel]

    def forward(self, image: Tensor) -> Tensor:
        x = pad_to_stride(image, self.stem_stride * 2 ** len(_GROUPS))
        deepest, maps = self.encoder(self.stem(x.contiguous(memory_format=torch.channels_last)))
        return to_image_size(self.decoder(self.bottleneck(deepest), maps), image, self.stem_stride)
