"""Named structures, which may overlap, and how they become one label map.

An RTSTRUCT, a DICOM SEG, a Slicer segmentation and a folder with a file per organ all hold such structures. The user's
`--labels` says which of them make up each class. Where classes overlap, the smaller one wins, so a tumour survives
inside its organ in whatever order the two are named.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.classes import labels_option

MAY_BE_ABSENT = "none"
"""Written in place of a structure's name, as in `node=GTVn node=none`, it lets a case lack the class."""
MAX_CLASSES = 255

Selection = Mapping[str, Sequence[str]]
"""Each class's name, and the names of the structures that are merged into it. In those, `*` stands for any text."""


@dataclass(frozen=True)
class Structure:
    name: str
    draw: Callable[[], np.ndarray]
    """Returns where the structure lies, as booleans on the image's grid. It is called only if the structure is chosen,
    so a file with a hundred structures costs no more than the few that are used."""
    number: int | None = None
    """The label value that the file gives the structure, if its format has such values."""
    may_be_placeholder: bool = False
    """The file lists the structure whether or not it was annotated. If it is empty, it counts as absent."""


@dataclass(frozen=True)
class ClassParts:
    """The structures that make up one class in one case."""

    patterns: frozenset[str]
    """The patterns that match a structure."""
    names: frozenset[str]
    """The normalized names of those structures, without digits, which number a varying count of lesions."""
    other_names: frozenset[str]
    """The normalized names of the case's remaining structures."""

    @classmethod
    def from_structures(cls, patterns: Sequence[str], structures: Sequence[Structure]) -> "ClassParts":
        matches = {pattern: matching(pattern, structures) for pattern in patterns}
        names = {plain_name(structure.name) for members in matches.values() for structure in members}
        return cls(
            frozenset(pattern for pattern, members in matches.items() if members),
            frozenset(re.sub(r"\d", "", name) for name in names),
            frozenset(plain_name(structure.name) for structure in structures) - names,
        )

    def find_missing(self, other_case: "ClassParts") -> frozenset[str]:
        """Return the parts that `other_case` has in addition to all of these.

        Patterns that no case has together are synonyms. A wildcard may match fewer structures in one case, unless that
        case has an unknown structure, which may be the missing part under another name.
        """
        if self.patterns < other_case.patterns:
            return other_case.patterns - self.patterns
        if self.patterns == other_case.patterns and self.names < other_case.names:
            return other_case.names - self.names if self.other_names - other_case.other_names else frozenset()
        return frozenset()


def find_class_parts(selection: Selection, cases: Sequence[Sequence[Structure]]) -> dict[str, list[ClassParts]]:
    """Return each class's distinct combinations of structures in `cases`. No structure is rasterized."""
    class_parts = {}
    for name, patterns in selection.items():
        combinations: dict[tuple[frozenset[str], frozenset[str]], ClassParts] = {}
        for structures in cases:
            parts = ClassParts.from_structures(patterns, structures)
            previous = combinations.get((parts.patterns, parts.names), parts)
            combinations[parts.patterns, parts.names] = replace(
                parts, other_names=parts.other_names | previous.other_names
            )
        class_parts[name] = list(combinations.values())
    return class_parts


def select_all(names: Iterable[str]) -> dict[str, list[str]]:
    """A class for each structure, in the order of first appearance. Spellings of one name are one class."""
    first_spellings: dict[str, str] = {}
    for name in names:
        first_spellings.setdefault(plain_name(name), name)
    return {name: [name] for name in first_spellings.values()}


def check_selection(selection: Selection, structures: Sequence[Structure]) -> None:
    """Refuse a name that fits nothing in a whole data set. A misspelt half of a merged class would be lost otherwise.

    Args:
        selection: The classes.
        structures: Those of all cases together. None of them is drawn.
    """
    for patterns in selection.values():
        for pattern in patterns:
            if pattern != MAY_BE_ABSENT and not matching(pattern, structures):
                raise InputError(f"No mask has the structure {pattern!r}. They have {list_names(structures)}.")


