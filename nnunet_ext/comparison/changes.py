"""Notices that a data set has changed since a run trained on it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from nnunet_ext.comparison.case_sets import CaseSet, Kind
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.finding import images_in
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.labels import Labels
from nnunet_ext.workspace.provenance import Contents, copied_contents, raw_contents, trained_contents
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.summaries import scores_by_case

Counts = Mapping[tuple[str, str], tuple[int, int]]
"""The reference's pixels that were found and that were missed, by case and label."""


@dataclass(frozen=True)
class TrainingData:
    """What is known of the data that one run trained on.

    A run without a record of its data still shows a change of masks: its final validation counted other pixels.
    """

    contents: Contents | None
    counts: Counts
    """Those of the final validation."""
    rescored: frozenset[str]
    """The cases that give other counts today."""

    @classmethod
    def of(cls, run: Run, scores: pd.DataFrame | None) -> "TrainingData":
        """`scores` are today's of the whole cross-validation, if it has any."""
        counts = dict(_stored_counts(run))
        rescored = set()
        if scores is not None:
            own = scores[scores["run"] == run.name]
            today = {(row.case, row.label): (row.tp, row.fn) for row in own.itertuples()}
            scored = set(own["case"])
            for (case, label), then in counts.items():
                if case in scored and today.get((case, label), (0, 0)) != then:
                    rescored.add(case)
        return cls(trained_contents(run), counts, frozenset(rescored))

    def differs_from(self, other: "TrainingData") -> bool:
        if self.contents and other.contents:
            return bool(self.contents.changes_since(other.contents))
        shared = self.counts.keys() & other.counts.keys()
        if any(sum(self.counts[key]) != sum(other.counts[key]) for key in shared):
            return True
        cases = {case for case, _ in shared}
        return bool(self.rescored & cases) != bool(other.rescored & cases)


def _stored_counts(run: Run) -> Iterator[tuple[tuple[str, str], tuple[int, int]]]:
    labels = run.labels()
    for fold in run.folds():
        if fold.name == "all":
            continue
        for case, by_label in scores_by_case(fold, labels).items():
            for label, scores in by_label.items():
                yield (case, label), (scores["TP"], scores["FN"])


def follow_changes(validation: CaseSet, dataset: StoredDataset) -> None:
    """Score the cross-validation against today's masks, without the cases that are gone or have other images."""
    raw, copied = None, copied_contents(dataset)
    with suppress(InputError):  # raw data that is half there says nothing
        raw = raw_contents(dataset)
    if raw and copied and _differing(raw.masks, copied.masks) and dataset.raw.has_references("Tr"):
        validation.references, validation.reference_labels = dataset.raw.references("Tr"), dataset.raw.labels
    now = raw or copied
    for run, method in {each.run: each.method for each in validation.predictions}.items():
        then = trained_contents(run)
        if not now or not then or not (changes := now.changes_since(then)):
            continue
        void = _differing(now.images or {}, then.images or {})
        references = images_in(validation.references)
        void |= {case for case in then.masks if case.casefold() not in references}
        validation.leave_out(run, void)
        text = f"The data has changed since {method.name_of(run)} trained: {'; '.join(changes)}. Its scores are against"
        but = f", without the {len(void)} cases that are gone or have other images" if void else ""
        validation.caution(method, Kind.RESCORED, f"{text} today's masks{but}.")


def note_rescoring(validation: CaseSet, data: Mapping[Run, TrainingData]) -> None:
    """Add a caution for each run whose scores show a change that no record has shown."""
    explained = {caution.method for caution in validation.cautions if caution.kind is Kind.RESCORED}
    for run, method in {each.run: each.method for each in validation.predictions}.items():
        if (cases := data[run].rescored) and method not in explained:
            text = (
                f"The masks of {len(cases)} cases have changed since {method.name_of(run)} was validated, such as "
                f"{min(cases)}'s. Its scores are against today's masks."
            )
            validation.caution(method, Kind.RESCORED, text)


def drop_other_labels(case_set: CaseSet) -> None:
    """Leave out the runs whose label values mean something else than those of today's references."""
    for run, method in {each.run: each.method for each in case_set.predictions}.items():
        predicted, labelled = run.labels(), case_set.reference_labels()
        if not _only_renamed(predicted, labelled):
            case_set.leave_out(run, {each.case for each in case_set.predictions})
            text = (
                f"{case_set.title}: {method.name_of(run)} predicts {predicted.structures}, but the labels have changed "
                f"to {labelled.structures}, so it is left out."
            )
            case_set.caution(method, Kind.LEFT_OUT, text)


def _only_renamed(before: Labels, after: Labels) -> bool:
    """Whether the values are the same, and no name has gone over to other values."""
    same_values = sorted(map(sorted, before.structures.values())) == sorted(map(sorted, after.structures.values()))
    return same_values and not _differing(before.structures, after.structures)


def _differing(first: Mapping[str, object], second: Mapping[str, object]) -> set[str]:
    """The keys that both have, with other values."""
    return {key for key in first.keys() & second.keys() if first[key] != second[key]}
