"""Finds out which values of the references and of the predictions mean the same class.

A `dataset.json` says what a folder's values mean, and what they were in the masks that `convert` read. `--labels`
says it for the rest. Only where nothing is said do equal values count as equal classes.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nnunet_ext._utils.problems import some_of
from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.class_finding import choose_classes, list_background_conflicts, list_polarity_errors
from nnunet_ext.imaging.classes import BACKGROUND, IGNORE, TRUE, Classes, labels_option
from nnunet_ext.imaging.mask_survey import Survey
from nnunet_ext.imaging.masks import COLOUR, COLOUR_TOLERANCE, code_text
from nnunet_ext.imaging.originals import Originals
from nnunet_ext.imaging.structures import plain_name
from nnunet_ext.scoring.labelling import Labelling
from nnunet_ext.workspace.labels import HOLDS_ORIGINAL_VALUES, Labels, description_of_masks

Declared = Mapping[str, Sequence[int]]
"""Each class's codes, from `--labels`."""


@dataclass(frozen=True)
class Description:
    """What a `dataset.json` says about the masks beside it."""

    path: Path
    labelling: Labelling
    originals: Originals | None

    @classmethod
    def of_folder(cls, folder: Path) -> "Description | None":
        path = description_of_masks(folder)
        if path is None:
            return None
        content = read_json(path)
        labels, originals = Labels.of(content), Originals.in_description(content)
        classes = None
        if originals and content.get(HOLDS_ORIGINAL_VALUES):
            classes, _ = choose_classes([], originals.codes)
        return cls(path, Labelling(labels, classes), originals)

    @property
    def labels(self) -> Labels:
        return self.labelling.labels

    def code_of(self, value: int) -> int:
        """What the masks hold for a label value."""
        if self.originals and self.labelling.classes:
            return int(self.originals.usual_codes[value])
        return value


Descriptions = tuple[Description | None, Description | None]
"""Of the references and of the predictions."""


@dataclass
class Side:
    """The references, or the predictions."""

    name: str
    description: Description | None
    survey: Callable[[], Sequence[Survey]]
    """Reads every mask, so it is called only if the descriptions leave a doubt."""

    @cached_property
    def surveys(self) -> Sequence[Survey]:
        return self.survey()


def match_meanings(reference: Side, prediction: Side, declared: Declared | None) -> tuple[Labelling, Labelling]:
    """How to read the references and the predictions, so that equal label values are equal classes.

    Raises:
        InputError: If the masks can be read in two ways that score differently.
    """
    if declared:
        return _as_declared(reference, prediction, declared)
    if reference.description and prediction.description:
        return reference.description.labelling, by_name(prediction.description, reference.description.labels)
    if reference.description:
        return reference.description.labelling, _in_terms_of(reference.description, prediction, predicted=True)
    if prediction.description:
        return _in_terms_of(prediction.description, reference, predicted=False), prediction.description.labelling
    return _as_found(reference, prediction)


def by_name(description: Description, labels: Labels) -> Labelling:
    """How to read described masks so that they get the values that `labels` has for the same names."""
    labelling = description.labelling.renumbered_like(labels)
    if labelling is None:
        raise _make_name_error(description, dict(labels.structures))
    return labelling


def find_label_values(description: Description, names: Sequence[str]) -> dict[str, Sequence[int]]:
    """Return the label values of each of `names` in `description`. A single class may have any name."""
    structures = description.labels.structures
    if len(structures) == len(names) == 1:
        return dict(zip(names, structures.values(), strict=True))
    values_by_name = {plain_name(name): values for name, values in structures.items()}
    if any(plain_name(name) not in values_by_name for name in names):
        raise _make_name_error(description, names)
    return {name: values_by_name[plain_name(name)] for name in names}


def _make_name_error(description: Description, expected_classes: Collection[str]) -> InputError:
    return InputError(
        f"{description.path} has the classes {dict(description.labels.structures)}, which can't be matched by name "
        f"with {expected_classes}. Say which classes to score with {labels_option()}."
    )


def _in_terms_of(description: Description, side: Side, *, predicted: bool) -> Labelling:
    """How to read masks that hold either the description's label values, or the values that those were made from."""
    labels = description.labels
    originals = description.originals.codes if description.originals else {}
    if description.originals is None or all(codes == [value] for value, codes in enumerate(originals.values())):
        return Labelling(labels)
    classes, problems = choose_classes(side.surveys, originals)
    if problems:
        return Labelling(labels)
    codes = np.unique(np.concatenate([survey.codes for survey in side.surveys]))
    if codes.tolist() == [0, 255] and description.originals.usual_codes[0] == 255 and not classes.nearest(codes).any():
        return Labelling(labels)  # a binary mask, although the original masks had a white background
    if not labels.values.issuperset(codes.tolist()) or np.array_equal(classes.nearest(codes), codes):
        return Labelling(labels, classes)
    if predicted and labels.foreground_values.issubset(codes.tolist()):  # as any model of this data set writes them
        return Labelling(labels)
    as_labels = {name: values[0] for name, values in labels.structures.items()}
    raise InputError(
        f"{side.name} may hold the label values of {description.path}, or the values that `convert` made them from, "
        f"and those mean other classes. Say which value each class has there, as in {labels_option(**as_labels)}."
    )


