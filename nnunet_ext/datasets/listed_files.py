"""Cases whose files the table of `--cases` names, under any names and in any folders."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PureWindowsPath

from nnunet_ext.datasets.case_table import apply_rows, validate_table
from nnunet_ext.datasets.description import Case
from nnunet_ext.datasets.split_names import parse_role
from nnunet_ext.datasets.table_columns import Table
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import READABLE, has_ending, stem


class _Locator:
    """Finds the file or folder that a cell names, as typed on any system, with or without its ending."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._entries = cache(self._list)

    def locate(self, cell: str) -> Path:
        typed = cell.replace("\\", "/")
        for folder in self._folders:
            path = Path(os.path.normpath(folder / typed))
            if path.exists():
                return path
            alike = self._entries(path.parent)[unicodedata.normalize("NFC", path.name).casefold()]
            if len(alike) > 1:
                raise InputError(f"{cell!r} may be {' or '.join(path.name for path in alike)}. Give its ending.")
            if alike:
                return alike[0]
        raise InputError(
            f"{cell!r} doesn't exist. Paths are absolute, or start in {' or '.join(map(str, self._folders))}."
        )

    @staticmethod
    def _list(folder: Path) -> dict[str, list[Path]]:
        """A folder's images by their names in lower case, with and without their endings."""
        entries = defaultdict(list)
        for path in sorted(folder.glob("*")):
            if has_ending(path, READABLE):
                entries[unicodedata.normalize("NFC", path.name).casefold()].append(path)
                entries[stem(path.name).casefold()].append(path)
        return entries


def listed_cases(table: Table, images: Path, masks: Path) -> tuple[list[Case], list[str]]:
    """The cases of a table with columns of paths, and the problems.

    Args:
        table: It has `images` and `masks`.
        images: Where the paths of images start, unless they start beside the table.
        masks: The same for masks.
    """
    beside = table.path.absolute().parent
    in_images, in_masks = _Locator([images, beside]), _Locator([masks, beside])
    files, problems = {}, []
    for line, row in table.sheet.rows.items():
        try:
            files[line] = _files_of_row(table, row, in_images, in_masks)
        except InputError as error:
            problems.append(f"{table.path}, line {line}: {error}")
    image_paths = [channels[0] for channels, _ in files.values()]
    validate_table(table, image_paths)
    _validate_split_directories(table)

    if "case" in table.columns:
        _validate_case_header(table)
        names = [re.sub(r"[/\\]", "_", stem(table.sheet.rows[line][table.columns["case"]])) for line in files]
    else:
        names = _distinct_names(image_paths)
    by_line = {}
    for name, (line, (channels, own_masks)) in zip(names, files.items(), strict=True):
        if not name or name.startswith("."):
            problems.append(f"{table.path}, line {line}: a case needs a name that doesn't start with a dot.")
        by_line[line] = Case(
            name,
            channels[0],
            next(iter(own_masks.values()), channels[0]),
            group=name,
            further_channels=tuple(channels[1:]),
            structure_files=None if "" in table.masks else own_masks,
        )
    cases, more = apply_rows(table, by_line)
    return list(cases.values()), problems + more


def _validate_case_header(table: Table) -> None:
    """Reject people's names in a column `Name`: they would become the cases' file names."""
    header = table.sheet.header[table.columns["case"]]
    if header.casefold() == "name" and table.has_person_names("case"):
        raise InputError(
            f"{table.path}: the column {header!r} seems to contain people's names, which would become case names. "
            "Rename it to `patient name` to group by it without storing it, or to `case` to name the cases after it."
        )


def _validate_split_directories(table: Table) -> None:
    """Reject a table that assigns no splits although its images are in both a training and a test directory."""
    if table.columns.keys() - {"case", "group"}:
        return
    cells = table.sheet.cells(min(table.images.values()))
    paths = [set(PureWindowsPath(cell).parent.parts) for cell in cells]
    varying_directories = set().union(*paths) - set.intersection(*paths) if paths else set()
    directory_by_role = {parse_role(name.removeprefix("images")): name for name in sorted(varying_directories)}
    if "train" in directory_by_role and "test" in directory_by_role:
        raise InputError(
            f"{table.path}: has images in both {directory_by_role['train']!r} and {directory_by_role['test']!r}, but "
            "no `split` column. Add one, with `test` for the test cases, or with `train` in every row."
        )


def _files_of_row(
    table: Table, row: Sequence[str], in_images: _Locator, in_masks: _Locator
) -> tuple[list[Path], dict[str, Path]]:
    """The image of each channel, and the mask of each structure. Only a structure's cell may be empty."""
    for name, position in [*table.images.items(), *table.masks.items()]:
        if not row[position] and (not name or position in table.images.values()):
            raise InputError(f"the column {table.sheet.header[position]!r} is empty. Fill it, or remove the row.")
    channels = [in_images.locate(row[position]) for position in table.images.values()]
    masks = {name: in_masks.locate(row[position]) for name, position in table.masks.items() if row[position]}
    if any(mask in channels for mask in masks.values()):
        raise InputError("names one file as both the image and the mask.")
    return channels, masks


def _distinct_names(images: Sequence[Path]) -> list[str]:
    """The images' own names or, if some are equal, those parts of their paths that differ."""
    names = [stem(image.name) for image in images]
    if len({name.casefold() for name in names}) == len(set(images)):
        return names
    paths = [[*image.parts[:-1], name] for image, name in zip(images, names, strict=True)]
    shared = set.intersection(*map(set, paths))
    return ["_".join(part for part in parts if part not in shared) for parts in paths]
