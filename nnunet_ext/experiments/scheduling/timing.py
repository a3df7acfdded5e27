"""Times a few real steps of one fold and a part of its final validation, in a process of its own."""

import json
import math
import multiprocessing
import sys
import time
from collections.abc import Callable, Generator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.run.run_training import get_trainer_from_args

from nnunet_ext._utils.machine import WORKER_START_METHOD
from nnunet_ext._utils.storage import write_json
from nnunet_ext.compat.training import quick_validation, validating_only
from nnunet_ext.errors import report_without_traceback
from nnunet_ext.experiments.scheduling.pace import Pace
from nnunet_ext.experiments.scheduling.worker import use_allotted_cores
from nnunet_ext.planning.stock import PROCESSES
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName

_WARM_UP_STEPS = 2  # they allocate memory, choose kernels and compile
_TRAINING_SECONDS = 12.0
_VALIDATION_STEP_SECONDS = 1.0
_FINAL_VALIDATION_SECONDS = 6.0


def measure(run: Run, fold: FoldName, device: torch.device, launched_at: float) -> Pace:
    """Start the fold as `cv` would, and time each of its parts. It writes to `nnUNet_results`.

    Args:
        run: The trainer and configuration.
        fold: The fold whose cases to use.
        device: Where to train.
        launched_at: When this process was started, by `time.time`.
    """
    trainer = get_trainer_from_args(run.dataset, run.configuration, fold, run.trainer, run.plans, device=device)
    torch.backends.cudnn.benchmark = True  # as nnU-Net's command sets it
    try:
        trainer.on_train_start()
        return _pace_of(trainer, launched_at)
    finally:
        for loader in (trainer.dataloader_train, trainer.dataloader_val):
            if isinstance(loader, Generator):  # ours, whose workers would keep this process from ending
                loader.close()


def _pace_of(trainer: Any, launched_at: float) -> Pace:
    epochs, steps = trainer.num_epochs, trainer.num_iterations_per_epoch
    validation_steps = trainer.num_val_iterations_per_epoch
    trainer.on_epoch_start()
    trainer.on_train_epoch_start()

    def train() -> None:
        trainer.train_step(next(trainer.dataloader_train))

    @torch.no_grad()
    def validate() -> None:
        trainer.validation_step(next(trainer.dataloader_val))

    warm_up_steps = min(_WARM_UP_STEPS, epochs * steps - 1)
    for _ in range(warm_up_steps):
        train()
    until_warm = time.time() - launched_at
    step = _seconds_for_each(train, _TRAINING_SECONDS, most=epochs * steps - warm_up_steps)
    trainer.on_validation_epoch_start()
    validate()  # warms up
    validation_step = _seconds_for_each(validate, _VALIDATION_STEP_SECONDS, most=validation_steps)
    saving = _seconds(lambda: trainer.save_checkpoint(str(Path(trainer.output_folder, "timed.pth"))))
    return Pace(
        epochs=epochs,
        start=max(0.0, until_warm - warm_up_steps * step),
        epoch=steps * step + validation_steps * validation_step + saving,
        validation_case=_seconds_for_each_case(trainer),
        gpu_memory=torch.cuda.max_memory_reserved() if trainer.device.type == "cuda" else 0,
    )


def _seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _seconds_for_each(action: Callable[[], None], budget: float, *, most: int) -> float:
    """The mean time of an action that is repeated for `budget` seconds, and at `most` so many times."""
    times = [_seconds(action)]
    while sum(times) < budget and len(times) < most:
        times.append(_seconds(action))
    return sum(times) / len(times)


def _seconds_for_each_case(trainer: Any) -> float:
    """The mean time of the final validation for a case: really taken on a few, and scaled by the cases' sizes."""
    _, cases = trainer.do_split()
    data = trainer.dataset_class(trainer.preprocessed_dataset_folder, cases)
    pixels = {case: math.prod(data.load_case(case)[0].shape) for case in cases}
    by_size = sorted(cases, key=pixels.__getitem__)
    trainer.num_epochs = trainer.num_iterations_per_epoch = 1  # or a trainer may take the poor scores for a failure

    def seconds_for(chosen: list[str]) -> float:
        # In threads for nnU-Net's own trainers too, or the start of their processes would count for every case.
        with validating_only(trainer, chosen), quick_validation(nnUNetPredictor, PROCESSES, lambda *_: None):
            return _seconds(trainer.perform_actual_validation)

    timed = [by_size[len(by_size) // 2]]
    seconds = seconds_for(timed)
    affordable = min(len(cases), int(_FINAL_VALIDATION_SECONDS / seconds))
    if affordable > 1:
        timed = by_size[:: len(cases) // affordable][:affordable]
        seconds = seconds_for(timed)
    return seconds / sum(pixels[case] for case in timed) * sum(pixels.values()) / len(cases)


if __name__ == "__main__":
    multiprocessing.set_start_method(WORKER_START_METHOD)  # as in `worker`
    report_without_traceback()
    _run, _fold, _device, _launched_at, _output = json.loads(sys.argv[1])
    use_allotted_cores(_device, gpus=1)
    write_json(Path(_output), asdict(measure(Run(*_run), _fold, torch.device(_device), _launched_at)))
