"""The folder of a report, in which only an earlier report's files are replaced."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nnunet_ext._utils.receipts import RECEIPTS, Receipt, refuse_to_replace

REPORT_FILE = "report.html"
_FIRST_TABLES = ("tables.tex", "cost.csv", "cases.csv", "summary.csv", "differences.csv")
_LATER_TABLES = ("metrics.csv", "other_differences.csv", "volumes.csv", "subgroups.csv", "confidence.csv")
"""A report from before there were receipts had none of these."""
_RECEIPT = "report"

PathFor = Callable[[str], Path]
"""Turns a file's name into the path at which to write it."""


class ReportFolder:
    """Refuses at once if the report or a table would replace a file of the user's.

    Args:
        path: The folder, which needn't exist.
        force: Replace the user's files too.
    """

    def __init__(self, path: Path, *, force: bool) -> None:
        self.path = path
        self.cache_file = path / ".cache.json"
        self._receipt = Receipt(path, _RECEIPT)
        has_report = self.cache_file.is_file() and (path / REPORT_FILE).is_file()
        self._predates_receipts = has_report and not (path / RECEIPTS / f"{_RECEIPT}.json").is_file()
        self._force = force
        self._check([REPORT_FILE, *_FIRST_TABLES, *_LATER_TABLES])

    @contextmanager
    def writing(self) -> Iterator[PathFor]:
        """The earlier report's files go, so that no figure shows a result that is now left out."""
        with self._receipt.writing() as path_for:
            names = []

            def noted_path_for(name: str) -> Path:
                names.append(name)
                return path_for(name)

            yield noted_path_for
            self._check(names)  # the figures' names weren't known before

    def _check(self, names: Iterable[str]) -> None:
        if self._predates_receipts:
            names = [name for name in names if name in _LATER_TABLES]
        if not self._force:
            refuse_to_replace(self._receipt.foreign(names))