def _as_declared(reference: Side, prediction: Side, declared: Declared) -> tuple[Labelling, Labelling]:
    """`--labels` gives the references' values. Predictions have the same, unless their description says otherwise."""
    description = prediction.description
    if description is None:
        surveys = [*reference.surveys, *prediction.surveys]
        if list_background_conflicts(surveys) or list_polarity_errors(surveys):  # a palette applies only to its side
            return _find_labelling(reference, declared), _find_labelling(prediction, declared)
        labelling = Labelling.found(surveys, declared)
        return labelling, labelling

    labelling = Labelling.found(reference.surveys, declared)
    if reference.description is None and (renamed := description.labelling.renumbered_like(labelling.labels)):
        return labelling, renamed
    codes = _codes_among_references(description, reference)
    if all(code == description.code_of(value) for value, code in codes.items()):
        return _as_declared(reference, replace(prediction, description=None), declared)

    assert labelling.classes is not None
    renumbering = [0] * (max(codes) + 1)
    for value, code in codes.items():
        if code not in labelling.classes.values:
            raise InputError(
                f"{description.path} has a class that is {code_text(code)} in {reference.name}. "
                f"Give that value to a class or to the background with {labels_option()}."
            )
        renumbering[value] = labelling.classes.values[code]
    return labelling, replace(description.labelling, renumbering=tuple(renumbering))


def _find_labelling(side: Side, declared: Declared) -> Labelling:
    """Return one side's own labelling. Unless white is its palette index 0, a single class may also be 255."""
    if len(declared) == 1 and all(survey.palette.get(255) != 0 for survey in side.surveys):
        declared = {name: [*codes, 255] for name, codes in declared.items()}
    return Labelling.found(side.surveys, declared)


def _codes_among_references(description: Description, reference: Side) -> dict[int, int]:
    """For each label value of the predictions, what the references hold for the same class."""
    values = sorted({0, *description.labels.foreground_values})
    if reference.description:
        renamed = description.labelling.renumbered_like(reference.description.labels)
        if renamed is None:
            return {value: description.code_of(value) for value in values}
        table = renamed.renumbering or range(values[-1] + 1)
        return {value: reference.description.code_of(table[value]) for value in values}
    if description.originals and _in_terms_of(description, reference, predicted=False).classes:
        return {value: int(description.originals.usual_codes[value]) for value in values}
    return {value: value for value in values}


def _as_found(reference: Side, prediction: Side) -> tuple[Labelling, Labelling]:
    """Equal values are equal classes, unless each side has a value that the other lacks."""
    surveys = [*reference.surveys, *prediction.surveys]
    if list_background_conflicts(surveys):
        of_references, of_predictions = (Labelling.found(side.surveys, None) for side in (reference, prediction))
        if len(of_references.labels.structures) == len(of_predictions.labels.structures) == 1:
            return of_references, of_predictions
    labelling = Labelling.found(surveys, None)
    assert labelling.classes is not None
    in_references = _codes_present(labelling.classes, reference.surveys)
    in_predictions = _codes_present(labelling.classes, prediction.surveys)
    if in_references <= in_predictions or in_predictions <= in_references:
        return labelling, labelling

    if len(in_references) == len(in_predictions) == 1 and _are_both_foreground(*in_references, *in_predictions):
        of_references = Labelling.found(reference.surveys, None)
        return of_references, Labelling.found(prediction.surveys, None)
    [missed, *_], [invented, *_] = sorted(in_references - in_predictions), sorted(in_predictions - in_references)
    missed_text, invented_text = code_text(missed), code_text(invented)
    raise InputError(
        f"{reference.name} has the values {_listed(in_references)}, and {prediction.name} has "
        f"{_listed(in_predictions)}, so they may number their classes differently. Name all classes with "
        f"{labels_option()}: a={missed_text} a={invented_text} if these two are one class, or "
        f"a={missed_text} b={invented_text} if they aren't."
    )


def _codes_present(classes: Classes, surveys: Sequence[Survey]) -> set[int]:
    """The lowest code of each class that these masks have."""
    values: set[int] = set()
    for survey in surveys:
        codes = np.array(sorted(survey.solid)) if survey.soft and survey.solid else survey.codes
        values.update(classes.nearest(codes).tolist())
    return {classes.sources(value)[0] for value in values if classes.names[value] not in (BACKGROUND, IGNORE)}


def _are_both_foreground(first: int, second: int) -> bool:
    """Whether two codes are a binary mask's foreground as two programs write it, and not two of several classes."""
    low, high = sorted([first, second])
    return (low == 1 and high > COLOUR_TOLERANCE) or (low in TRUE and high >= COLOUR)


def _listed(codes: set[int]) -> str:
    return some_of([code_text(code) for code in sorted(codes)], 10)
