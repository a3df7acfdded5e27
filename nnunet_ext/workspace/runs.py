"""A run: one trainer on one configuration, with its folds."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from nnunet_ext._utils.sampling import shuffle_reproducibly
from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io import reading
from nnunet_ext.imaging.orientation import Layout
from nnunet_ext.imaging.volumes import read_grid
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.fold import Fold
from nnunet_ext.workspace.folders import DATASET_FILE, PLANS_FILE, SPLITS_FILE
from nnunet_ext.workspace.labels import Labels
from nnunet_ext.workspace.splits import FoldName, Splits

_READERS_THAT_DONT_TURN = ("SimpleITKIO", "NibabelIO")
_MOST_HEADERS = 200


def reads_as_we_do(reader: str) -> bool:
    """Whether this reader of nnU-Net's plans gives the arrays that `imaging` gives."""
    return reader in ("NaturalImage2DIO", *_READERS_THAT_DONT_TURN) or Layout.of_reader(reader) is not None


@dataclass(frozen=True, order=True)
class Run:
    """One trainer on one configuration. nnU-Net calls its folder a model."""

    dataset: str
    trainer: str
    plans: str
    configuration: str
    postprocessed: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return f"{self.trainer}__{self.plans}__{self.configuration}"

    @property
    def members(self) -> "tuple[Run, ...]":
        """The trainings behind its masks. A run that `refine` derived has others than itself."""
        return (self,)

    def columns(self) -> dict[str, Any]:
        """What tells its rows from others in a table. An ensemble has its members' names."""
        names = {
            key: " + ".join(getattr(run, key) for run in self.members) for key in ("trainer", "plans", "configuration")
        }
        return names | {"postprocessed": self.postprocessed}

    @property
    def data(self) -> StoredDataset:
        return StoredDataset(self.dataset)

    @property
    def folder(self) -> Path:
        return self.data.results / self.name

    @property
    def started(self) -> bool:
        """Whether a training has got far enough to store its plans."""
        return (self.folder / PLANS_FILE).is_file()

    def stored_plans(self) -> dict[str, Any]:
        """The plans that the run trained with."""
        return read_json(self.folder / PLANS_FILE)

    def description(self) -> dict[str, Any]:
        """The `dataset.json` that the run trained with."""
        return read_json(self.folder / DATASET_FILE)

    def labels(self) -> Labels:
        return Labels.of(self.description())

    @property
    def splits_file(self) -> Path:
        return self.folder / SPLITS_FILE

    def splits(self) -> Splits:
        """The folds that the run trained on. Only our trainers store them."""
        return Splits.read(self.splits_file)

    @property
    def contents_file(self) -> Path:
        """The digests of the images and masks that the run trained on."""
        return self.folder / "data.json"

    @property
    def familiar_file(self) -> Path:
        """What the run's training images look like, in a few numbers."""
        return self.folder / "familiar.json"

    def layout(self) -> Layout | None:
        """The storage order of the run's volumes: the one that its reader names, or else the one that they all have."""
        reader = self.stored_plans()["image_reader_writer"]
        if reader not in _READERS_THAT_DONT_TURN:
            return Layout.of_reader(reader)
        # A mask is stored like its image. Those of the validation travel with the results.
        masks = [path for fold in self.folds() for path in fold.predictions()]
        if not masks and os.environ.get("nnUNet_preprocessed"):
            masks = list(self.data.copied_masks().values())
        grids = []
        for path in shuffle_reproducibly(masks)[:_MOST_HEADERS]:
            with suppress(InputError), reading(path):
                grids.append(read_grid(path))
        if not grids:
            return None
        layout = Layout.of(grids)
        return layout if all(layout.turn_for(grid).changes_nothing for grid in grids) else None

    def fold(self, name: FoldName) -> Fold:
        return Fold(self.folder / f"fold_{name}")

    def folds(self) -> list[Fold]:
        """Those that have a folder: numbers in order, then `all`."""
        names = {path.name.removeprefix("fold_") for path in self.folder.glob("fold_*") if path.is_dir()}
        folds = [self.fold(number) for number in sorted(int(name) for name in names if name.isdecimal())]
        if "all" in names:
            folds.append(self.fold("all"))
        return folds

    def trained_folds(self) -> list[FoldName]:
        """The folds to predict with by default: the trained numbered ones, or else `all`."""
        names = [fold.name for fold in self.folds() if fold.trained]
        return [name for name in names if name != "all"] or names

    def validated_folds(self) -> list[FoldName]:
        """Those of the cross-validation that have all their masks. Fold `all` validates on its training cases."""
        return [fold.name for fold in self.folds() if fold.name != "all" and fold.validated]

    @property
    def has_results(self) -> bool:
        return any(fold.has_results or fold.busy() for fold in self.folds())

    def forget_failed_start(self) -> None:
        """Remove what a start without results has stored. Once a fold is busy again, it would count as the run's."""
        if not self.has_results:
            for path in self.folder / PLANS_FILE, self.splits_file, self.contents_file:
                path.unlink(missing_ok=True)

    def log_file(self, fold: FoldName) -> Path:
        """Where `cv` keeps what a fold's process printed."""
        return self.data.results / "logs" / f"{self.name}__fold_{fold}.log"

    def postprocessing_file(self, folds: Sequence[FoldName]) -> Path | None:
        """What `nnUNetv2_find_best_configuration` chose: for these folds, or else for the most."""
        own = f"crossval_results_folds_{'_'.join(map(str, folds))}"
        found = self.folder.glob("crossval_results_folds_*/postprocessing.json")
        return max(found, key=lambda path: (path.parent.name == own, len(path.parent.name)), default=None)


def find_runs(dataset: str) -> list[Run]:
    """Every run of a data set, by its folder's name."""
    parts = (path.name.split("__") for path in StoredDataset(dataset).results.glob("*__*__*/"))
    return sorted(Run(dataset, *names) for names in parts if len(names) == 3)


def runs_to_protect(dataset: str) -> list[Run]:
    """As `find_runs`, for work that needs no `nnUNet_results`: without that variable, none."""
    return find_runs(dataset) if os.environ.get("nnUNet_results") else []


def select_runs(runs: Sequence[Run], absence: str, **wanted: Collection[str]) -> list[Run]:
    """The runs whose `trainer`, `configuration` and `plans` are among the wanted ones. Wanting none means any.

    Raises `InputError`, starting with the words of `absence`, if a wanted name matches nothing.
    """
    chosen = list(runs)
    for attribute, names in wanted.items():
        chosen = [run for run in chosen if not names or not _names(run, attribute).isdisjoint(names)]
    for attribute, names in wanted.items():
        for name in names:
            if not any(name in _names(run, attribute) for run in chosen):
                raise InputError(f"{absence} of {name}. It has: {', '.join(run.name for run in runs) or 'none'}.")
    return chosen


def _names(run: Run, attribute: str) -> set[str]:
    """A configuration's name also stands for its seeds. A results folder's name may stand in place of a trainer."""
    name = getattr(run, attribute)
    return {name, {"configuration": unseeded(name), "trainer": run.name}.get(attribute, name)}


def unseeded(configuration: str) -> str:
    """The configuration that `cv --seeds` made this one from, or else this one."""
    return re.sub(r"_seed\d+$", "", configuration)
