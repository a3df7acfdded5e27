"""What we need of torch that has no public name."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


def without_compilation(network: nn.Module) -> Any:
    """The module inside the wrapper that `torch.compile` returns."""
    return getattr(network, "_orig_mod", network)


def compilation_error() -> type[Exception]:
    """What a compiled network raises if it can't be compiled, as on a machine without a C compiler."""
    return torch._dynamo.exc.TorchDynamoException


def multiplies_in_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for it, as recent processors do."""
    return device.type == "cuda" or (device.type == "cpu" and torch.cpu._is_avx512_bf16_supported())


def copies_of(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Copy many small tensors with one launch on a GPU, where a loop would take one for each."""
    return torch._foreach_mul(tuple(tensors), 1) if tensors else ()


def restore(tensors: Sequence[Tensor], copies: Sequence[Tensor]) -> None:
    """Undo all changes since `copies_of`."""
    for tensor, copy in zip(tensors, copies, strict=True):
        tensor.copy_(copy)


def stop_workers(loader_iterator: Any) -> None:
    """End a DataLoader's workers now. An error's traceback would keep them, and Python's exit would wait for ever."""
    loader_iterator._shutdown_workers()


def change_class(layer: nn.Module, subclass: type[nn.Module]) -> None:
    """Give a layer another `forward` in place. A new layer would lose the hooks through which timm takes features."""
    layer.__class__ = subclass


def change_forward(block: nn.Module, forward: Callable[..., Any]) -> None:
    """Have one module run `forward` in place of its own. A wrapping module would change the state dict's keys."""
    block.forward = forward


def keep_batchnorm_contiguous(network: nn.Module) -> None:
    """For Apple's GPUs, where BatchNorm's backward pass is wrong in channels-last (pytorch issue 175189)."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
