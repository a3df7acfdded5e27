"""Which structures are scored, and how a mask's file becomes label values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnunet_ext._utils.problems import collapse
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.class_finding import choose_classes, list_polarity_errors
from nnunet_ext.imaging.classes import BACKGROUND, IGNORE, Classes, labels_option
from nnunet_ext.imaging.mask_survey import Survey, survey
from nnunet_ext.imaging.masks import COLOUR, Mask, code_text, runs
from nnunet_ext.imaging.structures import plain_name
from nnunet_ext.workspace.labels import Labels


@dataclass(frozen=True)
class Labelling:
    labels: Labels
    classes: Classes | None = None
    """None: the masks hold label values, as nnU-Net's do."""
    renumbering: tuple[int, ...] | None = None
    """What each label value becomes, to match the masks that these are scored against."""

    @classmethod
    def found(cls, surveys: Sequence[Survey], named: Mapping[str, Sequence[int]] | None) -> "Labelling":
        """By the rules of `convert folder`. Unless the user `named` them, classes are named by their values."""
        classes, problems = choose_classes(surveys, named)
        if problems:
            raise InputError("\n".join(collapse(problems)))
        structures = {}
        for value, name in enumerate(classes.names):
            if name not in (BACKGROUND, IGNORE):
                structures[name if named else code_text(classes.sources(value)[0])] = [value]
        ignore_label = classes.names.index(IGNORE) if IGNORE in classes.names else None
        return cls(Labels(structures, ignore_label), classes)

    @classmethod
    def of_model(cls, predicted: Labels, references: Labels) -> "Labelling":
        """A model's structures, with the ignore label of the data set that it is scored on."""
        return cls(Labels(predicted.structures, references.ignore_label))

    def renumbered_like(self, other: Labels) -> "Labelling | None":
        """With the values that `other` has for the same names, or None if it has other names.

        A single class may have any name.
        """
        if self.labels.mean_the_same_as(other) and self.labels.ignore_label in (None, other.ignore_label):
            return self
        own = {plain_name(name): values for name, values in self.labels.structures.items()}
        wanted = {plain_name(name): values for name, values in other.structures.items()}
        if len(own) == len(wanted) == 1:
            own = dict(zip(wanted, own.values(), strict=True))
        has_regions = self.labels.has_regions or other.has_regions
        if has_regions or wanted.keys() != own.keys():
            return None
        renumbering = [0] * (max(self.labels.values) + 1)
        for name, [value] in wanted.items():
            renumbering[own[name][0]] = value
        return replace(self, renumbering=tuple(renumbering))

    def decode(self, mask: Mask, path: Path) -> np.ndarray:
        """The mask's label values. `path` is for the error about a value that is no label."""
        values = self.classes.decode(mask.codes) if self.classes else self._stored_values(mask, path)
        return values if self.renumbering is None else np.array(self.renumbering, np.uint16)[values]

    def decoded(self, mask: Mask, path: Path) -> Mask:
        """As `decode`, with the mask's geometry."""
        return replace(mask, codes=self.decode(mask, path), palette={})

    def _stored_values(self, mask: Mask, path: Path) -> np.ndarray:
        """Of a mask that holds label values, maybe as a palette's indices, or as 0 and 255 if there is one class."""
        known = self.labels.values
        unknown = set(np.unique(runs(mask.codes)[0]).tolist()) - known
        if not unknown:
            return mask.codes
        is_binary = known == {0, 1} and max(mask.palette, default=0) < COLOUR
        declared = {"1": [255]} if is_binary else {str(value): [value] for value in known - {0}}
        surveys = [survey(mask, path)]
        if errors := list_polarity_errors(surveys):
            raise InputError(errors[0])
        classes, problems = choose_classes(surveys, declared)
        if problems or not (mask.palette or is_binary):
            raise InputError(
                f"{path}: has the value {code_text(max(unknown))}, which isn't a label of dataset.json. In `evaluate`, "
                f"say which value each of {', '.join(self.labels.structures)} has there, with {labels_option()}."
            )
        return np.array([0, *map(int, classes.names[1:])], np.uint16)[classes.decode(mask.codes)]
