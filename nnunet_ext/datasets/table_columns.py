"""What the columns of `--cases` mean, and the refusal of any that we would pass over although it prevents a leak."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PureWindowsPath

from nnunet_ext.datasets.split_names import has_split_values, is_split_header
from nnunet_ext.datasets.spreadsheets import Sheet, read_sheet
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import READABLE, stem
from nnunet_ext.workspace.subjects import normalize_subject_id

YES = ("1", "yes", "y", "true", "x")
NO = ("", "0", "no", "n", "false")

# Headers in order of preference. Letter case, punctuation and a trailing "id", "name" or "no" don't matter.
_HEADERS = {
    "case": ("case", "file", "image", "name", "id"),
    "group": ("group", "patient", "subject", "video"),
    "split": ("split", "set", "subset", "partition", "traintest"),
    "test": ("test", "istest", "testset", "holdout", "isholdout", "heldout", "isheldout"),
    "train": ("train", "istrain", "training", "istraining"),
    "validation": ("validation", "isvalidation"),
    "fold": ("fold", "kfold", "cvfold"),
}
_HEADER_TAIL = re.compile(r"(?<=.)(id|name|number|num|no|nr|code|path)$")
_PATH_HEADER = re.compile(
    r"(?:(?P<image>image|img|file|scan)|mask|label|segmentation|seg|gt)s?"
    r"(?:[\W_]*(?:path|file|folder|name))*(?:(?:[\W_]+|(?=\d))(?P<name>.+))?",
    re.IGNORECASE,
)
_LOOKS_LIKE_A_PATH = re.compile(rf"{READABLE}$|[^\W\d_].*[/\\]|[/\\].*[^\W\d_]{{2}}", re.IGNORECASE)
_FULL_NAME_PREFIX = re.compile(r"[^\W\d_]{2,}[ ,^]+[^\W\d_]{2,}[\W_]+(?:\d\d?[./-]){0,2}(?:19|20)\d\d")
"""Two words and a date of birth."""
_COMMENT = "#"
_TO_PASS_OVER = f"put {_COMMENT} before its name to pass it over"


@dataclass(frozen=True)
class Table:
    sheet: Sheet
    columns: dict[str, int]
    """The position of each of `case`, `group`, `split`, `test`, `train`, `validation` and `fold` that the table has."""
    images: dict[str, int]
    """The columns of image paths, by their channel's name, which is empty for plain `image`. Only beside `masks`."""
    masks: dict[str, int]
    """The columns of mask paths, by their structure's name, which is empty for plain `mask`."""

    @property
    def path(self) -> Path:
        return self.sheet.path

    def has_person_names(self, column: str) -> bool:
        """Whether the header or the values of `column`, such as `group`, indicate people's names."""
        header = _normalize_header(self.sheet.header[self.columns[column]])
        cells = self.sheet.cells(self.columns[column])
        if header.startswith("video"):
            return False
        if column == "group" and header.endswith("name"):
            return True
        # An id has a digit. Under other headers, one word may be a label, such as a site.
        min_word_count = 1 if _HEADER_TAIL.sub("", header) in ("patient", "subject") else 2
        if column == "group" and any(map(_FULL_NAME_PREFIX.match, cells)):
            return True
        return any(
            not re.search(r"\d", cell) and len(re.findall(r"[^\W_]{2,}|[^\W_]\.", cell)) >= min_word_count
            for cell in cells
        )

    def known_cells(self, row: Sequence[str]) -> dict[str, str]:
        return {column: row[position] for column, position in self.columns.items()}

    def other_columns(self) -> dict[int, str]:
        """The headers that mean nothing to us, by position."""
        used = {*self.columns.values(), *self.images.values(), *self.masks.values()}
        return {
            position: name
            for position, name in enumerate(self.sheet.header)
            if position not in used and not name.startswith(_COMMENT) and (name or self.sheet.cells(position))
        }

    def kept_columns(self) -> dict[int, str]:
        """Those of the others that go into the data set. One that may hold people's names doesn't."""
        return {place: name for place, name in self.other_columns().items() if name and "name" not in name.casefold()}


def read_table(path: Path, *, is_dicom: bool = False) -> Table:
    """Read a CSV file or a workbook, and find its columns.

    Args:
        path: The table's file.
        is_dicom: A row names a PatientID, in the column `case` or else in a column such as `patient`.
    """
    sheet = read_sheet(path, _is_dicom_header if is_dicom else _is_header)
    if sheet is None:
        raise InputError(
            f"{path}: expected a table with the column `case` and one of `group`, `split` and `fold`, or with the "
            "columns `image` and `mask`."
        )
    images, masks = _path_columns(sheet)
    paths = {*images.values(), *masks.values()}
    columns = named_columns(["" if position in paths else name for position, name in enumerate(sheet.header)])
    if is_dicom and "case" not in columns and "group" in columns:
        columns["case"] = columns.pop("group")
    if "case" not in columns and not masks:
        raise InputError(f"{path}: needs the column `case`, or file names in the columns `image` and `mask`.")
    table = Table(sheet, columns, images, masks)
    _validate_single_group_column(table)
    return table


def check_other_columns(table: Table) -> None:
    """Refuse a column that we don't know, if it may set cases aside or name their files."""
    for position, name in table.other_columns().items():
        cells = {cell.casefold() for cell in table.sheet.cells(position)}
        is_yes_or_no = bool(cells & set(YES)) and cells <= {*YES, *NO}
        if is_split_header(name) or has_split_values(cells):
            doubt = "seems to mark test cases or folds"
        elif is_yes_or_no and len({row[position] for row in table.sheet.rows.values()}) > 1:
            doubt = "says yes or no, so it may mark test cases"
        elif table.masks and any(re.search(f"{READABLE}$", cell) for cell in cells):
            raise InputError(
                f"{table.path}: the column {name!r} names files. Call it `image_{name}` if it is a channel, "
                f"`mask_{name}` if it is a structure, or {_TO_PASS_OVER}."
            )
        else:
            continue
        raise InputError(
            f"{table.path}: the column {name!r} {doubt}. Call it `split`, `test` or `fold`, or {_TO_PASS_OVER}."
        )


