"""Averages logits over folds and mirrors, in batches that suit the device."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import combinations, islice
from typing import Any

import torch
from torch import Tensor, nn

from nnunet_ext._utils.machine import cores, without_tf32
from nnunet_ext._utils.parallel import streamed
from nnunet_ext.compat.torch_internals import compilation_error

_CPU_PIXELS = 2**18  # in one forward pass. More would leave the cache; fewer would wait for the weights.
_MOST_GPU_PIXELS = 2**22
_GPU_BYTES_PER_PIXEL = 8192  # several times what the full XCC-Net, our largest, keeps alive
_MOST_STREAMS = 8

_Axes = tuple[int, ...]


class Ensemble:
    """On the CPU, a forward pass on each core beats all cores sharing one. On a GPU, passes are large and float16."""

    def __init__(
        self,
        networks: Sequence[nn.Module],
        mirror_axes: _Axes | None,
        patch: Sequence[int],
        device: torch.device,
        *,
        half: bool = True,
    ) -> None:
        self.device, self._half = device, half and device.type == "cuda"
        self._networks: list[Any] = [network.to(device).eval() for network in networks]
        self._compiled: dict[nn.Module, Any] = {}
        axes = [axis + 2 for axis in mirror_axes or ()]
        mirrors = [chosen for count in range(len(axes) + 1) for chosen in combinations(axes, count)]
        pixels = _CPU_PIXELS
        if device.type == "cuda":
            pixels = min(_MOST_GPU_PIXELS, torch.cuda.mem_get_info(device)[0] // _GPU_BYTES_PER_PIXEL)
        views = 2 ** max(0, int(math.log2(max(1, pixels) / math.prod(patch))))
        self._mirror_groups = [mirrors[start : start + views] for start in range(0, len(mirrors), views)]
        self._views = len(mirrors) * len(networks)
        self.batch_size = max(1, views // len(mirrors))
        """In tiles."""
        side_by_side = device.type == "cpu" and math.prod(patch) <= pixels and cores() > 1
        self._streams = min(cores(), _MOST_STREAMS) if side_by_side else 0

    def compile(self) -> None:
        """Takes about a minute at the next batch. The folds share the compiled code."""
        self._compiled = self._compiled or {
            network: torch.compile(network, dynamic=False) for network in self._networks
        }

    def __call__(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """Turn each batch of tiles (B, C, ...) into float32 logits (B, K, ...) on the device."""
        passes = (
            (tiles, network, mirrors)
            for tiles in (batch.to(self.device) for batch in batches)
            for network in self._networks
            for mirrors in self._mirror_groups
        )
        threads = torch.get_num_threads()
        results = streamed(lambda own: self._pass(*own), passes, self._streams, spare=self._streams)
        try:
            if self._streams:
                torch.set_num_threads(1)  # idle helpers of this thread would spin on the streams' cores
            for total in results:
                for other in islice(results, len(self._networks) * len(self._mirror_groups) - 1):
                    total = total + other
                yield total / self._views
        finally:
            torch.set_num_threads(threads)

    @torch.no_grad()
    def _pass(self, tiles: Tensor, network: nn.Module, mirrors: Sequence[_Axes]) -> Tensor:
        """The sum of one network's logits over some mirrors."""
        if self._streams and torch.get_num_threads() != cores() // self._streams:
            torch.set_num_threads(cores() // self._streams)
        count = len(tiles)
        if self.device.type == "cuda" or self._compiled:  # each new shape is tuned, or compiled, anew
            size = self.batch_size if self._compiled else 2 ** math.ceil(math.log2(count))
            tiles = torch.cat([tiles, tiles[:1].expand(size - count, *tiles.shape[1:])])
        logits = self._forward(network, torch.cat([tiles.flip(axes) for axes in mirrors]))
        views = [
            view[:count].flip(axes) for view, axes in zip(logits.float().chunk(len(mirrors)), mirrors, strict=True)
        ]
        return sum(views[1:], views[0])

    def _exact(self) -> AbstractContextManager[None]:
        return without_tf32() if self.device.type == "cuda" else nullcontext()

    def _forward(self, network: nn.Module, views: Tensor) -> Tensor:
        with torch.autocast("cuda") if self._half else self._exact():
            try:
                return self._compiled.get(network, network)(views)
            except torch.OutOfMemoryError:
                if len(views) == 1:
                    raise
            except compilation_error() as error:
                warnings.warn(f"Predicting without torch.compile: {error}", stacklevel=1)
                self._compiled = {network: network for network in self._networks}
                return network(views)
        return torch.cat([self._forward(network, half) for half in views.chunk(2)])
