"""Which cases each fold trains and validates on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

from nnunet_ext._utils.storage import read_json, write_json
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import stem

FOLDS = 5
"""How many folds nnU-Net makes, and so do we."""

FoldName = int | str
"""A number, or `all`."""


class Split(TypedDict):
    """One fold's cases, as nnU-Net stores them."""

    train: list[str]
    val: list[str]


@dataclass(frozen=True)
class Splits:
    """The folds of a data set. It is empty if they aren't known."""

    folds: Sequence[Split] = ()

    @classmethod
    def read(cls, path: Path) -> "Splits":
        return cls(read_json(path)) if path.is_file() else cls()

    def write(self, path: Path) -> None:
        write_json(path, list(self.folds))

    def __len__(self) -> int:
        return len(self.folds)

    def training_cases(self, fold: FoldName) -> set[str]:
        """Empty for fold `all`, and for any other that isn't listed."""
        return self._cases(fold, "train")

    def validation_cases(self, fold: FoldName) -> set[str]:
        """Empty for fold `all`, and for any other that isn't listed."""
        return self._cases(fold, "val")

    def cases(self) -> set[str]:
        """Those that any fold lists."""
        return {stem(case) for split in self.folds for case in (*split["train"], *split["val"])}

    def _cases(self, fold: FoldName, side: Literal["train", "val"]) -> set[str]:
        if fold not in range(len(self)):
            return set()
        return {stem(case) for case in self.folds[int(fold)][side]}

    def require(self, fold: FoldName) -> None:
        """Refuse a fold that isn't listed, for which nnU-Net would draw a random one that ignores groups."""
        if fold != "all" and fold not in range(len(self)):
            choices = f"0 to {len(self) - 1}, or all" if self.folds else "all"
            raise InputError(f"There is no fold {fold}. Use {choices}.")

    def changes_since(self, before: "Splits") -> list[str]:
        """A line for each difference from earlier splits."""
        found = []
        if len(before) != len(self):
            found.append(f"the splits, from {len(before)} folds to {len(self)}")
        for fold in range(min(len(before), len(self))):
            moved = before.training_cases(fold) ^ self.training_cases(fold)
            moved |= before.validation_cases(fold) ^ self.validation_cases(fold)
            if moved:
                found.append(f"the splits: {len(moved)} cases moved in fold {fold}, such as {min(moved)}")
        return found


def parse_fold(text: FoldName) -> FoldName:
    if text != "all" and not str(text).isdecimal():
        raise InputError(f"A fold is a number from 0, or all. Got {text!r}.")
    return "all" if text == "all" else int(text)
