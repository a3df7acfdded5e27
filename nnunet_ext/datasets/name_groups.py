"""Groups from file names, for cases that have no `group` in a case table and no DICOM PatientID."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from os.path import commonpath

from nnunet_ext._utils.problems import some_of
from nnunet_ext.datasets import GroupBy
from nnunet_ext.datasets.description import Case, Dataset
from nnunet_ext.errors import option
from nnunet_ext.imaging.dicom import is_dicom
from nnunet_ext.workspace.subjects import normalize_subject_id, parse_subject_id

_WITHIN_SUBJECT_SUFFIX = re.compile(
    r"(?i)(?:(?:[ _-]|(?<=\d))(?:frame|slice|visit|session|timepoint|day|week|month|followup|baseline|phase|view|patch"
    r"|tile|crop|left|right)|[ _-](?:ses|tp|pre|post|ed|es|od|os))\d*(?:[ _.-].*)?$"
)
"""The part of a name that distinguishes several images of one subject."""
_PAIRED_FIELD = re.compile(r"(?i)(?<![^ _-])(?:left|right|pre|post|ed|es|od|os)[ _-]")
_NUMBERED_FIELD = re.compile(r"(?i)[^ _-]*\d[^ _-]*(?=[ _-])|(?<![^ _-])[a-z]*\d+(?=[a-z]?$)")
_DATE = r"(?:19|20)\d\d([_-]?)[01]\d\1[0-3]\d"
_NON_SUBJECT_FIELD = re.compile(
    r"(?i)(?<![a-z\d])(?:(?:site|cent(?:er|re)|hospital|scanner|vendor|set|dataset|batch|part|class|fold)[ _-]?\d+"
    rf"|(?<=brats\d\d_)(?:2013|tcia\d+)|{_DATE})(?=[ _-])"
)
"""A site, a batch, a collection of BraTS or a date."""
_DATE_BEFORE_ID = re.compile(rf"(?i)(?<![a-z\d]){_DATE}[ _-](?=[a-z]+\d)")
_JOINED_NUMBERS = re.compile(r"(?i)([a-z]*[ _-]?\d+)(?:\.\d+|\(\d+\)|[a-z]{1,5}\d+)")
"""Two numbers without a field separator between them: `P1.2`, `P1(2)` or `case1img2`."""
_WORDS_BEFORE_NUMBER = re.compile(r"(\D*[^\W\d_])[ _-]+\(?\d.*")
_MIN_SUBJECT_COUNT = 5
"""Fewer repeated words or directories are classes or sources, such as `benign` and `malignant`."""


def assign_name_groups(dataset: Dataset, group_by: GroupBy) -> Dataset:
    """Group the cases whose names repeat a subject, or add a problem if the names are ambiguous.

    Args:
        dataset: Its ungrouped cases have their file's name as `group`. The frames of a 4D file share that name.
        group_by: See `convert_folder`.
    """
    cases = [case for case in dataset.cases if not _has_known_subject(case)]
    if group_by == "case" or not cases:
        return dataset
    subjects = _find_keyword_subjects(cases)
    stems = _strip_suffixes({case.group for case in cases} - subjects.keys())
    prefixes = _find_repeated_prefixes(set(stems.values()))
    if not prefixes and not subjects and (prefixes := _find_subject_directories(cases, stems)):
        stems = {name: name for name in stems}
    if prefixes and group_by == "auto":
        return replace(dataset, problems=[*dataset.problems, _describe_ambiguity(prefixes)])
    groups = _select_repeated(subjects | {name: prefixes.get(stem, stem) for name, stem in stems.items()})
    if not groups:
        if any(case.fold is not None for case in cases):
            return dataset
        note = (
            "Each image is its own group. If some share a patient or video, the folds leak: give "
            f"{_describe_table_option()}."
        )
        return replace(dataset, notes=[*dataset.notes, note])

    grouped_cases = [replace(case, group=groups.get(case.group, case.group)) for case in dataset.cases]
    dataset = replace(dataset, cases=grouped_cases)
    summary = f"The file names repeat a subject, so they define the groups: {_describe_first_group(groups)}."
    hint = f"To override that, give {_describe_table_option()}, or use {_describe_option('case')}."
    training_groups = {case.group for case in dataset.cases if case.role == "train"}
    required_count = dataset.folds - any(case.role == "validation" for case in dataset.cases)
    if 0 < len(training_groups) < required_count and all(case.fold is None for case in dataset.cases):
        problem = f"{summary} The folds need {required_count} groups to train on, got {len(training_groups)}. {hint}"
        return replace(dataset, problems=[*dataset.problems, problem])
    return replace(dataset, notes=[*dataset.notes, f"{summary} {hint}"])


def _has_known_subject(case: Case) -> bool:
    return bool(case.subject_id or case.private_subject_ids) or case.image.is_dir() or is_dicom(case.image)


def _find_keyword_subjects(cases: Sequence[Case]) -> dict[str, str]:
    """Return the subject of each name that has one such as `patient007`, or whose image is in such a directory."""
    subjects = {}
    root = commonpath([case.image.parent for case in cases])
    for case in cases:
        if subject := parse_subject_id(case.group) or parse_subject_id(case.image.parent.relative_to(root).as_posix()):
            subjects[case.group] = subject
    return subjects


def _find_subject_directories(cases: Sequence[Case], stems: Mapping[str, str]) -> dict[str, str]:
    """Map names to their directories, at the first depth where enough hold several `stems` each to be subjects."""
    root = commonpath([case.image.parent for case in cases])
    parts_by_name = {case.group: case.image.parent.relative_to(root).parts for case in cases}
    for depth in range(1, 1 + max(map(len, parts_by_name.values()))):
        directories = {name: "/".join(parts[:depth]) for name, parts in parts_by_name.items() if len(parts) >= depth}
        if _has_subject_count({stems[name]: directory for name, directory in directories.items()}):
            return directories
    return {}


def _has_subject_count(prefixes: Mapping[str, str]) -> bool:
    """Whether at least `_MIN_SUBJECT_COUNT` of the values of `prefixes` repeat."""
    return sum(count > 1 for count in Counter(prefixes.values()).values()) >= _MIN_SUBJECT_COUNT


def _strip_suffixes(names: Collection[str]) -> dict[str, str]:
    """Map each name to its part before a suffix such as `_slice03`, unless that part is the same in all names."""
    stems = {name: _WITHIN_SUBJECT_SUFFIX.sub("", name) or name for name in names}
    return stems if len(set(stems.values())) > 1 else {name: name for name in names}


def _find_repeated_prefixes(names: Collection[str]) -> dict[str, str]:
    """Map names to the prefixes that may be their subjects, by the first rule under which a prefix repeats."""
    if prefixes := _select_repeated(_find_prefixes(names)):
        return prefixes
    prefixes = _match_prefixes(_JOINED_NUMBERS, names)
    if len(prefixes) == len(names) and len(set(prefixes.values())) > 1:  # some of many hashes match by chance
        return _select_repeated(prefixes)
    prefixes = _select_repeated(_match_prefixes(_WORDS_BEFORE_NUMBER, names))
    return prefixes if _has_subject_count(prefixes) else {}


def _match_prefixes(pattern: re.Pattern[str], names: Collection[str]) -> dict[str, str]:
    return {name: match[1] for name in names if (match := pattern.fullmatch(name))}


def _find_prefixes(names: Collection[str]) -> dict[str, str]:
    """Return each name up to its first number that isn't common to all names, a site or a date."""
    columns = zip(*(re.split(r"[ _-]", name) for name in names), strict=False)
    common_length = sum(len(fields[0]) + 1 for fields in takewhile(lambda fields: len(set(fields)) == 1, columns))
    prefixes = {}
    for name in names:
        masked = _NON_SUBJECT_FIELD.sub(lambda match: "_" * len(match[0]), name)
        if match := _NUMBERED_FIELD.search(masked, common_length):
            prefixes[name] = _PAIRED_FIELD.sub("", _DATE_BEFORE_ID.sub("", name[: match.end()]))
    return prefixes


def _select_repeated(subjects: Mapping[str, str]) -> dict[str, str]:
    """Return `subjects` with one spelling for each subject if any subject has several names, and otherwise nothing."""
    spellings: dict[str, str] = {}
    groups = {}
    for name, subject in sorted(subjects.items()):
        groups[name] = spellings.setdefault(normalize_subject_id(subject), subject)
    return groups if len(spellings) < len(groups) else {}


def _describe_first_group(groups: Mapping[str, str]) -> str:
    members = defaultdict(list)
    for name, group in groups.items():
        members[group].append(name)
    group = next(group for group, names in members.items() if len(names) > 1)
    return f"{group!r} has {some_of(members[group])}"


def _describe_ambiguity(prefixes: Mapping[str, str]) -> str:
    return (
        "The file names repeat a prefix or a directory, which may be a patient or video: "
        f"{_describe_first_group(prefixes)}. Use "
        f"{_describe_option('prefix')} if it is one, {_describe_option('case')} if all images are independent, or "
        f"give {_describe_table_option()}."
    )


def _describe_option(value: GroupBy) -> str:
    return option(f"--group-by {value}", f'group_by="{value}"')


def _describe_table_option() -> str:
    return f"{option('--cases', 'cases=')} a table with the column `group`"
