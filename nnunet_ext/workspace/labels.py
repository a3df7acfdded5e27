"""The structures and channels that a `dataset.json` declares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.classes import IGNORE
from nnunet_ext.workspace.folders import DATASET_FILE

FILES_PER_CASE = "files_per_case"
"""Our key in `dataset.json`. nnU-Net's own keys don't tell a colour picture from three grey ones."""
READS_STORED_VALUES = "reads_stored_values"
"""Our key in `dataset.json`: `convert` applied no display lookup table, kept every channel, and converted units."""
HOLDS_ORIGINAL_VALUES = "masks_hold_original_values"
"""Our key in the `dataset.json` beside predictions that were written with the user's own values."""

Structures = Mapping[str, Sequence[int]]
"""Each label's or region's values, by its name."""


@dataclass(frozen=True)
class Labels:
    """What is segmented, without the background."""

    structures: Structures
    ignore_label: int | None = None

    @classmethod
    def of(cls, dataset_json: Mapping[str, Any]) -> "Labels":
        values_by_name = {}
        try:
            for name, values in dataset_json["labels"].items():
                values_by_name[name] = [int(value) for value in np.ravel(values)]
        except (KeyError, AttributeError, TypeError, ValueError):
            raise InputError(
                'dataset.json has no labels in nnU-Net v2\'s form, such as "labels": {"background": 0, "liver": 1}. '
                f"Correct it, or name the classes with {option('--labels', 'labels=')}."
            ) from None
        ignore_label = values_by_name.pop(IGNORE, [None])[0]
        return cls({name: values for name, values in values_by_name.items() if any(values)}, ignore_label)

    @property
    def has_regions(self) -> bool:
        """Whether structures may overlap, by nnU-Net's rule."""
        return any(len(values) > 1 for values in self.structures.values())

    @property
    def foreground_values(self) -> set[int]:
        """The values of all structures."""
        return set[int]().union(*self.structures.values())

    @property
    def values(self) -> set[int]:
        """All that a mask may hold."""
        return {0, self.ignore_label or 0} | self.foreground_values

    def mean_the_same_as(self, other: "Labels") -> bool:
        """Whether equal names have equal values. A single class may have any name."""
        own, others = self._by_plain_name(), other._by_plain_name()
        return own == others or list(own.values()) == list(others.values()) == [[1]]

    def _by_plain_name(self) -> dict[str, Sequence[int]]:
        return {name.casefold(): values for name, values in self.structures.items()}


def description_of_masks(folder: Path) -> Path | None:
    """The `dataset.json` of a folder of masks: in it, as for predictions, or above it, as for labelsTr and a fold's."""
    folder = folder.absolute()
    places = [folder, folder.parent]
    if folder.name == "validation" and folder.parent.name.startswith("fold_"):
        places.append(folder.parent.parent)
    for place in places:
        if (place / DATASET_FILE).is_file():
            return place / DATASET_FILE
    return None


def channel_names(dataset_json: dict[str, Any]) -> dict[str, str]:
    """By channel number. nnU-Net takes them under either key."""
    return dataset_json.get("channel_names") or dataset_json["modality"]
