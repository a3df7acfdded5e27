"""Fits a training step into a device's memory: by recomputing activations and, only if that isn't enough, by less work.

The estimate is made on the CPU in float32. Mixed precision needs less.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nnunet_ext._utils.distributed import get_local_world_size, get_world_size
from nnunet_ext.settings import Settings
from nnunet_ext.trainers.recomputation import blocks_of

BUDGET = 8 * 2**30
"""For a training on any device but a CUDA GPU. It is what nnU-Net's planner aims at."""
_RESERVED = 2**30  # the CUDA context and cuDNN's workspace
_TRANSIENT = 1.15  # gradients of activations, and fragmentation
_PARAMETER_COPIES = 4  # the weights, their gradients and two moments
_LOSS_MAPS = 16  # full-size float32 tensors, with a channel per class, that are alive in the loss
_PROBE = (2, 128, 128)
_SMALLEST_BATCH = 2
_EDGE_STEP = 64  # the largest total stride of our networks


@dataclass(frozen=True)
class Footprint:
    """The bytes of a training step."""

    fixed: float
    per_pixel: float

    def of(self, batch: int, patch: Sequence[int], gpus: int = 1) -> float:
        """On the fullest of the GPUs that share the batch."""
        return self.fixed + self.per_pixel * math.ceil(batch / gpus) * patch[0] * patch[1]


class Footprints(NamedTuple):
    plain: Footprint
    recomputing: Footprint


@dataclass(frozen=True)
class Machine:
    """What a training runs on."""

    budget: int
    """The bytes of each device."""
    gpus: int = 1

    @classmethod
    def of(cls, device: torch.device) -> "Machine":
        gpus = get_world_size()
        if device.type != "cuda":
            return cls(BUDGET, gpus)
        # All ranks must come to the same choice.
        cards = range(get_local_world_size()) if gpus > 1 else [device.index or 0]
        return cls(min(torch.cuda.get_device_properties(card).total_memory for card in cards), gpus)

    def holds(self, footprint: Footprint, batch: int, patch: Sequence[int]) -> bool:
        return footprint.of(batch, patch, self.gpus) <= self.budget


def measure(network: nn.Module, input_channels: int, num_classes: int) -> Footprints:
    """Add up what autograd keeps in one small forward pass, which grows with the number of pixels."""
    weights = {_address(parameter): parameter.nbytes for parameter in network.parameters()}
    running: list[nn.Module | None] = [None]
    kept: dict[nn.Module | None, dict[int, torch.UntypedStorage]] = defaultdict(dict)  # by block; None is outside all

    def keep(tensor: Tensor) -> None:
        if _address(tensor) not in weights:
            kept[running[-1]][_address(tensor)] = tensor.untyped_storage()

    def enter(block: nn.Module, inputs: tuple[Any, ...]) -> None:
        for tensor in filter(torch.is_tensor, inputs):  # these stay when the block is recomputed
            keep(tensor)
        running.append(block)

    def leave(*_: Any) -> None:
        running.pop()

    batch, height, width = _PROBE
    with ExitStack() as hooks, torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda none: none):
        for block in blocks_of(network):
            hooks.enter_context(block.register_forward_pre_hook(enter))
            hooks.enter_context(block.register_forward_hook(leave))
        network.train()(torch.zeros(batch, input_channels, height, width))

    def footprint(*storages: Mapping[int, torch.UntypedStorage]) -> Footprint:
        distinct = {address: storage for own in storages for address, storage in own.items()}
        activations = sum(storage.nbytes() for storage in distinct.values())
        per_pixel = _TRANSIENT * activations / (batch * height * width) + 4 * _LOSS_MAPS * num_classes
        return Footprint(_RESERVED + _PARAMETER_COPIES * sum(weights.values()), per_pixel)

    outside = kept[None]
    with_one_block = [footprint(outside, own) for own in kept.values()]
    return Footprints(footprint(*kept.values()), max(with_one_block, key=lambda each: each.per_pixel))


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def fit(
    footprint: Footprint,
    batch: int,
    patch: Sequence[int],
    *,
    keep_batch: bool,
    keep_patch: bool,
    square: bool,
    machine: Machine = Machine(BUDGET),
) -> tuple[int, list[int]]:
    """Lower the batch, and then the patch's longer edge, until a step fits or nothing more may change."""
    patch = list(patch)
    while not machine.holds(footprint, batch, patch):
        if not keep_batch and batch > max(_SMALLEST_BATCH, machine.gpus):
            batch -= 1
        elif not keep_patch and max(patch) > _EDGE_STEP:
            patch[patch.index(max(patch))] = (max(patch) - 1) // _EDGE_STEP * _EDGE_STEP
            patch = [min(patch)] * 2 if square else patch
        else:
            break
    return batch, patch


class Choice(NamedTuple):
    batch: int
    patch: list[int]
    recompute: bool = False
    note: str | None = None
    """What the log should say of it."""


def choose(
    footprints: Footprints,
    machine: Machine,
    wanted: tuple[int, list[int]],
    chosen: Settings,
    earlier: tuple[int, list[int]] | None,
) -> Choice:
    """How to run the `wanted` batch and patch on this machine.

    Args:
        footprints: Of the network.
        machine: What it trains on.
        wanted: The batch and patch of the recipe, the plans and the settings.
        chosen: The user's own settings, which are never lowered.
        earlier: The batch and patch of the run's results, which it keeps on any machine.
    """
    keep_batch, keep_patch = bool(chosen.batch_size), bool(chosen.patch)
    if earlier is None:
        square = chosen.needs_square_patch
        options = {"keep_batch": keep_batch, "keep_patch": keep_patch, "square": square}
        batch, patch = fit(footprints.recomputing, wanted[0], wanted[1], machine=machine, **options)
    else:
        batch = wanted[0] if keep_batch else min(wanted[0], earlier[0])
        patch = wanted[1] if keep_patch else list(map(min, wanted[1], earlier[1]))

    needs_saving = not machine.holds(footprints.plain, batch, patch)
    recompute = needs_saving and footprints.recomputing != footprints.plain
    estimate = (footprints.recomputing if recompute else footprints.plain).of(batch, patch, machine.gpus)
    sizes = f"batch {batch} of {patch[0]}x{patch[1]}"
    sentences = []
    if (batch, patch) != wanted:
        cause = "as the run began" if earlier else "for lack of memory"
        sentences.append(f"Lowered to {sizes}, from batch {wanted[0]} of {wanted[1][0]}x{wanted[1][1]}, {cause}.")
    elif estimate > machine.budget:
        sentences.append(f"Kept as set: {sizes}.")
    if recompute:
        sentences.append("Recomputing activations to save memory, which changes no result.")
    if sentences:
        sentences.append(f"A step needs an estimated {estimate / 2**30:.1f} of {machine.budget / 2**30:.0f} GB.")
    return Choice(batch, patch, recompute, " ".join(sentences) or None)