def validate_other_sheets(table: Table) -> None:
    """Reject a workbook in which another sheet may list the test cases or folds."""
    indices = [table.columns[column] for column in ("case", "group") if column in table.columns]
    id_columns = [_normalize_ids(table.sheet.cells(index)) for index in [*indices, *table.images.values()]]
    for title, rows in table.sheet.other_sheets.items():
        if is_split_header(title) or has_split_values({title}) or _may_assign_splits(rows, id_columns):
            raise InputError(
                f"{table.path}: the sheet {title!r} seems to list test cases or folds. Move them to a `split` or "
                f"`fold` column on the sheet with the cases, or prefix its title with {_COMMENT} to ignore it."
            )


def _may_assign_splits(rows: Sequence[Sequence[str]], id_columns: Sequence[set[str]]) -> bool:
    """Whether a column of `rows` lists a subset of one of `id_columns`, or all of it together with split names."""
    for column in zip(*rows, strict=True):
        ids = _normalize_ids([item.strip() for cell in column for item in re.split(r"[,;\n]", cell)])
        for table_ids in id_columns:
            shared_count = len(ids & table_ids)
            if shared_count and 2 * shared_count >= len(ids):  # the rest is a header or a title
                cells = set(chain.from_iterable(rows))
                if shared_count < len(table_ids) or any(map(is_split_header, cells)) or has_split_values(cells):
                    return True
    return False


def _normalize_ids(cells: Sequence[str]) -> set[str]:
    return {normalize_subject_id(stem(PureWindowsPath(cell).name)) for cell in set(cells)} - {""}


def require_group_column(table: Table) -> None:
    """Reject a table without `group` if it has an unknown column, which may be the group under another header."""
    if "group" not in table.columns and (name := next(filter(None, table.other_columns().values()), None)):
        raise InputError(
            f"{table.path}: has no `group` column. Rename {name!r} if it is the group, or {_TO_PASS_OVER}."
        )


def _validate_single_group_column(table: Table) -> None:
    for name in table.other_columns().values():
        if "group" in table.columns and "group" in named_columns([name]):
            chosen = table.sheet.header[table.columns["group"]]
            # `Patient Name` is redundant next to `Patient ID`.
            if _normalize_header(name) != _HEADER_TAIL.sub("", _normalize_header(chosen)) + "name":
                raise InputError(
                    f"{table.path}: both {chosen!r} and {name!r} could be the group. Remove or rename one."
                )


def _normalize_header(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def _is_header(cells: Sequence[str]) -> bool:
    columns = named_columns(cells)
    of_paths = filter(None, map(_PATH_HEADER.fullmatch, cells))
    kinds = {bool(found["image"]) for found in of_paths if not _LOOKS_LIKE_A_PATH.search(found[0])}
    return ("case" in columns and len(columns) > 1) or len(kinds) == 2


def _is_dicom_header(cells: Sequence[str]) -> bool:
    """Also accept a header with only an id and columns for subgroups."""
    headers = set(map(_normalize_header, cells)) - {""}
    return _is_header(cells) or (len(headers) > 1 and bool(headers & {"case", "caseid", "patient", "patientid"}))


def named_columns(header: Sequence[str]) -> dict[str, int]:
    """The position of each column that we know, under any of its names."""
    plain_names: list[str] = []
    for cell in header:
        is_comment = cell.startswith(_COMMENT) and bool(plain_names)  # a header line may itself start with #
        plain_names.append("" if is_comment else _HEADER_TAIL.sub("", _normalize_header(cell)))
    columns = {}
    for column, known_names in _HEADERS.items():
        present = [name for name in known_names if name in plain_names]
        if present:
            indices = [index for index, name in enumerate(plain_names) if name == present[0]]
            if column == "group":  # prefer `Patient ID` to `Patient Name`
                indices.sort(key=lambda index: _normalize_header(header[index]).endswith("name"))
            columns[column] = indices[0]
    return columns


def _path_columns(sheet: Sheet) -> tuple[dict[str, int], dict[str, int]]:
    """The columns of images and of masks. `image_width` and a `label` such as "benign" are neither."""
    images: dict[str, int] = {}
    masks: dict[str, int] = {}
    for position, header in enumerate(sheet.header):
        found = _PATH_HEADER.fullmatch(header)
        if not found:
            continue
        cells = sheet.cells(position)
        is_plain = header.casefold() in ("image", "mask") and any(cell.casefold() not in YES + NO for cell in cells)
        if not is_plain and not any(map(_LOOKS_LIKE_A_PATH.search, cells)):
            continue
        earlier = (images if found["image"] else masks).setdefault(found["name"] or "", position)
        if earlier != position and not found["image"]:
            raise InputError(f"{sheet.path}: both {sheet.header[earlier]!r} and {header!r} name masks. Remove one.")

    if "" in masks and len(masks) > 1:
        raise InputError(f"{sheet.path}: give either one column `mask`, or a column `mask_NAME` for each structure.")
    if len(images) > 1 and not masks:
        raise InputError(f"{sheet.path}: has a column for each channel, so it needs the column `mask` too.")
    if masks and not images:
        raise InputError(f"{sheet.path}: has a column of masks, so it needs the column `image` too.")
    return (images, masks) if masks else ({}, {})
