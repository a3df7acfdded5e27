"""`predictions.csv` and `review.html`, which cover every mask of ours in a folder, whichever command made it."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from fasteners import InterProcessLock

from nnunet_ext._utils.arguments import PathLike
from nnunet_ext._utils.csv_files import write_csv
from nnunet_ext._utils.receipts import RECEIPTS, Receipt
from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError
from nnunet_ext.trust.assessment import COLUMNS
from nnunet_ext.trust.review import AssessedCase, review_page

TABLE_FILE, REVIEW_FILE = "predictions.csv", "review.html"
_ASSESSMENTS = f"{RECEIPTS}/assessments"


def assessment_name(case: str) -> str:
    """Of the file, in the folder of the masks, that holds a mask's name and its rows."""
    return f"{_ASSESSMENTS}/{case}.json"


def review_picture_name(case: str) -> str:
    return f"{_ASSESSMENTS}/{case}.jpg"


@dataclass(frozen=True)
class AssessedFolder:
    path: Path

    def receipt_of(self, case: str) -> Receipt:
        """Of a mask and all that goes with it."""
        return Receipt(self.path, f"cases/{case}")

    def foreign_summaries(self, *, review: bool) -> list[Path]:
        """The files that `summarise` would replace, and that aren't ours."""
        return self._receipt.foreign([TABLE_FILE, REVIEW_FILE] if review else [TABLE_FILE])

    @property
    def _receipt(self) -> Receipt:
        return Receipt(self.path, "summaries")

    def cases(self) -> list[AssessedCase]:
        """Without those whose masks are gone, or have been corrected by hand."""
        cases = []
        for path in sorted((self.path / _ASSESSMENTS).glob("[!.]*.json")):
            name, stored = path.stem, read_json(path)
            if (self.path / stored["mask"]).is_file() and not self.receipt_of(name).foreign([stored["mask"]]):
                cases.append(AssessedCase(name, stored["mask"], stored["rows"], self.path / review_picture_name(name)))
        return cases

    def summarise(self, *, review: bool) -> None:
        """Write the table and, if it is wanted, the page. An earlier page goes, since it would show other masks.

        So do the pictures that no page shows any more, since they hold patients' images.
        """
        with InterProcessLock(self.path / RECEIPTS / "lock"), self._receipt.writing() as path_for:  # for -num_parts
            cases = self.cases()
            write_csv(as_table(cases), path_for(TABLE_FILE))
            if review:
                path_for(REVIEW_FILE).write_text(review_page(cases), encoding="utf-8")
            shown = {case.picture for case in cases if review}
            for picture in set((self.path / _ASSESSMENTS).glob("[!.]*.jpg")) - shown:
                picture.unlink()


def as_table(cases: list[AssessedCase]) -> pd.DataFrame:
    rows = [{"case": case.name, **row} for case in cases for row in case.rows]
    keys = ["case", "frame"] if any("frame" in row for row in rows) else ["case"]
    return pd.DataFrame(rows, columns=[*keys, *COLUMNS]).astype(dict.fromkeys(keys[1:], "Int64"))


def read_predictions(folder: PathLike) -> pd.DataFrame:
    """The rows of `predictions.csv`: each case's and label's volume, confidence, expected Dice and flag.

    Args:
        folder: Where `predict` or `predict_files` wrote masks.

    Example:
        >>> nnunet_ext.read_predictions("masks27")["label"].unique().tolist()
        ['RV', 'myocardium', 'LV']
    """
    cases = AssessedFolder(Path(folder)).cases()
    if not cases:
        raise InputError(f"{folder} holds no mask as `predict` wrote it.")
    return as_table(cases)
