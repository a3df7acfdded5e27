"""nnU-Net's sliding window, over a stream of images whose tiles share batches."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from acvl_utils.cropping_and_padding.padding import pad_nd_image
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.inference.sliding_window_prediction import compute_gaussian
from torch import Tensor, nn

from nnunet_ext.compat.prediction import tile_windows
from nnunet_ext.compat.torch_internals import without_compilation
from nnunet_ext.errors import InputError
from nnunet_ext.inference.ensemble import Ensemble
from nnunet_ext.settings import Settings


class _Canvas:
    """One image's logits while its tiles come in. In float16 as nnU-Net's are, so that both round alike."""

    def __init__(self, classes: int, shape: torch.Size, tiles: int, unpadded: Any, device: torch.device) -> None:
        self.logits = torch.zeros(classes, *shape, dtype=torch.half, device=device)
        self.weights = torch.zeros(shape, dtype=torch.half, device=device)
        self.missing = tiles
        self._unpadded = unpadded

    def add(self, window: Any, logits: Tensor, gaussian: Tensor) -> None:
        self.logits[window] += logits.to(self.logits.device) * gaussian
        self.weights[window[1:]] += gaussian
        self.missing -= 1

    def result(self) -> Tensor:
        return self.logits.div_(self.weights)[(slice(None), *self._unpadded[1:])].cpu()


class BatchedPredictor(nnUNetPredictor):
    """Has nnU-Net's tiles and weights, and can stand in for its predictor in the final validation."""

    @cached_property
    def ensemble(self) -> Ensemble:
        network: Any = getattr(self.network, "module", self.network)  # DDP's ranks have unequal numbers of tiles
        networks = [without_compilation(network)]  # compiled for other shapes
        return self.ensemble_of(networks, self.allowed_mirroring_axes)

    def ensemble_of(self, networks: Sequence[nn.Module], mirror_axes: tuple[int, ...] | None) -> Ensemble:
        own = self.configuration_manager
        half = (
            Settings.of(own.configuration, allow_absent_networks=True).precision == "auto"
        )  # any other may overflow float16
        return Ensemble(networks, mirror_axes, own.patch_size, self.device, half=half)

    def predict_sliding_window_return_logits(self, input_image: Tensor) -> Tensor:
        [logits] = self.logits_of([input_image])
        return require_finite(logits)

    def logits_of(self, images: Iterable[Tensor]) -> Iterator[Tensor]:
        """Turn each preprocessed image (C, Z, Y, X) into float16 logits (K, Z, Y, X) on the CPU."""
        patch = tuple(self.configuration_manager.patch_size)
        waiting: deque[tuple[_Canvas, Any]] = deque()

        def tiles() -> Iterator[Tensor]:
            for image in images:
                image, unpadded = pad_nd_image(image, patch, "constant", {"value": 0}, True, None)
                windows = tile_windows(self, image.shape[1:])
                classes = self.label_manager.num_segmentation_heads
                canvas = _Canvas(
                    classes, image.shape[1:], len(windows), unpadded, self._room_for(classes * image[0].numel())
                )
                for window in windows:
                    waiting.append((canvas, window))
                    yield image[window]

        stream = tiles()
        groups = iter(lambda: list(islice(stream, self.ensemble.batch_size)), [])
        for batch in self.ensemble(map(torch.stack, groups)):
            for logits in batch:
                canvas, window = waiting.popleft()
                canvas.add(window, logits, compute_gaussian(patch, 1 / 8, 10, device=canvas.logits.device))
                if not canvas.missing:
                    yield canvas.result()

    def _room_for(self, values: int) -> torch.device:
        on_device = self.perform_everything_on_device and 16 * values < torch.cuda.mem_get_info(self.device)[0]
        return self.device if on_device else torch.device("cpu")


def require_finite(logits: Tensor) -> Tensor:
    if not all(plane.isfinite().all() for plane in logits):
        raise InputError("the network's output isn't finite, so there is no mask. Has the image NaN or huge values?")
    return logits
