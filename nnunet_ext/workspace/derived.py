"""Runs whose masks `refine` derives from those of trainings: ensembles, and post-processed runs.

Their folders have a run's `fold_N/validation` and `test`, so they are scored and compared like any other.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from nnunet_ext._utils.storage import read_json, write_json
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.runs import Run, unseeded
from nnunet_ext.workspace.splits import FoldName

_FOLDER, _RECORD = "refined", "refined.json"
_FORMAT = 1

Steps = list[list[int]]
"""A post-processing: for each of these sets of label values in turn, only the largest component stays."""


@dataclass(frozen=True)
class DerivedRun(Run):
    """Its trainer, plans, configuration, labels and splits are those of its first member."""

    sources: tuple[Run, ...]
    """Whose masks or probabilities it is made from."""

    @classmethod
    def of(cls, *sources: Run) -> "DerivedRun":
        first = sources[0]
        return cls(first.dataset, first.trainer, first.plans, first.configuration, sources)

    @property
    def members(self) -> tuple[Run, ...]:
        return tuple(member for source in self.sources for member in source.members)

    @property
    def folder(self) -> Path:
        return self.data.results / _FOLDER / self.name

    @property
    def started(self) -> bool:
        return (self.folder / _RECORD).is_file() and all(source.started for source in self.sources)

    def stored_plans(self) -> dict[str, Any]:
        return self.members[0].stored_plans()

    def description(self) -> dict[str, Any]:
        return self.members[0].description()

    @property
    def splits_file(self) -> Path:
        return self.members[0].splits_file

    @property
    def contents_file(self) -> Path:
        return self.members[0].contents_file

    def trained_folds(self) -> list[FoldName]:
        return [
            fold for fold in self.members[0].trained_folds() if all(fold in m.trained_folds() for m in self.members)
        ]

    def shared_folds(self) -> list[FoldName]:
        """Those that all sources have validated."""
        validated = [source.validated_folds() for source in self.sources]
        return [fold for fold in validated[0] if all(fold in own for own in validated)]

    def steps(self) -> Steps:
        """The post-processing for new cases, which was chosen on all folds."""
        return self._record()["steps"]

    def is_current(self) -> bool:
        """Whether it was made from all the validations that its members have today."""
        if not self.started:
            return False
        recorded = {int(fold): digests for fold, digests in self._record()["summaries"].items()}
        return all(self._digests(fold) == recorded.get(int(fold)) for fold in {*recorded, *self.shared_folds()})

    @property
    def has_effect(self) -> bool:
        """False for a post-processing without any step."""
        return not self.postprocessed or any([self.steps(), *self._record()["steps_by_fold"].values()])

    @property
    def remedy(self) -> str:
        """For one that isn't current."""
        options = f" --ensemble -tr {' '.join(member.name for member in self.members)}" if self.members[1:] else ""
        return f"Run `nnunet-ext refine {self.data.id}{options}` again."

    def begin(self) -> None:
        """It doesn't count until `finish`."""
        (self.folder / _RECORD).unlink(missing_ok=True)

    def finish(self, steps: Steps, steps_by_fold: Mapping[FoldName, Steps]) -> None:
        """Record what each fold was made from."""
        record = {
            "format": _FORMAT,
            "members": [astuple(member)[1:] for member in self.members],
            "postprocessed": self.postprocessed,
            "summaries": {fold: self._digests(fold) for fold in steps_by_fold},
            "steps": steps,
            "steps_by_fold": steps_by_fold,
        }
        write_json(self.folder / _RECORD, record)

    def _digests(self, fold: FoldName) -> list[str | None]:
        return [member.fold(fold).summary_digest() for member in self.members]

    def _record(self) -> dict[str, Any]:
        return read_json(self.folder / _RECORD)


class EnsembleRun(DerivedRun):
    """The mean of its sources' probabilities."""

    @property
    def name(self) -> str:
        names = " ".join(member.name for member in self.members)  # together, they may be too long for a folder's name
        return f"ensemble_{hashlib.sha256(names.encode()).hexdigest()[:8]}"


class PostprocessedRun(DerivedRun):
    """The masks of its one source, without small components."""

    postprocessed: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return f"{self.sources[0].name}__postprocessed"


def find_derived(dataset: str, members: Collection[Run]) -> Sequence[DerivedRun]:
    """Those that are made of no other runs than these.

    A post-processing without any step would repeat its source. It only completes the seeds of one that has some.
    """
    found = []
    for path in sorted(StoredDataset(dataset).results.glob(f"{_FOLDER}/*/{_RECORD}")):
        record = read_json(path)
        own = [Run(dataset, *names) for names in record["members"]]
        if all(member in members for member in own):
            run = EnsembleRun.of(*own) if len(own) > 1 else own[0]
            found.append(PostprocessedRun.of(run) if record["postprocessed"] else EnsembleRun.of(*own))
    with_effect = {_without_seeds(run) for run in found if run.has_effect}
    return [run for run in found if _without_seeds(run) in with_effect]


def _without_seeds(run: DerivedRun) -> tuple[object, ...]:
    return run.postprocessed, *(replace(own, configuration=unseeded(own.configuration)) for own in run.members)


def steps_from(options: Sequence[Mapping[str, Any]]) -> Steps:
    """From the arguments that nnU-Net stores for each step. They name a label, a region, or a list of either."""
    chosen = (own["labels_or_regions"] for own in options)
    return [np.hstack(step if isinstance(step, list) else [step]).tolist() for step in chosen]
