"""Decides, over all masks of a data set, which codes are classes and which are soft edges.

A *crisp* mask has only the values that were drawn. A *soft* one was compressed or anti-aliased, which invents values
along every edge. docs/datasets.md states the rules. Where they can't tell a class from an artefact, the user is asked.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnunet_ext.imaging.classes import BACKGROUND, IGNORE, TRUE, Classes, labels_option
from nnunet_ext.imaging.mask_survey import Survey
from nnunet_ext.imaging.masks import COLOUR, COLOUR_TOLERANCE, brightness, code_text, distances

MAX_CLASSES = 254
_NOISE = COLOUR_TOLERANCE // 4
"""How far a JPEG of the best quality moves a value."""
_SOFT_EDGE_STEPS = 3
"""So many different rim values are a soft edge. Fewer may be a thin class, such as a wall."""
_FEW_CLASSES = 8
"""More grey levels than this, at uneven distances, look like a soft edge that was enlarged until it is flat."""
_FAINTEST_CLASS = 1 / 1000
"""Of the foreground. A flat area of soft masks that is rarer than this may be an artefact."""
_MOST_STRAY_OF_FOREGROUND, _MOST_STRAY_OF_BACKGROUND = 1 / 5, 1 / 20
"""If more flat pixels than both these shares lie beside their class's value, they may be a class of their own."""


class _Marks(NamedTuple):
    """What one mask claims to be classes."""

    exact: list[int]
    blurred: list[int]
    """Each lies within `COLOUR_TOLERANCE` of a class."""


def choose_classes(
    surveys: Sequence[Survey], declared: Mapping[str, Sequence[int]] | None
) -> tuple[Classes, list[str]]:
    """The data set's classes, and the problems that stand against them.

    Args:
        surveys: One for each mask.
        declared: Each class's codes, or None to find the classes in the masks.
    """
    indices = _palette_indices(surveys)
    marks = _all_marks(surveys)
    problems: list[str] = []
    if declared is None:
        declared, problems = _discover(surveys, marks, indices)
        problems += list_polarity_errors(surveys)
    elif selected_indices := _find_selected_indices(surveys, declared):
        indices = selected_indices
    classes = _number_classes(declared, indices)
    if not any(code in codes for codes in declared.values() for code, index in indices.items() if index == 0):
        problems += list_background_conflicts(surveys)
    if len(classes.names) > MAX_CLASSES:
        problems.append(f"The masks have {len(classes.names)} values, past the limit of {MAX_CLASSES}. {_ask()}")
    if problems:
        return classes, problems
    for survey, own_marks in zip(surveys, marks, strict=True):
        if unknown := _undeclared_codes(survey, own_marks, classes):
            listed = ", ".join(code_text(code) for code in sorted(unknown)[:5])
            problems.append(
                f"{survey.path}: undeclared label {listed}. The classes are {', '.join(classes.names)}. "
                f"If the mask is right, give it to a class or to the background with {labels_option()}."
            )
    return classes, problems


def list_polarity_errors(surveys: Sequence[Survey]) -> list[str]:
    """Return an error for each mask whose background is white by its palette indices, but black by its colors.

    ImageJ displays a foreground of 1 in black, and an optimizer may put either color of any mask first.
    """
    errors = []
    for survey in surveys:
        if survey.palette.get(255) == 0 and (index := survey.palette.get(0)) and not survey.soft:
            black = labels_option(lesion=index) if index < 255 else labels_option(lesion=0, background=255)
            errors.append(
                f"{survey.path}: its palette has white at index 0 and black at index {index}, so either may be the "
                f"background. Use {labels_option(lesion=255)} for a white foreground, or {black} for a black one."
            )
    return errors


def list_background_conflicts(surveys: Sequence[Survey]) -> list[str]:
    """Return an error for each mask that draws, on black, in the color that other masks have at palette index 0."""
    backgrounds = [code for code, index in _palette_indices(surveys).items() if code and index == 0]
    return [
        f"{survey.path}: has {code_text(code)} on a background of 0, but {code_text(code)} is the background (palette "
        f"index 0) of other masks. Save all masks in one way, or name the classes with {labels_option()}."
        for code in backgrounds
        for survey in surveys
        if survey.palette.get(code) != 0 and code in survey.codes and 0 in survey.codes
    ]


def _find_selected_indices(surveys: Sequence[Survey], declared: Mapping[str, Sequence[int]]) -> dict[int, int]:
    """Return each code's index if all masks share a palette that starts with white, and `declared` names indices."""
    pairs = {pair for survey in surveys for pair in survey.palette.items()}
    indices = dict(pairs)
    is_shared = all(survey.palette for survey in surveys) and len(pairs) == len(indices) == len(set(indices.values()))
    numbers = {code for name, codes in declared.items() if name != BACKGROUND for code in codes}
    names_indices = numbers.isdisjoint(indices) and indices.get(0) in numbers
    return indices if is_shared and indices.get(255) == 0 and names_indices else {}


