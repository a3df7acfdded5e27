"""Which cases a fold has trained on, even if they have been moved since."""

from collections.abc import Iterable, Mapping

from nnunet_ext.imaging.finding import group_channels
from nnunet_ext.imaging.formats import stem
from nnunet_ext.workspace.provenance import trained_contents
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName


def validated_cases(run: Run, fold: FoldName) -> set[str]:
    """Those of the fold's final validation."""
    return {stem(path.name) for path in run.fold(fold).predictions()}


def recorded_cases(run: Run, fold: FoldName) -> set[str]:
    """The training cases that the run itself has on record. Empty for a stock trainer's numbered folds."""
    if fold == "all":
        return validated_cases(run, fold)
    return run.splits().training_cases(fold)


def split_cases(run: Run, fold: FoldName) -> set[str]:
    """The fold's training cases by its record, or else by the data set's splits. Empty if it had other splits."""
    if recorded := recorded_cases(run, fold):
        return recorded
    splits = run.data.splits()
    if splits.validation_cases(fold) != validated_cases(run, fold):
        return set()
    return splits.training_cases(fold)


def possible_cases(run: Run, folds: Iterable[FoldName]) -> set[str]:
    """Every case that one of the folds may have trained on: without a record, any that it didn't validate."""
    cases = set[str]()
    for fold in folds:
        cases |= recorded_cases(run, fold) or split_cases(run, fold) | (known_cases(run) - validated_cases(run, fold))
    return cases


def recorded_images(run: Run) -> Mapping[str, str]:
    """The digest that each case's image had when the run trained. Empty if it has no record of them."""
    contents = trained_contents(run)
    return contents.images if contents and contents.images else {}


def known_cases(run: Run) -> set[str]:
    """The cases of the run's cross-validation, as far as any file still names them."""
    if images := recorded_images(run):
        return set(images)
    cases = set(group_channels(run.data.raw.images("Tr").glob("[!.]*")))
    cases |= (run.splits() or run.data.splits()).cases()
    for fold in run.folds():
        cases |= validated_cases(run, fold.name)
    return cases
