"""`evaluate` and `compare`: scores and the report."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from nnunet_ext.cli.options import Configurations, Existing, Folds, MasksDrawnOn, Plans, Tolerance, Trainers, Words


def evaluate(
    reference: Path,
    prediction: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(name="-o")] = None,
    labels: Words = (),
    tolerance: Tolerance = 2.0,
    masks_drawn_on: MasksDrawnOn = None,
) -> None:
    """Score a folder of predicted masks against a folder of reference masks.

    Args:
        reference: The folder of reference masks.
        prediction: A folder with a mask of the same stem for each of them.
        output: A CSV file for a row per case and label.
        labels: The references' classes, as NAME=VALUE. By default those of a dataset.json, or else those in the masks.
    """
    from nnunet_ext.cli.terminal import print_scores
    from nnunet_ext.imaging.classes import split_assignments
    from nnunet_ext.scoring.evaluation import evaluate

    classes = split_assignments(labels)
    scores = evaluate(reference, prediction, output, labels=classes, tolerance=tolerance, masks_drawn_on=masks_drawn_on)
    print_scores(str(prediction), scores)


def compare(
    dataset: Existing,
    /,
    *,
    output: Annotated[Path, Parameter(name="-o")],
    trainers: Trainers = (),
    configurations: Configurations = (),
    plans: Plans = (),
    folds: Folds = (),
    trained_only: bool = False,
    metric: Literal["dice", "hd95", "assd", "nsd"] = "dice",
    by: Words = (),
    baseline: str | None = None,
    cases: Path | None = None,
    tolerance: Tolerance = 2.0,
    force: bool = False,
) -> None:
    """Compare every result of a data set, with intervals and tests, and write the report.

    Args:
        output: A folder for the report, its tables and its figures.
        folds: Only these folds, and the tests that use no others.
        trained_only: Leave out the rows that refine made.
        metric: What decides the verdicts.
        by: Columns that sort the cases into subgroups, such as diagnosis: those that convert kept, or of --cases.
        baseline: What the others are paired with: a trainer, a row's name, or a results folder's name.
        cases: A table with the columns case and group, or with case or patient and columns for --by.
        force: Also replace files that nnunet-ext didn't write, or that were changed since.
    """
    from nnunet_ext.cli.terminal import print_report
    from nnunet_ext.comparison.question import Question
    from nnunet_ext.report.comparing import make_report
    from nnunet_ext.workspace.splits import parse_fold

    question = Question(
        trainers=trainers,
        configurations=configurations,
        plans=plans,
        folds=[parse_fold(fold) for fold in folds],
        refined=not trained_only,
        metric=metric,
        by=by,
        baseline=baseline,
        cases=cases,
        tolerance=tolerance,
    )
    print_report(make_report(dataset, output, question, force=force))
