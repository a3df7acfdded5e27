"""The papers' augmentation, composed from nnU-Net's transform library."""

from collections.abc import Sequence
from math import radians
from typing import Any

import numpy as np
from batchgeneratorsv2.transforms.base.basic_transform import BasicTransform
from batchgeneratorsv2.transforms.intensity.brightness import MultiplicativeBrightnessTransform
from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
from batchgeneratorsv2.transforms.spatial.rot90 import Rot90Transform
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.random import OneOfTransform, RandomTransform


def paper_transforms(augmentation: str, patch: Sequence[int], *, mirroring: bool = True) -> list[BasicTransform]:
    """The transforms of an `augmentation` setting other than `nnunet`. Without `mirroring`, none swaps the sides."""
    if augmentation == "edldnet":
        turn_and_flip = [Rot90Transform(1, (0, 1, 2, 3), {0, 1}), _OneFlip((0, 1))] if mirroring else []
        return [OneOfTransform([ComposeTransforms(turn_and_flip), _rotation(patch, degrees=20, probability=0.5)])]
    if augmentation == "xccnet":  # the paper names the three kinds; the amounts are ours
        brightness = MultiplicativeBrightnessTransform((0.8, 1.2), synchronize_channels=True)
        flips = [MirrorTransform((0, 1))] if mirroring else []
        return [_rotation(patch, degrees=30, probability=0.5), *flips, RandomTransform(brightness, 0.5)]
    return []


class _OneFlip(MirrorTransform):
    """Always flips one axis, where nnU-Net's transform draws for each."""

    def get_parameters(self, **data: Any) -> dict[str, Any]:
        return {"axes": [int(np.random.choice(self.allowed_axes))]}


def _rotation(patch: Sequence[int], *, degrees: float, probability: float) -> BasicTransform:
    angles = (-radians(degrees), radians(degrees))
    return SpatialTransform(patch, 0, random_crop=False, p_rotation=probability, rotation=angles)
