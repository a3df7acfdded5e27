"""A data set's classes: as the user names them, and as they turn a mask's codes into label values."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from PIL import ImageColor
from scipy import ndimage

from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.masks import COLOUR, COLOUR_TOLERANCE, code_text, colour_code, distances, runs

BACKGROUND, IGNORE = "background", "ignore"
TRUE = (1, 255, 65535)
"""What programs write for the foreground of a binary mask."""

GivenLabels = Mapping[str, int | str | Iterable[int | str]]
"""Classes as users name them: each with a number, a range such as "128-255", a colour, or several of those."""


@dataclass(frozen=True)
class Classes:
    names: list[str]
    """By label value, starting with the background."""
    values: dict[int, int]
    """The label value of each code."""

    def sources(self, value: int) -> list[int]:
        return sorted(code for code, own in self.values.items() if own == value)

    def words(self, value: int) -> list[str]:
        """A class's codes as `--labels` takes them, with three or more numbers in a row as a range."""
        words = []
        for _, row in groupby(enumerate(self.sources(value)), key=lambda item: item[1] - item[0]):
            codes = [code for _, code in row]
            if len(codes) > 2 and codes[0] >= 0 and codes[-1] < COLOUR:
                words.append(f"{codes[0]}-{codes[-1]}")
            else:
                words += map(code_text, codes)
        return words

    def is_binary_variant(self, codes: np.ndarray) -> bool:
        """Whether a mask with these sorted codes is a 0/1 or 0/65535 one in a data set of 0/255 masks."""
        binary = len(self.names) == 2 and self.values.get(255) == 1 and self.values.get(0) == 0
        return binary and len(codes) == 2 and codes[0] == 0 and codes[1] in TRUE

    def nearest(self, distinct: np.ndarray) -> np.ndarray:
        """The label value, uint8, of each of a mask's sorted codes. A soft edge goes to the nearest class."""
        if self.is_binary_variant(distinct):
            return np.array([0, 1], dtype=np.uint8)
        known = [code for code in self.values if code < COLOUR or distinct[-1] >= COLOUR]  # grey blends only greys
        nearest = distinct.astype(np.int64)
        if (soft := ~np.isin(nearest, known)).any():
            nearest[soft] = np.take(known, distances(nearest[soft], known).argmin(-1))
        return np.array([self.values[code] for code in nearest.tolist()], dtype=np.uint8)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """A mask's label values, uint8."""
        found, lengths = runs(codes)
        distinct, which = np.unique(found, return_inverse=True)
        labels = np.repeat(self.nearest(distinct)[which], lengths).reshape(codes.shape)
        if len(self.names) > 2 and not self.values.keys() >= set(distinct.tolist()):
            self._remove_false_rims(labels, codes)
        return labels

    def _remove_false_rims(self, labels: np.ndarray, codes: np.ndarray) -> None:
        """A blend of two classes can look like a third. Give such one-pixel rims to the nearer of their neighbours."""
        present = np.unique(runs(labels)[0]).tolist()
        real = np.stack([ndimage.binary_opening(labels == value, np.ones((2, 2))) for value in present])
        for value, own in zip(present, real, strict=True):
            thin = (labels == value) & ~own
            if 2 * np.isin(codes[thin], self.sources(value)).sum() > thin.sum():  # drawn in the class's own colour
                own |= thin
        rows, columns = np.nonzero(~real.any(0))
        nearby = np.stack([ndimage.maximum_filter(own, 5)[rows, columns] for own in real], -1)
        distance = np.stack([distances(codes[rows, columns], self.sources(value)).min(-1) for value in present], -1)
        between = nearby.sum(-1) >= 2
        chosen = np.array(present)[np.where(nearby, distance, np.inf).argmin(-1)]
        labels[rows[between], columns[between]] = chosen[between]


def split_assignments(assignments: Iterable[str]) -> dict[str, list[str]]:
    """Sort `NAME=VALUE` words by their names. A repeated name has several values."""
    labels: dict[str, list[str]] = {}
    for assignment in assignments:
        name, separator, value = (part.strip() for part in assignment.rpartition("="))
        if not separator:  # a class that is called like its structure
            name = value
        if not name or not value:
            raise InputError(f"Expected NAME=VALUE in --labels, such as liver=1 or vein=#0000ff, got {assignment!r}.")
        labels.setdefault(name, []).append(value)
    return labels


def class_words(given: GivenLabels) -> dict[str, list[str]]:
    """Each class's values as text, before it is known whether they are codes or the names of structures."""
    words: dict[str, list[str]] = {}
    for name, values in given.items():
        name = name.lower() if name.lower() in (BACKGROUND, IGNORE) else name
        for value in values if isinstance(values, Iterable) and not isinstance(values, str) else [values]:
            words.setdefault(name, []).append(str(value))
    return words


def class_codes(given: GivenLabels) -> dict[str, list[int]]:
    """Each class's codes in the masks, in the order of the label values that the classes will get."""
    labels: dict[str, list[int]] = {}
    for name, words in class_words(given).items():
        labels[name] = [code for word in words for code in parse_codes(word)]
    _check_codes(labels)
    lowest = min(labels.values(), key=min)
    if BACKGROUND not in labels and len(lowest) > COLOUR_TOLERANCE:
        # A wide range is a threshold: with lesion=128-255, the values 0 to 127 are the background.
        labels[BACKGROUND] = list(range(min(lowest)))
    # Numbered classes keep their order, and so their values if those are 1, 2, 3. Colours keep the order given.
    return dict(sorted(labels.items(), key=lambda item: min([*item[1], COLOUR])))


def labels_option(**example: int | str) -> str:
    """How a message names the option that gives the classes, maybe with an example."""
    words = [f"{name}={value}" for name, value in example.items()]
    return option(" ".join(["--labels", *words]), f"labels={example or ''}")


def _check_codes(labels: Mapping[str, Sequence[int]]) -> None:
    claims = Counter(code for codes in labels.values() for code in set(codes))
    for code, count in claims.items():
        if count > 1:
            raise InputError(f"{labels_option()} gives {code_text(code)} to two classes.")
    if not labels.keys() - {BACKGROUND, IGNORE}:
        raise InputError(f"A class is needed besides the background, as in {labels_option(lesion=255)}.")
    if BACKGROUND not in labels and 0 in claims:
        raise InputError(f"0 is given to a class, so the background needs a value: {labels_option(background=255)}.")


def parse_codes(text: str) -> list[int]:
    """The codes of a number, a range or a colour."""
    match = re.fullmatch(r"(-?\d{1,8}(?![\d-])|-?\d{1,5})(?:-(\d{1,5}))?", text)
    if match and (codes := list(range(int(match[1]), int(match[2] or match[1]) + 1))):
        return codes
    try:
        colour = ImageColor.getrgb(f"rgb({text})" if "," in text and "(" not in text else text)[:3]
        if max(colour) <= 255:
            return [colour_code(*colour)]
    except ValueError:
        pass
    raise InputError(
        f"Bad value {text!r} in {labels_option()}. Use a number, a range (128-255) or a colour (#ff0000, 255,0,0)."
    )