def label_map(
    structures: Sequence[Structure],
    selection: Selection,
    shape: tuple[int, ...],
    class_parts: Mapping[str, Sequence[ClassParts]] | None = None,
) -> np.ndarray:
    """Merge one case's structures into classes, and the classes into one array.

    Args:
        structures: The case's structures. Those that `selection` doesn't name are left out.
        selection: The classes. The first gets the value 1, the second 2, and so on.
        shape: The shape of the image, and of what the structures draw.
        class_parts: The result of `find_class_parts` for the dataset.

    Returns:
        The label values, uint8. A voxel of several classes goes to the one that has the fewest voxels in this case.

    Raises:
        InputError: If a class or a part of it is absent, since an organ that wasn't annotated isn't background, or if
            smaller classes cover all of it. The message doesn't name the file.
    """
    if len(selection) > MAX_CLASSES:
        raise InputError(
            f"has {len(selection)} structures, past the limit of {MAX_CLASSES}. Choose with {labels_option()}."
        )
    labels = np.zeros(shape, dtype=np.uint8)
    sizes = np.zeros(len(selection) + 1, dtype=np.int64)
    for value, (name, patterns) in enumerate(selection.items(), 1):
        inside = _merge_structures(name, patterns, structures, (class_parts or {}).get(name, ()))
        if inside is None:
            continue
        sizes[value] = np.count_nonzero(inside)
        # What a voxel of this class becomes, by the value that it has so far.
        winners = np.where(sizes > sizes[value], value, np.arange(len(sizes))).astype(np.uint8)
        winners[0] = value
        labels[inside] = winners[labels[inside]]

    remaining = labels[labels != 0]
    for value, name in enumerate(selection, 1):
        if sizes[value] and not (remaining == value).any():
            raise InputError(
                f"other classes cover all of {name!r}, and a voxel can have only one. "
                f"Choose fewer with {labels_option()}."
            )
    return labels


def matching(pattern: str, structures: Sequence[Structure]) -> list[Structure]:
    """The structures that a word of `--labels` means: those spelt exactly so, or else alike, or else of that number."""
    exact = [structure for structure in structures if structure.name == pattern]
    if exact:
        return exact
    expression = re.compile(".*".join(re.escape(part) for part in plain_name(pattern).split("*")))
    alike = [structure for structure in structures if expression.fullmatch(plain_name(structure.name))]
    if alike or not pattern.isdecimal():
        return alike
    return [structure for structure in structures if structure.number == int(pattern)]


def plain_name(name: str) -> str:
    """A name without what people vary: letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name)).casefold()


def list_names(structures: Iterable[Structure]) -> str:
    """The structures' names for a message, each once."""
    return ", ".join(dict.fromkeys(structure.name for structure in structures)) or "no structures"


def _merge_structures(
    class_name: str, patterns: Sequence[str], structures: Sequence[Structure], other_cases: Sequence[ClassParts]
) -> np.ndarray | None:
    """Return the union of the class's structures, or None if it has none and `patterns` allows that."""
    union: np.ndarray | None = None
    placeholders = []
    for structure in dict.fromkeys(member for pattern in patterns for member in matching(pattern, structures)):
        mask = structure.draw()
        if structure.may_be_placeholder and not mask.any():
            placeholders.append(structure)
        else:
            union = mask if union is None else union | mask
    if MAY_BE_ABSENT in patterns:
        return union

    annotated = [structure for structure in structures if structure not in placeholders]
    parts = ClassParts.from_structures(patterns, annotated)
    missing = sorted({part for other_case in other_cases for part in parts.find_missing(other_case)})
    if union is not None and not missing:
        return union
    if placeholders:
        cause = f"lists {list_names(placeholders)!r} without contours or voxels"
    elif union is None:
        cause = f"has no structure {' or '.join(map(repr, patterns))}, only {list_names(structures)!r}"
    else:
        cause = (
            f"has no structure {' or '.join(map(repr, missing))}, which is part of {class_name!r} in other cases, "
            f"only {list_names(structures)!r}"
        )
    raise InputError(
        f"{cause}. In {labels_option()}, give {class_name!r} its other name too, or the word {MAY_BE_ABSENT} "
        "if a case may lack it."
    )
