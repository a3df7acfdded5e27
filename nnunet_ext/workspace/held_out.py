"""A run's predictions of held-out cases, which `test` writes and `compare` reads."""

import hashlib
import zipfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext._utils.storage import read_json, write_json
from nnunet_ext.imaging.finding import channels_in, images_in
from nnunet_ext.imaging.formats import stem
from nnunet_ext.workspace.dataset import Part, RawDataset, StoredDataset
from nnunet_ext.workspace.derived import DerivedRun
from nnunet_ext.workspace.fold import FINAL
from nnunet_ext.workspace.provenance import Contents, digests_of
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName
from nnunet_ext.workspace.subjects import find_shared_subjects
from nnunet_ext.workspace.training_cases import possible_cases

_FILE = "test.json"
_FORMAT = 2


@dataclass(frozen=True)
class HeldOut:
    run: Run
    folds: tuple[FoldName, ...]
    dataset: str
    part: Part
    """`Ts`, or `Tr` for another data set that has no labelled test cases."""
    distinct_subjects: bool = False
    """The user has stated that equal subject ids in `dataset` and in the run's data set are different subjects."""

    @property
    def folder(self) -> Path:
        return self.run.folder / "test" / self.dataset / f"folds_{'_'.join(map(str, self.folds))}"

    @property
    def scores_file(self) -> Path:
        return self.folder / "scores.csv"

    @property
    def raw(self) -> RawDataset:
        """The data set that is tested on."""
        return StoredDataset(self.dataset).raw

    @property
    def images(self) -> Path:
        return self.raw.images(self.part)

    @property
    def references(self) -> Path:
        return self.raw.references(self.part)

    @property
    def title(self) -> str:
        return f"Test on {self.dataset}, fold{'s' if len(self.folds) > 1 else ''} {' '.join(map(str, self.folds))}"

    @property
    def previous_stage(self) -> "HeldOut | None":
        """In a cascade, the test whose masks this one refines."""
        if isinstance(self.run, DerivedRun):
            return None
        previous = PlansManager(self.run.stored_plans()).get_configuration(self.run.configuration).previous_stage_name
        return replace(self, run=replace(self.run, configuration=previous)) if previous else None

    @property
    def sources(self) -> "list[HeldOut]":
        """Of an ensemble or a post-processed run, the tests that its masks are made from."""
        return [replace(self, run=run) for run in self.run.sources] if isinstance(self.run, DerivedRun) else []

    def find_training_subjects(self, cases: Collection[str]) -> dict[str, str]:
        """Map those `cases` of another data set whose subject the run has trained on to one of its training cases."""
        if self.distinct_subjects or self.dataset == self.run.dataset:
            return {}
        return find_shared_subjects(self.run.data.raw, possible_cases(self.run, self.folds), self.raw, cases)

    def why_outdated(self) -> str | None:
        """Why the stored predictions aren't those of today's model and images, if they aren't."""
        record = self._record()
        if not record or not all(path.is_file() for path in self.predictions()):
            return "predictions are missing"
        if record["part"] != part_to_test(self.raw) or not self.raw.has_references(self.part):
            return f"{self.dataset} has other test cases now"
        # Format 1 has no weights of a previous stage, so its list may be shorter.
        if any(now not in (then, None) for now, then in zip(self.weight_digests(), record["weights"], strict=False)):
            return "a fold has been trained again"
        cases = [stem(path.name) for path in self.predictions()]
        now, then = self.contents(cases), self._predicted_contents()
        if gone := set(cases).difference(now.masks):
            return f"{min(gone)} is no test case any more"
        if then and now.images is not None and then.images is not None:
            for case in cases:
                if now.images.get(case) != then.images.get(case):
                    return f"the image of {case} has changed"
        if shared := self.find_training_subjects(cases):
            return f"{min(shared)} has the subject id of the training case {shared[min(shared)]}"
        return None

    @property
    def knows_its_images(self) -> bool:
        """False for format 1, which can't show that the images are still those that were predicted."""
        return self._predicted_contents() is not None

    def corrected_references(self) -> list[str]:
        """The cases whose reference masks have changed since they were last scored by `test`."""
        then = self._predicted_contents()
        if then is None:
            return []
        now = self.contents(then.masks)
        return [case for case, digest in then.masks.items() if now.masks.get(case) != digest]

    def contents(self, cases: Iterable[str]) -> Contents:
        """Today's digests of those of the named cases that have a reference mask."""
        references = images_in(self.references)
        masks = {case: references[case.casefold()] for case in cases if case.casefold() in references}
        channels = {}
        if self.images.is_dir():  # they may have been deleted to save space
            channels = {name.casefold(): files for name, files in channels_in(self.images).items()}
        files = {case: channels.get(case.casefold(), []) for case in masks}
        digests = digests_of(self.run.data).of([*masks.values(), *chain.from_iterable(files.values())])
        images = {case: " ".join(digests[path] for path in own) for case, own in files.items()}
        return Contents({case: digests[path] for case, path in masks.items()}, images if channels else None)

    def predictions(self) -> list[Path]:
        return [self.folder / name for name in self._record().get("files", [])]

    def begin(self) -> None:
        """Remove an earlier test's files."""
        for path in [self.folder / _FILE, self.scores_file, *self.predictions()]:
            path.unlink(missing_ok=True)

    def finish(self, predictions: Sequence[Path], contents: Contents) -> None:
        """Record the predictions, with the `contents` that the cases had before they were read."""
        record = {"format": _FORMAT, "folds": self.folds, "part": self.part, "weights": self.weight_digests()}
        record |= {"files": [path.name for path in predictions], "masks": contents.masks, "images": contents.images}
        if self.distinct_subjects:
            record["distinct_subjects"] = True
        write_json(self.folder / _FILE, record)

    def _record(self) -> dict[str, Any]:
        return read_json(self.folder / _FILE) if (self.folder / _FILE).is_file() else {}

    def _predicted_contents(self) -> Contents | None:
        return Contents.read(self.folder / _FILE) if "images" in self._record() else None

    def weight_digests(self) -> list[str | None]:
        """A digest of each fold's tensors that survives copying, or None where the checkpoint has been deleted."""
        if isinstance(self.run, DerivedRun):
            of_sources = [digest for source in self.sources for digest in source.weight_digests()]
            return [*of_sources, repr(self.run.steps()) if self.run.started else None]
        digests: list[str | None] = []
        for fold in map(self.run.fold, self.folds):
            if not fold.trained:
                digests.append(None)
                continue
            with zipfile.ZipFile(fold.folder / FINAL) as archive:
                sums = sorted(member.CRC for member in archive.infolist() if "/data/" in member.filename)
            digests.append(hashlib.sha256(repr(sums).encode()).hexdigest())
        previous = self.previous_stage
        if previous and previous.run.started:
            digests += previous.weight_digests()
        return digests


def part_to_test(raw: RawDataset) -> Part:
    """A data set's labelled test cases, or else all its cases."""
    return "Ts" if raw.has_references("Ts") else "Tr"


def find_tests(run: Run) -> list[HeldOut]:
    found = ((path, read_json(path)) for path in sorted(run.folder.glob(f"test/*/*/{_FILE}")))
    return [
        HeldOut(run, tuple(test["folds"]), path.parents[1].name, test["part"], test.get("distinct_subjects", False))
        for path, test in found
    ]
