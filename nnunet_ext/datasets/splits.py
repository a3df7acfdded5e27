"""Folds and held-out sets that never divide a group. They are seeded, and the same on every machine."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnunet_ext.datasets.description import Case, Role
from nnunet_ext.errors import InputError
from nnunet_ext.workspace.splits import FOLDS, Split

_SEED = 12345


def make_folds(cases: Sequence[Case], count: int = FOLDS) -> list[Split]:
    """nnU-Net's folds of the cases that aren't for testing, in which each is validated once.

    They are the cases' own folds, if they have any. Otherwise validation cases are fold 0, and the rest are divided.
    """
    given = sorted({case.fold for case in cases if case.fold is not None})
    if given:
        return _as_splits(cases, [[case.name for case in cases if case.fold == number] for number in given])
    validation = [case.name for case in cases if case.role == "validation"]
    groups = _groups([case for case in cases if case.role == "train"])
    count -= bool(validation)
    if len(groups) < count:
        raise InputError(
            f"The folds need {count} or more patients, videos or cases to train on, got {len(groups)}. "
            "Identical images count as one."
        )
    # Largest first, each to the fold that has least of its stratum. Unlike scikit-learn's StratifiedGroupKFold, this
    # gives the same folds whatever library versions are installed.
    generator = random.Random(_SEED)
    held_out: list[list[str]] = [[] for _ in range(count)]
    of_stratum: dict[tuple[int, str], int] = defaultdict(int)
    for group in sorted(groups, key=lambda group: (group[0].stratum, -len(group), generator.random())):
        stratum = group[0].stratum
        fold = min(range(count), key=lambda fold: (of_stratum[fold, stratum], len(held_out[fold])))
        held_out[fold] += [case.name for case in group]
        of_stratum[fold, stratum] += len(group)
    return _as_splits(cases, [validation, *held_out] if validation else held_out)


def _as_splits(cases: Sequence[Case], validated: Sequence[Sequence[str]]) -> list[Split]:
    names = {case.name for case in cases if case.role != "test"}
    return [{"train": sorted(names.difference(fold)), "val": sorted(fold)} for fold in validated]


def hold_out(cases: Sequence[Case], share: float, role: Role) -> list[Case]:
    """Give `role` to whole groups that make up, as nearly as they can, `share` of each stratum."""
    generator = random.Random(_SEED)
    chosen: set[str] = set()
    for stratum in sorted({case.stratum for case in cases}):
        groups = _groups([case for case in cases if case.stratum == stratum])
        wanted = max(1, round(share * sum(map(len, groups))))
        reachable: dict[int, tuple[str, ...]] = {0: ()}  # a number of cases, and the first groups that add up to it
        for group in sorted(groups, key=lambda _: generator.random()):
            for size, members in list(reachable.items()):
                reachable.setdefault(size + len(group), (*members, group[0].group))
        chosen.update(reachable[min(reachable.keys() - {0}, key=lambda size: (abs(size - wanted), size))])
    return [replace(case, role=role) if case.group in chosen else case for case in cases]


def divided_groups(cases: Sequence[Case]) -> list[str]:
    """A problem for each group whose cases have different roles or folds."""
    return [
        f"{group[0].image}: {group[0].group!r} has both {' and '.join(sides)} cases, which would leak."
        for group in _groups(cases)
        if len(sides := sorted(set(map(_side, group)))) > 1
    ]


def divided_twins(cases: Sequence[Case], digests: Mapping[str, str]) -> list[tuple[Case, Case]]:
    """Pairs of identical images that have different roles or folds. `digests` are by the cases' names."""
    firsts: dict[str, Case] = {}
    pairs = []
    for case in cases:
        twin = firsts.setdefault(digests[case.name], case)
        if _side(twin) != _side(case):
            pairs.append((twin, case))
    return pairs


def _side(case: Case) -> str:
    return case.role if case.fold is None else f"fold {case.fold}"


def join_twins(cases: Sequence[Case], digests: Sequence[str]) -> tuple[list[Case], list[str]]:
    """Merge the groups of identical images, which would leak across folds. Returns the cases, and notes."""
    merged: dict[str, str] = {}

    def root(group: str) -> str:
        while group in merged:
            group = merged[group]
        return group

    firsts: dict[tuple[str, str], Case] = {}
    joined = []
    for case, digest in zip(cases, digests, strict=True):
        twin = firsts.setdefault((digest, _side(case)), case)
        if root(twin.group) != root(case.group):
            merged[root(case.group)] = root(twin.group)
            joined.append(f"{twin.name} and {case.name}")
    result = [replace(case, group=root(case.group)) for case in cases]
    if not joined:
        return result, []
    return result, [f"{len(joined)} pairs of identical images now share a group, such as {joined[0]}."]


def _groups(cases: Sequence[Case]) -> list[list[Case]]:
    groups = defaultdict(list)
    for case in sorted(cases, key=lambda case: case.name):
        groups[case.group].append(case)
    return list(groups.values())
