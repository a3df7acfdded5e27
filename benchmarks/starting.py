"""`configure` and the start of `cv` against nnU-Net's own commands, on a small data set and on two large ones."""

import contextlib
import io
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import torch
from measuring import Measurement, measure, report_turns, variables
from pictures import write_pictures

from nnunet_ext._utils.machine import cores
from nnunet_ext.datasets.sources import folder as own_folder
from nnunet_ext.datasets.writer import write_dataset

TRAINER = "nnUNetTrainerXCCNetLite"


def preparing(root: Path, command: str) -> Measurement:
    shutil.rmtree(root / "nnUNet_preprocessed", ignore_errors=True)
    return measure(command, root)


def reaching_the_first_epoch(root: Path, command: str) -> Measurement:
    def has_begun() -> bool:
        return any("Epoch 0" in log.read_text() for log in root.glob("nnUNet_results/*/*/*/training_log_*"))

    measurement = measure(command, root, until=has_begun)
    shutil.rmtree(root / "nnUNet_results")
    return measurement


def time_data_set(root: Path, title: str, described: object, device: torch.device, turns: int) -> None:
    with patch.dict(os.environ, variables(root)), contextlib.redirect_stdout(io.StringIO()):
        write_dataset(described, 1)
    workers = min(8, cores())
    commands = (
        f"nnUNetv2_plan_and_preprocess -d 1 -c 2d -np {workers} -npfp {workers}",
        "nnunet-ext configure 1 --name 2d",
    )
    report_turns(f"configure, {title}", [[preparing(root, command) for command in commands] for _ in range(turns)])
    trainer = f"-tr {TRAINER} -device {device.type}"
    commands = f"nnUNetv2_train 1 2d 0 {trainer}", f"nnunet-ext cv 1 -f 0 {trainer}"
    results = [[reaching_the_first_epoch(root, command) for command in commands] for _ in range(turns)]
    report_turns(f"cv's start, {title}", results)


def run(root: Path, device: torch.device, hearts: object, turns: int) -> None:
    for count in (20, 2000):
        own = root / f"starting{count}"
        write_pictures(own, [(256, 192)] * count)
        time_data_set(own, f"{count} pictures", own_folder.describe(own / "images", own / "masks"), device, turns)
    time_data_set(root / "starting", "hearts", hearts, device, turns)
