"""Finds the test cases that a model has trained on."""

from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from nnunet_ext._utils.parallel import for_each_case
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.finding import channels_in
from nnunet_ext.imaging.io import read_image
from nnunet_ext.imaging.twins import twin_digest
from nnunet_ext.workspace.held_out import HeldOut
from nnunet_ext.workspace.training_cases import known_cases, possible_cases, recorded_cases, recorded_images

Reasons = dict[str, str]
"""A sentence for each test case that was trained on, by its name."""


def seen_cases(tests: Sequence[HeldOut], cases: Collection[str]) -> Reasons:
    """The test cases that some model knows: by their pixels under any name, or by their name or patient.

    Args:
        tests: Of several runs, on the same cases.
        cases: Their names.

    Raises:
        InputError: If a training image is gone, so that a copy of it couldn't be recognised.
    """
    _digests.cache_clear()
    seen: Reasons = {}
    for test in tests:
        trained = possible_cases(test.run, test.folds)
        moved = _moved(test, trained, cases)
        seen |= _by_group(test, trained, cases) | moved | _by_pixels(test, trained, cases)
    return _by_association(tests[0], seen, cases) | seen


def _moved(test: HeldOut, trained: set[str], cases: Collection[str]) -> Reasons:
    """A training case that has left its folder must be among the test cases, with its own name or its own file."""
    run, images = test.run, test.run.data.raw.images("Tr")
    unproven = f"so it can't be shown that {run.name} never saw the test cases"
    if not images.is_dir():
        raise InputError(f"{images} is missing, {unproven}.")
    gone = trained.difference(channels_in(images))
    originals = {name: name for name in gone.intersection(cases)} | _same_files(test, trained, cases)
    if lost := sorted(gone.difference(originals.values())):
        raise InputError(
            f"{len(lost)} cases were trained on and have left {images}, such as {lost[0]}, {unproven}. Put them back, "
            "or train again without them."
        )
    if not recorded_images(run) and not all(recorded_cases(run, fold) for fold in test.folds):
        then, now = run.description()["numTraining"], len(known_cases(run))
        if now < then:
            raise InputError(
                f"{then} cases were trained on (numTraining), but {images} has {now}, {unproven}. Put the others back, "
                "or train again without them."
            )
    return {name: f"{name} was trained on as {original}, and has been moved." for name, original in originals.items()}


def _same_files(test: HeldOut, trained: set[str], cases: Collection[str]) -> dict[str, str]:
    """For each test case whose files the run has on record as a training case's, the name of that one."""
    originals = {digest: name for name, digest in recorded_images(test.run).items() if name in trained}
    images = test.contents(cases).images or {}
    return {name: originals[digest] for name, digest in images.items() if digest in originals}


def _by_pixels(test: HeldOut, trained: set[str], cases: Collection[str]) -> Reasons:
    originals = {}
    for name, digest in _digests(test.run.data.raw.images("Tr")).items():
        if name in trained:
            originals[digest] = name
    seen = {}
    for name, digest in _digests(test.images).items():
        if name in cases and digest in originals:
            seen[name] = f"{name} has the pixels of the training case {originals[digest]}."
    return seen


def _by_group(test: HeldOut, trained: set[str], cases: Collection[str]) -> Reasons:
    if test.dataset != test.run.dataset:
        shared = test.find_training_subjects(cases)
        return {name: f"{name} has the subject id of the training case {shared[name]}." for name in shared}
    twins = _group_mates(test, trained, cases)
    return {name: f"{name} shares its name, patient or video with the training case {twins[name]}." for name in twins}


def _by_association(test: HeldOut, seen: Reasons, cases: Collection[str]) -> Reasons:
    twins = _group_mates(test, seen, cases)
    return {name: f"{name} shares its patient or video with {twins[name]}, which was trained on." for name in twins}


def _group_mates(test: HeldOut, known: Collection[str], cases: Collection[str]) -> dict[str, str]:
    """For each of the `cases` that is in a group with one of the `known` cases, that one."""
    groups = test.raw.groups()
    members = {groups.get(name, name): name for name in sorted(known)}
    mates = {}
    for name in cases:
        if groups.get(name, name) in members:
            mates[name] = members[groups.get(name, name)]
    return mates


@cache
def _digests(images: Path) -> dict[str, str]:
    """Of each case's first channel."""
    files = {name: channels[0] for name, channels in channels_in(images).items()}
    digests = for_each_case(lambda path: twin_digest(read_image(path)), [*files.values()], f"Checking {images.name}")
    return dict(zip(files, digests, strict=True))
