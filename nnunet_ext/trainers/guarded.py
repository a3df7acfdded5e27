"""nnU-Net's training loop, made to survive kills, full disks, divergence and a repeated command."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from nnunet_ext._utils.distributed import get_global_rank
from nnunet_ext._utils.storage import PARTIAL, replacing
from nnunet_ext.compat.torch_internals import compilation_error, copies_of, restore
from nnunet_ext.compat.training import PublicHooks, atomic_json
from nnunet_ext.errors import InputError
from nnunet_ext.workspace.fold import FINAL, LATEST, Fold

SAVE_SECONDS = 300
_ECHO_SECONDS = 1  # when DDP's parent process ends, each of its threads may send the ranks a SIGINT
_BAD_STEPS = 20  # in float16 a few losses may overflow, and GradScaler skips those steps
# nnU-Net's checkpoint has no room for this, but it stores the optimiser's parameter groups whole.
_UNFINISHED = "unfinished_epoch"


class GuardedTrainer(PublicHooks):
    """Can stop after any step, and resumes at the next one. docs/long-runs.md lists what it guards against."""

    network: Any
    current_epoch: int
    num_iterations_per_epoch: int
    _resuming = False
    """The next checkpoint to be loaded is that of `--c`."""
    _resumed = False
    _signal = 0
    _signalled_at = 0.0
    _bad_steps = 0
    _statistics: tuple[torch.Tensor, ...] = ()
    """BatchNorm's. GradScaler keeps an overflow from the parameters, but not from these."""

    def __init__(
        self, plans: dict[str, Any], configuration: str, fold: int | str, dataset_json: dict[str, Any], device: Any
    ) -> None:
        self._resuming = plans["continue_training"]
        super().__init__(plans, configuration, fold, dataset_json, device)
        self._fold = Fold(Path(self.output_folder))
        self._losses: list[float] = []  # of this epoch's steps
        self._earlier_seconds = 0.0  # of this epoch, before it was resumed
        self._saved_at = time.monotonic()

    def holding_the_fold(self) -> AbstractContextManager[None]:
        return self._fold.locked() if get_global_rank() == 0 else nullcontext()

    def run_training(self) -> None:
        with self.holding_the_fold(), self._deferring_signals():
            if self._fold.has_results and not self._resumed:
                raise InputError(
                    f"{self.output_folder} already has results. Add --c to resume it, or --val to validate it. "
                    "To start again, delete that folder, or train under a new configuration name."
                )
            self._resuming = False
            for leftover in self._fold.folder.glob(f"{PARTIAL}*") if get_global_rank() == 0 else ():
                leftover.unlink()
            super().run_training()
        if self._agreed(self._signal):  # it came after the last step
            sys.exit(128 + (self._signal or signal.SIGTERM))

    def on_train_start(self) -> None:
        with atomic_json():
            super().on_train_start()
        self._statistics = tuple(buffer for name, buffer in self.network.named_buffers() if ".running_" in name)
        self._saved_at = time.monotonic()

    # Steps

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.logger.get_value("epoch_start_timestamps", None)[-1] -= self._earlier_seconds
        self.num_iterations_per_epoch -= len(self._losses)

    def train_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        self._between_steps()
        earlier = copies_of(self._statistics)
        result = self._compiled_if_possible(super().train_step, batch)
        self._losses.append(float(result["loss"]))
        self._bad_steps = 0 if math.isfinite(self._losses[-1]) else self._bad_steps + 1
        if self._bad_steps:
            restore(self._statistics, earlier)
        return result

    def on_train_epoch_end(self, train_outputs: list[dict[str, Any]]) -> None:
        self.num_iterations_per_epoch = len(self._losses)
        super().on_train_epoch_end([{"loss": np.array(loss, np.float32)} for loss in self._losses])

    def validation_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        self._between_steps()
        return self._compiled_if_possible(super().validation_step, batch)

    def _compiled_if_possible(self, step: Callable[[Any], dict[str, Any]], batch: dict[str, Any]) -> dict[str, Any]:
        """`torch.compile` fails at the first step without a C compiler, without `Python.h`, or on an old card."""
        try:
            return step(batch)
        except compilation_error() as error:
            cause = str(error).strip().partition("\n\n")[0]
            self.print_to_log_file(f"Going on without torch.compile, which failed: {cause}")
        torch.compiler.set_stance("force_eager")
        return step(batch)

    def on_epoch_end(self) -> None:
        self._losses, self._earlier_seconds = [], 0.0
        super().on_epoch_end()

    def _between_steps(self) -> None:
        diverged = -1
        verdict = self._agreed(diverged if self._bad_steps >= _BAD_STEPS else self._signal)
        if verdict == diverged:
            raise self._divergence(f"The loss wasn't finite in {_BAD_STEPS} steps in a row")
        if verdict or time.monotonic() - self._saved_at > SAVE_SECONDS:
            self._save_unfinished_epoch()
        if verdict:
            self.print_to_log_file(f"Stopped by {signal.Signals(verdict).name}. Add --c to resume.")
            sys.exit(128 + verdict)

    def _agreed(self, verdict: int) -> int:
        """The first verdict of any process that isn't 0, so that all stop at the same step."""
        if not self.is_ddp:
            return verdict
        verdicts = torch.zeros(dist.get_world_size(), dtype=torch.int32, device=self.device)
        verdicts[dist.get_rank()] = verdict
        dist.all_reduce(verdicts)
        return next(filter(None, verdicts.tolist()), 0)

    @contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        def note(number: int, _: Any) -> None:
            repeated = number == self._signal == signal.SIGINT
            if repeated and time.monotonic() - self._signalled_at > _ECHO_SECONDS:  # a second Ctrl-C doesn't wait
                raise KeyboardInterrupt
            if not repeated:
                self._signal, self._signalled_at = number, time.monotonic()

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _divergence(self, symptom: str) -> InputError:
        kept = "The last good checkpoint is kept." if self._fold.checkpoints else "No checkpoint was written."
        return InputError(
            f"{symptom}, in epoch {self.current_epoch}. {kept} Likely causes: a learning rate that is too high, NaN or "
            "huge values in the images, or an overflow of float16 (try precision=bfloat16 in a new configuration)."
        )

    # Checkpoints

    def save_checkpoint(self, filename: str) -> None:
        if get_global_rank() != 0:
            return
        if self.disable_checkpointing:
            super().save_checkpoint(filename)
            return
        if not torch.stack([tensor.isfinite().all() for tensor in self.network.state_dict().values()]).all():
            raise self._divergence("The weights are no longer finite")
        try:
            with replacing(Path(filename)) as partial:
                super().save_checkpoint(str(partial))
        except (OSError, RuntimeError) as error:  # torch reports a failed write as the latter
            raise InputError(
                f"{filename} couldn't be written. Is the disk full? The earlier checkpoints are whole: make room and "
                f"resume with --c. ({error})"
            ) from error

    def _save_unfinished_epoch(self) -> None:
        """nnU-Net saves only after an epoch. So save as after the last one, with a note of this one's steps."""
        log, group = self.logger.get_checkpoint(), self.optimizer.param_groups[0]
        group[_UNFINISHED] = {"losses": self._losses, "seconds": time.time() - log["epoch_start_timestamps"][-1]}
        self.logger.load_checkpoint({key: values[: self.current_epoch] for key, values in log.items()})
        self.current_epoch -= 1
        try:
            self.save_checkpoint(str(self._fold.folder / LATEST))
        finally:
            self.current_epoch += 1
            self.logger.load_checkpoint(log)
            del group[_UNFINISHED]
        self._saved_at = time.monotonic()

    def load_checkpoint(self, filename_or_checkpoint: str) -> None:
        asked = Path(filename_or_checkpoint)
        resuming = self._resuming and asked in self._fold.checkpoints
        super().load_checkpoint(str(self._newest_whole_checkpoint() if resuming else asked))
        self._resuming, self._resumed = False, asked.parent == self._fold.folder
        unfinished = self.optimizer.param_groups[0].pop(_UNFINISHED, {})
        self._losses, self._earlier_seconds = unfinished.get("losses", []), unfinished.get("seconds", 0.0)

    def _newest_whole_checkpoint(self) -> Path:
        progress = {}
        for path in self._fold.checkpoints:
            try:
                checkpoint = torch.load(path, map_location="cpu", weights_only=False, mmap=True)
            except Exception:  # a damaged file fails anywhere in zip or pickle
                self.print_to_log_file(f"{path} is damaged, and is passed over.")
                continue
            steps = len(checkpoint["optimizer_state"]["param_groups"][0].get(_UNFINISHED, {}).get("losses", ()))
            progress[path] = checkpoint["current_epoch"], steps, path.name == FINAL
        if not progress:
            raise InputError(f"Every checkpoint in {self.output_folder} is damaged. Delete that folder to start again.")
        return max(progress, key=progress.__getitem__)
