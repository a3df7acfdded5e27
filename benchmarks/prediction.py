"""`nnunet-ext predict` against `nnUNetv2_predict`, as whole commands, on the same model."""

import contextlib
import io
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from measuring import measure, report_turns, variables
from nnunetv2.run.run_training import get_trainer_from_args
from pictures import write_pictures

from nnunet_ext.datasets.sources import folder as own_folder
from nnunet_ext.datasets.writer import write_dataset
from nnunet_ext.imaging.io import read_image
from nnunet_ext.planning.configure import configure

SETTINGS = {"epochs": 1, "iterations_per_epoch": 2, "validation_iterations": 1, "edldnet.encoder_weights": "none"}
TRAINERS = ("nnUNetTrainerXCCNetLite", "nnUNetTrainerEDLDNet")


def prepare(
    root: Path, number: int, dataset: object, cases: int, folds: int, trainers: tuple, **settings: object
) -> str:
    """Convert, train for two steps, and return the predicting commands' common flags."""
    with patch.dict(os.environ, variables(root)), contextlib.redirect_stdout(io.StringIO()):
        raw = write_dataset(dataset, number).folder
        configure(number, "timed", {**SETTINGS, **settings})
        for name in trainers:
            trainer = get_trainer_from_args(str(number), "timed", 0, name, device=torch.device("cpu"))
            trainer.run_training()
            Path(trainer.output_folder, "checkpoint_best.pth").unlink()
            for fold in range(1, folds):
                shutil.copytree(trainer.output_folder, Path(trainer.output_folder_base, f"fold_{fold}"))
    (root / f"in{number}").mkdir()
    for path in sorted((raw / "imagesTr").iterdir())[:cases]:
        shutil.copy(path, root / f"in{number}")
    return f"-i in{number} -d {number} -c timed -f {' '.join(map(str, range(folds)))}"


def race(
    root: Path, title: str, flags: str, trainers: tuple, workers: list[int], device: torch.device, turns: int
) -> None:
    """The stock command's very first turn tries each number of workers, and all later ones take the best."""
    for trainer in trainers:
        own, results = f"{flags} -tr {trainer} -device {device.type}", []
        for _ in range(turns):
            for output in ("stock", "ours"):
                shutil.rmtree(root / output, ignore_errors=True)
            stock = {
                count: measure(f"nnUNetv2_predict {own} -o stock -npp {count} -nps {count}", root) for count in workers
            }
            workers = [min(stock, key=stock.get)]
            results.append([stock[workers[0]], measure(f"nnunet-ext predict {own} -o ours", root)])
        masks = [path for path in (root / "stock").iterdir() if path.suffix != ".json"]
        equal = np.mean(
            [np.mean(read_image(path).pixels == read_image(root / "ours" / path.name).pixels) for path in masks]
        )
        report_turns(f"predict, {title}, {trainer[13:]}", results, f"{equal:.4%} equal; {workers[0]} workers")


def _workers(device: torch.device) -> list[int]:
    return [3] if device.type == "cuda" else [0, 1]


def volumes(root: Path, device: torch.device, hearts: object, count: int, turns: int) -> None:
    flags = prepare(root, 1, hearts, count, 1, TRAINERS)
    race(root, f"{count} volumes", flags, TRAINERS, _workers(device), device, turns)


def pictures(root: Path, device: torch.device, count: int, turns: int) -> None:
    """Many pictures with five folds, and one picture with one fold, which is nearly all start-up."""
    write_pictures(root / "pictures", [(384, 288)] * max(5, count))
    described = own_folder.describe(root / "pictures/images", root / "pictures/masks")
    flags = prepare(root, 2, described, count, 5, TRAINERS, size=128)
    race(root, f"{count} pictures, 5 folds", flags, TRAINERS, _workers(device), device, turns)
    (root / "one").mkdir()
    shutil.copy(min((root / "in2").iterdir()), root / "one")
    race(root, "1 picture", "-i one -d 2 -c timed -f 0", TRAINERS, [0], device, turns)
