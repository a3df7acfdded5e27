"""Each of our faster layers against torch's, forward and backward apart, where it stands in a network's step."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import median

import torch
from torch import Tensor, nn

from nnunet_ext._utils.machine import keep_freed_memory
from nnunet_ext.network_architectures import EDLDNet, XCCNet, layers


def add_clocks(layer: nn.Module, seconds: Counter) -> None:
    """Have the layer add its times to `seconds`, by direction."""

    def clock(direction: str, sign: int) -> Callable[..., None]:
        return lambda *_: seconds.update({direction: sign * time.perf_counter()})

    layer.register_forward_pre_hook(clock("forward", -1))
    layer.register_forward_hook(clock("forward", 1))
    layer.register_full_backward_pre_hook(clock("backward", -1))
    layer.register_full_backward_hook(clock("backward", 1))


def time_kind(kind: type[nn.Module], network: nn.Module, image: Tensor, turns: int) -> None:
    chosen = [layer for layer in network.modules() if type(layer) is kind]
    seconds, times = Counter(), defaultdict(list)
    for layer in chosen:
        add_clocks(layer, seconds)
    for _ in range(1 + turns):  # the first turn warms up
        for side in (kind.__base__, kind):
            for layer in chosen:
                layer.__class__ = side
            seconds.clear()
            network(image.requires_grad_()).mean().backward()
            for direction, spent in seconds.items():
                times[direction, side].append(spent)
    for direction in seconds:
        theirs, ours = (1000 * median(times[direction, side][1:]) for side in (kind.__base__, kind))
        title = f"{kind.__name__} in {type(network).__name__}, {direction}"
        print(f"{theirs / ours:5.2f}x  {title:<46} theirs {theirs:6.1f} ms   ours {ours:6.1f} ms", flush=True)


def run(turns: int) -> None:
    """On one thread, as `cv` and `predict` give a core to each fold and each pass."""
    keep_freed_memory()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for kind in (layers.Linear, layers.PointwiseConv2d):
        time_kind(kind, EDLDNet(1, 9), torch.randn(6, 1, 224, 224), turns)
    # Softplus comes first. On Zen 5, torch's is slow until torch's Mish has run once, which in our networks it needn't.
    for kind in (layers.Softplus, layers.Mish, layers.Tanh):
        time_kind(kind, XCCNet(3, 2, lite=True), torch.randn(5, 3, 256, 256), turns)
    torch.set_num_threads(threads)