def _number_classes(declared: Mapping[str, Sequence[int]], indices: Mapping[int, int]) -> Classes:
    """The background is 0 and, as nnU-Net requires, the ignore label comes last."""
    names = [BACKGROUND, *(name for name in declared if name not in (BACKGROUND, IGNORE))]
    if IGNORE in declared:
        names.append(IGNORE)
    declared_values = {code: names.index(name) for name, codes in declared.items() for code in codes}
    values = {0: 0} | {colour: 0 for colour, index in indices.items() if index == 0} | declared_values
    for colour, index in indices.items():  # a declared number also stands for the palette colour of that index
        if index in declared_values:
            values[colour] = declared_values[index]
    return Classes(names, values)


def _palette_indices(surveys: Sequence[Survey]) -> dict[int, int]:
    """The index of each palette colour, if the indices are class numbers: the same in every file, with black at 0."""
    palettes = [survey.palette for survey in surveys]
    coloured = [palette for palette in palettes if max(palette, default=0) >= COLOUR]
    if not coloured:
        return {}
    for candidates in palettes, coloured:  # grey palettes are often made up by the program that saved the file
        pairs = {pair for palette in candidates for pair in palette.items()}
        indices = dict(pairs)
        one_to_one = len(pairs) == len(indices) == len(set(indices.values()))
        if one_to_one and indices.get(0, 0) == 0:
            return indices
    return {}


def _all_marks(surveys: Sequence[Survey]) -> list[_Marks]:
    if any(survey.soft for survey in surveys):
        marks = [_marks_among_soft_masks(survey) for survey in surveys]
        if any(survey.lossy for survey in surveys) or not _are_class_numbers(_exact_codes(marks)):
            return marks
    noise = _jpeg_leftovers(surveys)
    return [_Marks([*survey.solid, *(survey.specks - noise)], []) for survey in surveys]


def _marks_among_soft_masks(survey: Survey) -> _Marks:
    """Ignore regions under 3 pixels wide: JPEG and anti-aliasing invent values there."""
    if survey.soft:
        return _Marks([], list(survey.solid))
    # Even a crisp mask may have a background that isn't quite black. In a 0/1 mask, a small value is a class.
    blurred = []
    if not survey.exact and 1 not in survey.solid and _has_bright_code(survey):
        blurred = [code for code in survey.solid if 0 < brightness(code) <= COLOUR_TOLERANCE]
    return _Marks([code for code in survey.solid if code not in blurred], blurred)


def _jpeg_leftovers(surveys: Sequence[Survey]) -> set[int]:
    """Beside a flat 255, a speck of 254 is what a JPEG at full quality leaves behind. So then is a speck of 1."""
    solid = _solid_codes(surveys)
    thin = {code for survey in surveys for code in survey.specks | survey.rims} - solid
    was_jpeg = 255 in solid and not _are_class_numbers(solid) and any(255 - _NOISE <= code < 255 for code in thin)
    if not was_jpeg:
        return set()
    return {code for code in thin if _distance_to_nearest(code, solid) <= _NOISE}


def _discover(
    surveys: Sequence[Survey], marks: Sequence[_Marks], indices: Mapping[int, int]
) -> tuple[dict[str, list[int]], list[str]]:
    """Each class's codes, by a name made from them, and the problems."""
    found = {0} | _exact_codes(marks)
    soft = any(survey.soft for survey in surveys)
    if soft and (not _are_class_numbers(found) or any(own.blurred for own in marks)):
        problems = _add_blurred(found, surveys, marks)
    else:
        problems = _add_thin(found, surveys)
    if not soft and not any(_has_background(survey, indices) for survey in surveys):
        problems.append(f"No mask has a black or 0 pixel, so the background is unknown. {_ask(background='VALUE')}")

    classes = sorted({indices.get(code, code) for code in found} - {0})
    if not indices and _look_like_an_enlarged_edge(classes):
        problems += [_unclear(survey) for survey in surveys if not survey.exact][:1]

    one_class_per_mask = all(len(set(own.exact) - {0}) <= 1 for own in marks)
    if len(classes) > 1 and set(classes) <= set(TRUE) and one_class_per_mask:  # 0/1 masks beside 0/255 ones
        colours = [colour for colour, index in indices.items() if index == 1]
        return {"foreground": [255, *colours]}, problems
    if len(classes) == 1:
        return {"foreground": classes}, problems
    return {f"label_{code_text(code).lstrip('#')}": [code] for code in classes}, problems


def _has_background(survey: Survey, indices: Mapping[int, int]) -> bool:
    return any(indices.get(code, code) == 0 for code in survey.codes.tolist())


def _look_like_an_enlarged_edge(classes: Sequence[int]) -> bool:
    if len(classes) <= _FEW_CLASSES or not 2 * COLOUR_TOLERANCE <= classes[-1] <= 255:
        return False
    gaps = np.diff([0, *classes[:-1]])
    return bool(gaps.max() > 2 * gaps.min())


