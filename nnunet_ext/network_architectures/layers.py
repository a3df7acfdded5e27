"""torch's layers, with the same weights and results, on the CPU's faster kernels. On a GPU they are torch's own."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_ext.compat.torch_internals import change_class

# torch gives a 1x1 convolution to oneDNN on one thread only if it is dilated, which for that kernel changes nothing.
_FOR_ONEDNN = 2
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_FEWEST_VALUES = 20_480  # below which torch keeps oneDNN out, and its other dilated kernel is slow


def accelerate[Network: nn.Module](network: Network) -> Network:
    """Exchange the layers in place, and make the weights channels-last, as fast depthwise convolutions need."""
    for module in network.modules():
        if type(module) is nn.Linear:
            change_class(module, Linear)
        elif type(module) is nn.Conv2d and (module.kernel_size, module.padding) == ((1, 1), (0, 0)):
            change_class(module, PointwiseConv2d)
        elif type(module) is nn.GroupNorm:
            change_class(module, GroupNorm)
    return network.to(memory_format=torch.channels_last)


class Linear(nn.Linear):
    """As a 1x1 convolution, which torch gives to oneDNN. On AMD processors MKL multiplies at half its speed."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim < 3 or not _has_faster_way(input):
            return super().forward(input)
        # Each sample's tokens are one row of pixels. As a column, the weights' gradient takes twice as long with AVX2.
        pixels = input.reshape(len(input), 1, -1, self.in_features).permute(0, 3, 1, 2)
        result = F.conv2d(pixels, self.weight[..., None, None], self.bias, dilation=_FOR_ONEDNN)
        return result.permute(0, 2, 3, 1).reshape(*input.shape[:-1], self.out_features)


class PointwiseConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        scales_each_channel = self.groups == self.in_channels == self.out_channels and self.stride == (1, 1)
        if scales_each_channel and self.bias is None and _has_faster_way(input):
            return input * self.weight[:, 0]
        dilation = _FOR_ONEDNN if _has_faster_way(input) else 1
        return F.conv2d(input, self.weight, self.bias, self.stride, 0, dilation, self.groups)


class GroupNorm(nn.GroupNorm):
    """Predicts with exact statistics. The channels-last CPU kernel's E[x²] - E[x]² is mostly noise on a blank slice."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training or not self.affine or input.ndim != 4 or not _has_faster_way(input):
            return super().forward(input)
        centred = input - self._group_means(input)
        scale = (self._group_means(centred * centred) + self.eps).rsqrt() * self.weight[:, None, None]
        return torch.addcmul(self.bias[:, None, None], centred, scale)

    def _group_means(self, x: Tensor) -> Tensor:
        means = x.mean((2, 3)).unflatten(1, (self.num_groups, -1))
        return means.mean(2, keepdim=True).expand_as(means).flatten(1)[..., None, None]


class Mish(nn.Mish):
    """From one sigmoid, where torch's CPU kernel takes an exponential, a logarithm and a tanh."""

    def forward(self, input: Tensor) -> Tensor:
        return _Mish.apply(input) if _has_faster_way(input) else super().forward(input)


class Softplus(nn.Softplus):
    """From a sigmoid and a logarithm, where torch's CPU kernel takes `log1p`, which can be ten times slower."""

    def forward(self, input: Tensor) -> Tensor:
        return _Softplus.apply(input) if self.beta == 1 and _has_faster_way(input) else super().forward(input)


class Tanh(nn.Tanh):
    """From a sigmoid, which the CPU computes several times faster."""

    def forward(self, input: Tensor) -> Tensor:
        return _Tanh.apply(input) if _has_faster_way(input) else super().forward(input)


class _Softplus(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return x.relu().sub_(x.abs().sigmoid_().log_())

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Tensor:
        return torch.ops.aten.softplus_backward(upstream[0], *context.saved_tensors, beta=1, threshold=20)


class _Mish(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return _tanh_of_softplus(x.sigmoid()).mul_(x)

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Tensor:
        [x] = context.saved_tensors
        p = x.sigmoid()
        slope = p * x
        gate = _tanh_of_softplus(p)
        return slope.addcmul_(slope * gate, gate, value=-1).add_(gate).mul_(upstream[0])


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        result = (2 * x).sigmoid_().mul_(2).sub_(1)
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(upstream[0], *context.saved_tensors)


def _tanh_of_softplus(p: Tensor) -> Tensor:
    """Of x, in place of p = sigmoid(x): with u = p (2 - p), it is u / (2 - u)."""
    minus_u = p.mul_(p - 2)
    return minus_u.div_(torch.rsub(minus_u, -2))


def _has_faster_way(x: Tensor) -> bool:
    exporting = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not exporting and _ONEDNN and x.is_cpu and x.dtype == torch.float32 and x.numel() > _FEWEST_VALUES
