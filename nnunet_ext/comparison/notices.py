"""Cautions as the reader gets them: each once, however many methods and sets of cases it is about."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from nnunet_ext.comparison.case_sets import CaseSet, Kind, MethodCaution
from nnunet_ext.comparison.methods import Method

_BEARING_ON_VERDICTS = (Kind.UNFINISHED, Kind.LEAK, Kind.RESCORED, Kind.UNCHECKED)
"""The other kinds are about results that are left out."""


class Notice(NamedTuple):
    text: str
    methods: Collection[tuple[str, Method]] = ()
    """Whose scores it puts in doubt, each with the title of its set of cases."""


def merged_cautions(case_sets: Sequence[CaseSet]) -> list[Notice]:
    """Those that differ only in a method's name become one."""
    names: dict[tuple[str, str], list[str]] = defaultdict(list)
    doubted: dict[tuple[str, str], set[tuple[str, Method]]] = defaultdict(set)
    for case_set in case_sets:
        for caution in case_set.cautions:
            before, name, after = _around_the_name(caution)
            names[before, after].append(name)
            if caution.kind in _BEARING_ON_VERDICTS:
                doubted[before, after].add((case_set.title, caution.method))
    notices = []
    for (before, after), own in names.items():
        each_of = "" if len(set(own)) == 1 else "each of " if before else "Each of "
        notices.append(Notice(f"{before}{each_of}{listed(own)}{after}", doubted[before, after]))
    return notices


def _around_the_name(caution: MethodCaution) -> tuple[str, str, str]:
    method = caution.method
    for name in (*map(method.name_of, method.runs), method.name):
        if name in caution.text:
            return caution.text.partition(name)
    return caution.text, "", ""


def listed(names: Iterable[str]) -> str:
    """As in a sentence, each once."""
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last
