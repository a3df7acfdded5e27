"""Whole images or slices at a fixed size. nnU-Net finds these by name; the names are stored in trained models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from torch import Tensor


def resize_slices(
    data: np.ndarray | Tensor,
    new_shape: Sequence[int],
    current_spacing: Sequence[float],
    new_spacing: Sequence[float],
    *,
    kind: str,
    size: int | None = None,
) -> np.ndarray:
    """Resize each slice of (C, Z, H, W) to `size` squared, or else to `new_shape`'s height and width.

    `kind` is `image` (cubic, anti-aliased), `logits` (linear) or `labels` (each label's linear share; the largest
    wins). nnU-Net's own resampler would take a float64 copy of a photograph, and alias when it shrinks one.
    """
    source = torch.as_tensor(data)
    shape = (size, size) if size else (int(new_shape[-2]), int(new_shape[-1]))
    resized = torch.empty((*source.shape[:2], *shape), dtype=source.dtype)
    for plane, result in zip(source.flatten(0, 1), resized.flatten(0, 1), strict=True):
        if kind == "labels":
            labels = torch.from_numpy(np.unique(plane.numpy()))
            result[:] = labels[torch.stack([_resize(plane == label, shape, "bilinear") for label in labels]).argmax(0)]
        else:
            result[:] = _resize(plane, shape, "bicubic" if kind == "image" else "bilinear")
    return resized.numpy()


def _resize(plane: Tensor, shape: tuple[int, int], mode: str) -> Tensor:
    return F.interpolate(plane[None, None].float(), shape, mode=mode, antialias=mode == "bicubic")[0, 0]


class WholeImagePreprocessor(DefaultPreprocessor):
    """Keeps every training sample on its image, under any trainer.

    nnU-Net centres a patch on a stored location to oversample the foreground, and always if there is an ignore label.
    That would shift a whole image. A location in the corner still picks the slice, and is clamped to no shift.
    """

    def run_case_npy(self, *arguments: Any, **options: Any) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        data, labels, properties = super().run_case_npy(*arguments, **options)
        for locations in properties.get("class_locations", {}).values():
            if len(locations):
                locations[:, -2:] = 0
        return data, labels, properties


def configuration_keys(size: int) -> dict[str, Any]:
    """What makes a plans configuration use the above."""
    kinds = {
        "data": {"kind": "image", "size": size},
        "seg": {"kind": "labels", "size": size},
        "probabilities": {"kind": "logits"},
    }
    keys: dict[str, Any] = {"preprocessor_name": WholeImagePreprocessor.__name__}
    for what, options in kinds.items():
        keys |= {f"resampling_fn_{what}": resize_slices.__name__, f"resampling_fn_{what}_kwargs": options}
    return keys


def resizes_whole_images(configuration: Mapping[str, Any]) -> bool:
    """Whether a configuration resizes each slice to one size, and so doesn't use the spacing."""
    return configuration["resampling_fn_data"] == resize_slices.__name__
