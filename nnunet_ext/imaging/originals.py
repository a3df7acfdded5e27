"""The values that the classes had in the user's own masks, before `convert` numbered them from 1.

They are stored in `dataset.json`, so they travel with every model and every folder of predictions.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

from nnunet_ext.imaging.classes import BACKGROUND, Classes, parse_codes
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.mask_survey import Survey
from nnunet_ext.imaging.masks import COLOUR, as_colours, code_text
from nnunet_ext.imaging.structures import Selection

ORIGINAL_LABELS = "original_labels"
"""The key in `dataset.json`."""


class _Class(TypedDict, total=False):
    values: list[str]
    """All that were read as this class, in the words of `--labels`."""
    usual: str
    """The commonest of them, which is written."""
    palette_index: int
    structures: list[str]
    """In place of all that, for masks that name their structures."""


@dataclass(frozen=True)
class Originals:
    stored: Mapping[str, _Class]
    """By class name, in the order of the label values."""

    @classmethod
    def of_codes(cls, classes: Classes, surveys: Sequence[Survey]) -> "Originals":
        """Of masks that hold numbers or colours."""
        areas = Counter[int]()
        palette: dict[int, int] = {}
        for survey in surveys:
            areas.update(survey.solid)
            palette |= survey.palette
        all_have_one_palette = all(survey.palette and survey.palette.items() <= palette.items() for survey in surveys)

        stored = {}
        for value, name in enumerate(classes.names):
            usual = max(classes.sources(value), key=areas.__getitem__)
            stored[name] = _Class(values=classes.words(value), usual=code_text(usual))
            if all_have_one_palette and usual in palette and palette[usual] < 256:
                stored[name]["palette_index"] = palette[usual]
        return cls(stored)

    @classmethod
    def of_structures(cls, selection: Selection) -> "Originals":
        """Of masks that name their structures."""
        classes = {name: _Class(structures=list(patterns)) for name, patterns in selection.items()}
        return cls({BACKGROUND: _Class(), **classes})

    @classmethod
    def in_description(cls, dataset_json: Mapping[str, Any]) -> "Originals | None":
        """Those of a `dataset.json`. None if it has none, or if its labels were renumbered after the conversion."""
        stored, labels = dataset_json.get(ORIGINAL_LABELS, {}), dataset_json["labels"]
        if list(labels.values()) != list(range(len(stored))):
            return None
        if any(labels.get(name, value) != value for value, name in enumerate(stored)):
            return None
        return cls(dict(zip(labels, stored.values(), strict=True)))  # a class may have been renamed

    @property
    def structures(self) -> dict[str, list[str]]:
        """The structures that made each class. Empty if the masks held numbers or colours."""
        return {name: entry["structures"] for name, entry in self.stored.items() if "structures" in entry}

    @property
    def codes(self) -> dict[str, list[int]]:
        """Each class's codes. Empty if the masks named their structures."""
        codes = {}
        for name, entry in self.stored.items():
            if "values" in entry:
                codes[name] = [code for word in entry["values"] for code in parse_codes(word)]
        return codes

    @property
    def usual_codes(self) -> np.ndarray:
        """By label value."""
        return np.array([parse_codes(entry["usual"])[0] for entry in self.stored.values()])

    def restore(self, mask: Image) -> Image:
        """A mask of label values, with the numbers, colours or palette of the user's own masks."""
        labels, usual = mask.pixels, self.usual_codes
        if usual.max() < COLOUR:
            smallest_type = np.result_type(np.min_scalar_type(usual.min()), np.min_scalar_type(usual.max()))
            mask = replace(mask, pixels=usual.astype(smallest_type)[labels])
        else:
            mask = replace(mask, pixels=as_colours(usual).astype(np.uint8)[labels])
        indices = [entry.get("palette_index") for entry in self.stored.values()]
        if None in indices or len(set(indices)) < len(indices):
            return mask
        return replace(mask, indices=np.array(indices, dtype=np.uint8)[labels])
