"""`nnunet-ext compare`: every result of a data set, side by side."""

from collections.abc import Sequence
from pathlib import Path

from nnunet_ext._utils.arguments import Names, PathLike, as_names
from nnunet_ext.comparison.cache import cache_in
from nnunet_ext.comparison.gathering import gather
from nnunet_ext.comparison.question import Question
from nnunet_ext.report.folder import ReportFolder
from nnunet_ext.report.writing import Report, write_report
from nnunet_ext.scoring.metrics import NSD_TOLERANCE
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.splits import FoldName, parse_fold


def compare(
    dataset: int | str,
    output: PathLike,
    *,
    trainers: Names = (),
    configurations: Names = (),
    plans: Names = (),
    folds: Sequence[FoldName] = (),
    refined: bool = True,
    metric: str = "dice",
    by: Names = (),
    baseline: str | None = None,
    cases: PathLike | None = None,
    tolerance: float = NSD_TOLERANCE,
    force: bool = False,
) -> Path:
    """Compare every result of a data set, with intervals and tests, and write the report.

    Args:
        dataset: The data set's id or name.
        output: A folder for the report, its tables and its figures. An earlier report in it is replaced, and its
            scores are reused.
        trainers: Only these trainers.
        configurations: Only these configurations, with their seeds.
        plans: Only these plans.
        folds: Only these folds, and the tests that use no others.
        refined: Include the rows that `refine` made of the chosen runs.
        metric: What decides the verdicts: `dice`, `hd95`, `assd` or `nsd`.
        by: Columns that sort the cases into subgroups, such as `diagnosis`: those that `convert` kept, or of `cases`.
        baseline: What the others are paired with: a trainer, a row's name, or a results folder's name.
        cases: A CSV file with the columns `case` and `group`, for data sets that `convert` didn't group, or with
            `case` or `patient` and columns for `by`. It may list the cases of the cross-validation, of test sets, or
            of both.
        tolerance: Of NSD, in millimetres, or in pixels for pictures.
        force: Also replace files that `compare` didn't write, or that were changed since.

    Returns:
        The path of `report.html`.

    Example:
        >>> nnunet_ext.compare(27, "report").name
        'report.html'
    """
    question = Question(
        trainers=as_names(trainers),
        configurations=as_names(configurations),
        plans=as_names(plans),
        folds=[parse_fold(fold) for fold in folds],
        refined=refined,
        metric=metric,
        by=as_names(by),
        baseline=baseline,
        cases=None if cases is None else Path(cases),
        tolerance=tolerance,
    )
    return make_report(dataset, Path(output), question, force=force).path


def make_report(dataset: int | str, output: Path, question: Question, *, force: bool = False) -> Report:
    """As `compare`, but returns what the report says."""
    stored = StoredDataset.find(dataset)
    folder = ReportFolder(output, force=force)
    with cache_in(folder.cache_file) as cache:
        comparison = gather(stored, question, cache)
    return write_report(comparison, folder)
