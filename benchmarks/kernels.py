"""Forward passes, training steps and the loss. Each side lives in a process of its own, and they take turns."""

import contextlib
import multiprocessing
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import plain
import torch
from measuring import Measurement, report_turns
from torch import nn

from nnunet_ext._utils.machine import compiles_on_cuda, keep_freed_memory
from nnunet_ext.inference.ensemble import Ensemble
from nnunet_ext.losses import MutationLoss, SquaredDiceLoss
from nnunet_ext.network_architectures import EDLDNet, XCCNet
from nnunet_ext.settings import Settings
from nnunet_ext.trainers import memory
from nnunet_ext.trainers.recomputation import enable_recomputation

Work = Callable[[], object]
_SHORTEST_TURN = 1.5  # seconds, so that waking the threads doesn't count


def forward(ours: bool, device: torch.device, slices: int) -> Work:
    """The plain network takes one slice at a time. On a CPU that is as fast as a batch."""
    network, images = EDLDNet(1, 9).to(device).eval(), torch.randn(slices, 1, 224, 224, device=device)
    if ours and slices > 1:
        ensemble = Ensemble([network], None, (224, 224), device)
        return lambda: list(ensemble(images.split(ensemble.batch_size)))
    network = network if ours else plain.Plain(network)
    return torch.no_grad()(lambda: [network(image) for image in images.split(1)])


def _paper_setting(name: str, ours: bool) -> tuple[nn.Module, Callable, tuple[int, int, int, int], int]:
    """The network, its loss, the shape of a batch and the number of classes."""
    if name == "EDLDNet":
        return (
            EDLDNet(1, 9, deep_supervision=True),
            MutationLoss() if ours else plain.mutation_loss,
            (6, 1, 224, 224),
            9,
        )
    loss = SquaredDiceLoss() if ours else plain.dice_loss
    return XCCNet(3, 2, lite=name.endswith("Lite")), loss, (5, 3, 256, 256), 2


def _prepare_as_a_trainer(
    name: str, network: nn.Module, shape: Sequence[int], classes: int, device: torch.device
) -> None:
    """Recompute and compile where our trainers would, and print their estimate of a step's memory."""
    batch, channels, *patch = shape
    footprints, chosen = memory.measure(network, channels, classes), Settings(batch_size=batch, patch_size=patch)
    recompute = memory.choose(footprints, memory.Machine.of(device), (batch, patch), chosen, None).recompute
    estimate = (footprints.recomputing if recompute else footprints.plain).of(batch, patch)
    print(f"        {name}: we estimate {estimate / 1e9:.2f} GB for our step", flush=True)
    if recompute:
        enable_recomputation(network)
    if device.type == "cpu":
        keep_freed_memory(however_large=True)
    elif compiles_on_cuda():
        network.compile()


def step(ours: bool, device: torch.device, name: str) -> Work:
    """As nnU-Net's `train_step`, at the paper's size and batch."""
    network, loss, shape, classes = _paper_setting(name, ours)
    mixed = ours and device.type == "cuda"
    if ours:
        _prepare_as_a_trainer(name, network, shape, classes, device)
    network = (network if ours else plain.Plain(network)).to(device)
    kind, faster = (torch.optim.AdamW, "fused") if name == "EDLDNet" else (torch.optim.Adamax, "foreach")
    optimizer = kind(network.parameters(), 1e-4, **{faster: True} if ours else {})
    image, target = torch.randn(shape, device=device), torch.randint(classes, (shape[0], 1, *shape[2:]), device=device)
    scaler = torch.amp.GradScaler(enabled=mixed)
    if mixed and compiles_on_cuda():
        loss.compile()

    def work() -> float:
        optimizer.zero_grad()
        with torch.autocast("cuda") if mixed else contextlib.nullcontext():
            value = loss(network(image), target)
        scaler.scale(value).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 12)
        scaler.step(optimizer)
        scaler.update()
        return value.item()

    return work


def _loss_inputs(device: torch.device) -> tuple[list[torch.Tensor], torch.Tensor]:
    maps = [torch.randn(6, 9, 224, 224, device=device, requires_grad=True) for _ in range(4)]
    return maps, torch.randint(9, (6, 1, 224, 224), device=device)


def mutation_loss(ours: bool, device: torch.device) -> Work:
    inputs, loss = _loss_inputs(device), MutationLoss() if ours else plain.mutation_loss
    if ours and device.type == "cuda" and compiles_on_cuda():
        loss.compile()
    return lambda: loss(*inputs).backward()


def kept_for_backward(loss: Callable) -> float:
    """In megabytes, with the maps themselves."""
    kept = {}

    def keep(tensor: torch.Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda nothing: nothing):
        loss(*_loss_inputs(torch.device("cpu")))
    return sum(storage.nbytes() for storage in kept.values()) / 1e6


@cache
def _prepared(build: Callable[..., Work], ours: bool, device: torch.device, *arguments: object) -> Work:
    torch.backends.cudnn.benchmark = True
    if ours and device.type == "cpu":
        keep_freed_memory()  # as our trainers and our predictor do
    work = build(ours, device, *arguments)
    work(), work()
    if device.type == "cuda":
        torch.cuda.empty_cache()  # cuDNN's search for kernels takes whatever is free
        torch.cuda.reset_peak_memory_stats()
    return work


def _time(build: Callable[..., Work], ours: bool, device: torch.device, *arguments: object) -> Measurement:
    work = _prepared(build, ours, device, *arguments)
    synchronize = getattr(torch, device.type).synchronize
    time.sleep(0.3)  # until the other side's threads have stopped spinning
    synchronize()
    start, repeats = time.perf_counter(), 0
    while time.perf_counter() - start < _SHORTEST_TURN:
        work()
        repeats += 1
    synchronize()
    seconds = (time.perf_counter() - start) / repeats
    peak = _peak_bytes(device)
    if device.type == "cuda":
        torch.cuda.empty_cache()  # both sides share the card
    return Measurement(seconds, peak / 1e9)


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _pair(title: str, rounds: int, build: Callable[..., Work], device: torch.device, *arguments: object) -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as theirs, ProcessPoolExecutor(1, context) as own:

        def turn(side: ProcessPoolExecutor) -> Measurement:
            return side.submit(_time, build, side is own, device, *arguments).result()

        try:
            turns = [[turn(theirs), turn(own)] for _ in range(rounds)]
        except torch.OutOfMemoryError:  # the plain side doesn't recompute. If it was ours, it raises again.
            theirs.shutdown()
            print(f"        {title:<46} theirs is out of memory   ours {turn(own)}", flush=True)
            return
    report_turns(title, turns)


def forward_passes(device: torch.device, turns: int) -> None:
    slices = 256 if device.type == "cuda" else 32
    _pair("EDLDNet forward, one slice of 224x224", turns, forward, device, 1)
    _pair(f"EDLDNet forward, {slices} slices", turns, forward, device, slices)


def losses(device: torch.device, turns: int) -> None:
    _pair("Mutation loss with backward", turns, mutation_loss, device)
    kept = [kept_for_backward(loss) for loss in (plain.mutation_loss, MutationLoss())]
    print(f"{kept[0] / kept[1]:5.2f}x  less kept for backward: theirs {kept[0]:.0f} MB, ours {kept[1]:.0f} MB")


def steps(device: torch.device, turns: int, names: Sequence[str]) -> None:
    for name in names:
        _pair(f"{name} training step", turns, step, device, name)
