"""The number format of a network, and what happens when it overflows."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from nnunet_ext._utils.machine import without_tf32


def refusing_nan(network: nn.Module) -> nn.Module:
    """Turn non-finite logits of a prediction into infinity, on which nnU-Net stops. NaN would become background."""
    network.register_forward_hook(_nan_to_infinity)
    return network


def _nan_to_infinity(network: nn.Module, _: Any, logits: Any) -> Any:
    predicting = not network.training and isinstance(logits, Tensor)
    return logits.nan_to_num(torch.inf, torch.inf, torch.inf) if predicting else logits


@contextmanager
def running_in(precision: str, network: nn.Module, device: torch.device) -> Iterator[None]:
    """Within this block `network` runs in `precision`, and returns float32.

    nnU-Net's steps always autocast to float16 on CUDA, and offer no switch.
    """
    if precision == "auto":
        yield
        return
    autocast = ExitStack()

    def enter(*_: Any) -> None:
        autocast.enter_context(torch.autocast(device.type, dtype=torch.bfloat16, enabled=precision == "bfloat16"))

    def leave(_network: nn.Module, _inputs: Any, output: Any) -> Tensor | list[Tensor]:
        autocast.close()
        return output.float() if isinstance(output, Tensor) else [logits.float() for logits in output]

    with autocast, without_tf32(), network.register_forward_pre_hook(enter), network.register_forward_hook(leave):
        yield
