"""Trades time for memory: a block keeps only its input, and runs again in the backward pass. No result changes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from nnunet_ext.compat.torch_internals import change_forward, restore


def blocks_of(network: nn.Module) -> list[nn.Module]:
    """The parts that a network offers for recomputation, through a method `blocks_to_recompute`."""
    return list(getattr(network, "blocks_to_recompute", list)())


def enable_recomputation(network: nn.Module) -> None:
    for block in blocks_of(network):
        change_forward(block, _recomputing(block))


def _recomputing(block: nn.Module) -> Callable[..., Any]:
    own_forward = block.forward

    def first_and_second_run() -> tuple[Any, Any]:
        return nullcontext(), _keeping_statistics(block)

    def forward(*inputs: Any) -> Any:
        if not torch.is_grad_enabled():
            return own_forward(*inputs)
        # torch repeats the first run's random numbers. Compiled, it also updates BatchNorm's statistics only once.
        if torch.compiler.is_compiling():
            return checkpoint(own_forward, *inputs, use_reentrant=False)
        return checkpoint(own_forward, *inputs, use_reentrant=False, context_fn=first_and_second_run)

    return forward


@contextmanager
def _keeping_statistics(block: nn.Module) -> Iterator[None]:
    """BatchNorm would count the batch a second time."""
    buffers = list(block.buffers())
    before = [buffer.clone() for buffer in buffers]
    try:
        yield
    finally:
        restore(buffers, before)
