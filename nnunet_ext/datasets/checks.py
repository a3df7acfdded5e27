"""What stands against a data set as a whole, although each of its cases can be read."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low

import numpy as np

from nnunet_ext._utils.problems import collapse, some_of
from nnunet_ext.datasets import splits
from nnunet_ext.datasets.description import Case, Dataset
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.classes import Classes
from nnunet_ext.imaging.ct_values import Scale
from nnunet_ext.imaging.image import MOST_SPACING_FACTOR, Geometry
from nnunet_ext.imaging.mask_survey import Survey
from nnunet_ext.imaging.stacks import HOW_TO_CALIBRATE
from nnunet_ext.workspace.folders import folders_with_id


@dataclass(frozen=True)
class Staged:
    """What is remembered of a case once it has been read."""

    case: Case
    survey: Survey
    digest: str
    shape: tuple[int, ...]
    geometry: Geometry | None
    channels: int
    ending: str
    deep: bool
    scale: Scale | None
    """Of a CT's values."""


def problems_before_reading(dataset: Dataset, dataset_id: int, cases: Sequence[Case]) -> list[str]:
    """Those that the description shows. `cases` have the names under which they are to be stored."""
    problems = [*_target_problems(dataset, dataset_id), *dataset.problems, *_name_problems(cases)]
    return problems + splits.divided_groups(cases)


def problems_between_cases(staged: Sequence[Staged]) -> list[str]:
    """Cases that can't share a data set with the others."""
    return (
        _kind_problems(staged) + _scale_problems(staged) + (_calibration_problems(staged) or _spacing_problems(staged))
    )


def _target_problems(dataset: Dataset, dataset_id: int) -> list[str]:
    problems = [
        f"{path}: id {dataset_id} is already in use. Choose another." for path in folders_with_id(dataset_id)[:1]
    ]
    if not re.fullmatch(r"\w[\w.-]{0,99}", dataset.name):
        problems.append(f"Bad data set name {dataset.name!r}. Use up to 100 letters, digits and . - _, such as Polyps.")
    return problems


def _name_problems(cases: Sequence[Case]) -> list[str]:
    counts = Counter(case.name.casefold() for case in cases)
    return [
        f"{case.image}: two files for one case, {case.name!r}." for case in cases if counts[case.name.casefold()] > 1
    ]


def _kind_problems(staged: Sequence[Staged]) -> list[str]:
    kinds = {item.geometry is None: item.case.image for item in staged}
    return (
        [f"{kinds[True]} and {kinds[False]}: a picture and a volume can't share a data set."] if len(kinds) > 1 else []
    )


def _scale_problems(staged: Sequence[Staged]) -> list[str]:
    """nnU-Net normalises all CTs of a data set alike."""
    scales = Counter(item.scale for item in staged if item.scale)
    if len(scales) < 2:
        return []
    [(commonest, _)] = scales.most_common(1)
    return [
        f"{item.case.image}: holds {item.scale.value}, and other scans hold {commonest.value}."
        for item in staged
        if item.scale and item.scale is not commonest
    ]


def _calibration_problems(staged: Sequence[Staged]) -> list[str]:
    unknown = [item.case.image for item in staged if item.geometry and not item.geometry.calibrated]
    if len(unknown) == len(staged):
        return []
    return [f"{path}: doesn't give its voxels' size, as other images do. {HOW_TO_CALIBRATE}" for path in unknown]


def _spacing_problems(staged: Sequence[Staged]) -> list[str]:
    sizes = {item.case.image: min(item.geometry.spacing) for item in staged if item.geometry}
    usual = median_low(sizes.values()) if sizes else 1
    return [
        f"{path}: its pixels measure {size:.3g} mm, and most others {usual:.3g} mm. Is its header in another unit?"
        for path, size in sizes.items()
        if not 1 / MOST_SPACING_FACTOR <= size / usual <= MOST_SPACING_FACTOR
    ]


def without_leaks(cases: list[Case], digests: Sequence[str]) -> tuple[list[Case], list[str]]:
    """Keep identical images in one fold. Returns the cases, and notes."""
    digest_of = {case.name: digest for case, digest in zip(cases, digests, strict=True)}
    notes = []
    while twins := splits.divided_twins([case for case in cases if case.role != "test"], digest_of):
        leaking = {case.group for pair in twins for case in pair if case.role == "validation"}
        if not leaking:
            remedy = "but another fold, which would leak. Put both in one, or remove one."
            raise refusal([f"{case.image}: has the pixels of {twin.name!r}, {remedy}" for twin, case in twins])
        cases = [replace(case, role="train") if case.group in leaking else case for case in cases]
        notes.append(f"Validation cases that repeat a training image leave fold 0, with their groups: {_pairs(twins)}.")
    if twins := splits.divided_twins(cases, digest_of):
        notes.append(f"Test cases repeat a training image, so `test` will refuse to score them: {_pairs(twins)}.")
    cases, joined = splits.join_twins(cases, digests)
    return cases, notes + joined


def _pairs(twins: Sequence[tuple[Case, Case]]) -> str:
    return some_of([f"{first.name} and {second.name}" for first, second in twins])


def check_classes_occur(dataset: Dataset, classes: Classes, pixels: np.ndarray) -> None:
    """A published data set that lacks a class is a copy with other numbers."""
    example = dataset.cases[0].mask
    if not pixels[1:].any():
        raise refusal([f"{example}: this mask and all the others are empty."])
    absent = [name for name, count in zip(classes.names[1:], pixels[1:], strict=True) if not count]
    if absent and dataset.published:
        raise refusal(
            [
                f"{example}: neither this mask nor any other has {', '.join(absent)}, so they were renumbered. "
                "Convert the original labels, or use `convert folder` and name the classes with --labels."
            ]
        )


def refusal(problems: Sequence[str]) -> InputError:
    """The error that lists these problems."""
    lines = [line for problem in problems for line in problem.splitlines()]
    count = "1 problem" if len(lines) == 1 else f"{len(lines)} problems"
    return InputError("\n  ".join([f"Nothing was converted. {count}:", *collapse(lines)]))
