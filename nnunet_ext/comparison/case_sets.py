"""Sorts the methods' predictions into the sets of cases that they were scored on."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from nnunet_ext.comparison.methods import Method
from nnunet_ext.imaging.formats import stem
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.derived import DerivedRun
from nnunet_ext.workspace.held_out import HeldOut, find_tests, part_to_test
from nnunet_ext.workspace.labels import Labels
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName, Splits
from nnunet_ext.workspace.training_cases import split_cases

CROSS_VALIDATION = "Cross-validation"


class Kind(Enum):
    """What is wrong with some of a method's results."""

    UNFINISHED = auto()
    LEFT_OUT = auto()
    OUT_OF_DATE = auto()
    LEAK = auto()
    UNCHECKED = auto()
    RESCORED = auto()


class MethodCaution(NamedTuple):
    """About one method. `notices` merges those that are alike, and the report numbers them."""

    method: Method
    kind: Kind
    text: str


@dataclass(frozen=True)
class Prediction:
    method: Method
    run: Run
    fold: str
    path: Path

    @property
    def case(self) -> str:
        return stem(self.path.name)

    def origin(self) -> dict[str, str]:
        """The columns that tell its rows from those of other predictions."""
        return {"method": self.method.name, "run": self.run.name, "fold": self.fold, "case": self.case}


@dataclass
class CaseSet:
    """Predictions that may be ranked together: the cross-validation, or one test set with one choice of folds."""

    title: str
    dataset: str
    references: Path
    images: Path
    reference_labels: Callable[[], Labels]
    test_folds: tuple[FoldName, ...] = ()
    """The folds whose average a test scores. Empty for the cross-validation."""
    predictions: list[Prediction] = field(default_factory=list)
    cautions: list[MethodCaution] = field(default_factory=list)

    @property
    def methods(self) -> list[Method]:
        return list(dict.fromkeys(prediction.method for prediction in self.predictions))

    def caution(self, method: Method, kind: Kind, text: str) -> None:
        self.cautions.append(MethodCaution(method, kind, text))

    def leave_out(self, run: Run, cases: Collection[str]) -> None:
        self.predictions = [each for each in self.predictions if each.run != run or each.case not in cases]


def find_case_sets(dataset: StoredDataset, methods: Sequence[Method], folds: Collection[FoldName]) -> list[CaseSet]:
    """The cross-validation, and then the tests. If there are `folds`, only what uses no others."""
    validation = CaseSet(
        CROSS_VALIDATION,
        dataset.name,
        dataset.validation_references,
        dataset.raw.images("Tr"),
        dataset.validation_labels,
    )
    tests: dict[str, CaseSet] = {}
    for method in methods:
        for run in method.runs:
            if isinstance(run, DerivedRun) and not run.is_current():
                text = f"{method.name_of(run)} is left out: a fold was validated after it was made. {run.remedy}"
                validation.caution(method, Kind.OUT_OF_DATE, text)
                continue
            _add_folds(validation, method, run, run.splits() or dataset.splits(), folds)
            for test in find_tests(run):
                if folds and not set(test.folds) <= set(folds):
                    continue
                if test.title not in tests:
                    today = replace(test, part=part_to_test(test.raw))
                    tests[test.title] = CaseSet(
                        test.title, test.dataset, today.references, today.images, test.raw.labels, test.folds
                    )
                _add_test(tests[test.title], method, test)
    return [validation, *(tests[title] for title in sorted(tests))]


def get_validation_title(validation: CaseSet) -> str:
    """Return `CROSS_VALIDATION`, unless no method has predictions of more than one fold."""
    folds_by_method: dict[str, set[str]] = defaultdict(set)
    for prediction in validation.predictions:
        folds_by_method[prediction.method.name].add(prediction.fold)
    if not folds_by_method or any(len(folds) > 1 for folds in folds_by_method.values()):
        return CROSS_VALIDATION
    folds = sorted(set().union(*folds_by_method.values()), key=int)
    return f"Validation, fold{'s' if len(folds) > 1 else ''} {' '.join(folds)}"


def _add_test(case_set: CaseSet, method: Method, test: HeldOut) -> None:
    name = f"{test.title}: {method.name_of(test.run)}"
    if reason := test.why_outdated():
        case_set.caution(method, Kind.OUT_OF_DATE, f"{name} is out of date, since {reason}. Run `test` again.")
        return
    case_set.predictions += [Prediction(method, test.run, "", path) for path in test.predictions()]
    if not test.knows_its_images:
        text = f"{name} has no record of its images, which may have changed or been trained on. Run `test` again."
        case_set.caution(method, Kind.UNCHECKED, text)
    if corrected := test.corrected_references():
        text = f"{test.title}: {len(corrected)} reference masks have changed since, such as {corrected[0]}'s."
        case_set.caution(method, Kind.RESCORED, f"{text} These scores are against the new ones.")


def _add_folds(case_set: CaseSet, method: Method, run: Run, splits: Splits, chosen: Collection[FoldName]) -> None:
    name = method.name_of(run)
    started, counted = set[int](), set[int]()
    cases = set[str]()
    for fold in run.folds():
        if chosen and fold.name not in chosen:
            continue
        if fold.name == "all":
            text = f"{name}: fold all validates on its training cases, so it is left out."
            case_set.caution(method, Kind.LEFT_OUT, text)
            continue
        started.add(int(fold.name))
        predictions = [Prediction(method, run, str(fold.name), path) for path in fold.predictions()]
        own_cases = {prediction.case for prediction in predictions}
        if missing := fold.missing_masks(splits):
            text = f"{name}: fold {fold.name} lacks {missing} predictions, so it is left out. `cv` validates it again."
            case_set.caution(method, Kind.LEFT_OUT, text)
        elif seen := own_cases & split_cases(run, fold.name):
            text = f"Leak: {name}: fold {fold.name} trained on {len(seen)} of its validation cases, so it is left out."
            case_set.caution(method, Kind.LEFT_OUT, text)
        elif own_cases & cases:
            text = f"{name}: fold {fold.name} repeats cases of another fold, so it is left out."
            case_set.caution(method, Kind.LEFT_OUT, text)
        elif predictions:
            case_set.predictions += predictions
            counted.add(int(fold.name))
            cases |= own_cases

    expected = {int(fold) for fold in chosen if fold != "all"} if chosen else set(range(len(splits)))
    unfinished = sorted((expected | started) - counted)
    if (started or chosen) and unfinished:
        listed = f"fold{'s' if len(unfinished) > 1 else ''} {', '.join(map(str, unfinished))}"
        case_set.caution(method, Kind.UNFINISHED, f"{name} is unfinished: it has no result for {listed}.")