def _add_thin(found: set[int], surveys: Sequence[Survey]) -> list[str]:
    """Settle the codes of crisp masks that are flat nowhere: add them to `found`, or return a problem."""
    rims = {code: survey for survey in surveys for code in survey.rims if code not in found}
    if _are_class_numbers(found) or brightness(np.array(list(found))).max() < COLOUR_TOLERANCE:
        found.update(rims)
        return []
    doubtful = {code: survey for code, survey in rims.items() if _distance_to_nearest(code, found) > _NOISE}
    if len(doubtful) >= _SOFT_EDGE_STEPS:
        doubtful = {}
    only_specks = found - _solid_codes(surveys)
    for survey in filter(_has_bright_code, surveys):
        for code in survey.specks & only_specks:
            if 0 < code <= _NOISE:  # such as a speck of 1 in a 0/255 mask
                doubtful[code] = survey
    return [
        f"{survey.path}: {code_text(code)} occurs only as a thin rim or speck, which may be a class or an artefact. "
        f"Name it as a class, or within a range, as in {labels_option(lesion='128-255')}."
        for code, survey in doubtful.items()
    ]


def _add_blurred(found: set[int], surveys: Sequence[Survey], marks: Sequence[_Marks]) -> list[str]:
    """Add one code to `found` for each cluster of flat areas in soft masks, and return the problems."""
    blurred_areas, class_areas = Counter[int](), Counter[int]()
    for survey, own in zip(surveys, marks, strict=True):
        blurred_areas.update({code: survey.solid[code] for code in own.blurred})
        class_areas.update({code: survey.solid.get(code, 0) for code in own.exact})

    certain = set(found)
    stray_area = 0
    for code, area in blurred_areas.most_common():  # the commonest value of a cluster becomes its class
        known = list(found)
        away = distances(code, known)
        if away.min() > COLOUR_TOLERANCE:
            nearest = 255 if 255 - _NOISE < code < 255 else code
            found.add(nearest)
        else:
            nearest = known[away.argmin()]
            if away.min() > _NOISE:
                stray_area += area
        class_areas[nearest] += area
    if max(found) <= 1 and any(survey.soft and brightness(survey.codes).max() > 127 for survey in surveys):
        found.add(255)  # bright structures, such as vessels, that are too thin to have a flat area

    foreground = class_areas.total() - class_areas[0]
    faint = {code for code, area in class_areas.items() if code not in certain and area < _FAINTEST_CLASS * foreground}
    most_stray = max(_MOST_STRAY_OF_FOREGROUND * foreground, _MOST_STRAY_OF_BACKGROUND * class_areas[0])
    if faint or stray_area > most_stray:
        example = max(surveys, key=lambda survey: (not faint.isdisjoint(survey.solid), survey.soft))
        return [_unclear(example)]
    return []


def _undeclared_codes(survey: Survey, marks: _Marks, classes: Classes) -> list[int]:
    if classes.is_binary_variant(survey.codes):
        return []
    unknown = [code for code in marks.exact if code not in classes.values]
    blurred = np.array(marks.blurred, dtype=np.int64)
    unknown += blurred[distances(blurred, list(classes.values)).min(-1) > COLOUR_TOLERANCE].tolist()
    has_class_numbers = any(value and 0 < code < COLOUR_TOLERANCE for code, value in classes.values.items())
    if has_class_numbers and not survey.lossy:  # between the classes 1 and 3, a rim of 2 is no soft edge
        unknown += [code for code in survey.rims if code < COLOUR_TOLERANCE and code not in classes.values]
    has_threshold = len(classes.sources(0)) > COLOUR_TOLERANCE
    if has_threshold and not survey.lossy and 0 in survey.solid and not _has_bright_code(survey):
        unknown += [code for code in survey.solid if code and classes.values.get(code) == 0]  # class numbers, all lost
    return unknown


def _are_class_numbers(codes: Collection[int]) -> bool:
    """Whether two classes are so close, like 1 and 2, that no soft edge could lie between them."""
    greys = sorted(code for code in codes if 0 < code < COLOUR)
    return bool((np.diff(greys) <= COLOUR_TOLERANCE).any())


def _exact_codes(marks: Sequence[_Marks]) -> set[int]:
    return {code for own in marks for code in own.exact}


def _solid_codes(surveys: Sequence[Survey]) -> set[int]:
    return {code for survey in surveys for code in survey.solid}


def _has_bright_code(survey: Survey) -> bool:
    return bool(brightness(survey.codes).max() > COLOUR_TOLERANCE)


def _distance_to_nearest(code: int, others: Collection[int]) -> float:
    return float(distances(code, list(others)).min())


def _unclear(survey: Survey) -> str:
    return f"{survey.path}: soft edges in these masks can't be told from classes. {_ask(lesion='128-255')}"


def _ask(**example: str) -> str:
    return f"Name the classes with {labels_option(**example)}."
