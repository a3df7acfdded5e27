"""One fold's training as a job."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from nnunet_ext.workspace.fold import Fold
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName


@dataclass(frozen=True)
class Job:
    run: Run
    fold_name: FoldName
    npz: bool = False
    after: Run | None = None
    """A cascade's previous stage."""

    @property
    def fold(self) -> Fold:
        return self.run.fold(self.fold_name)

    @property
    def title(self) -> str:
        return f"{self.run.name} fold {self.fold_name}"

    @property
    def log(self) -> Path:
        return self.run.log_file(self.fold_name)

    @property
    def finished(self) -> bool:
        return self.fold.is_finished(self.run.data.splits(), probabilities=self.npz)

    def command(self, device: str, gpus: int) -> str:
        """nnU-Net's own, for a POSIX shell. It is safe to repeat."""
        run = self.run
        words = ["nnUNetv2_train", run.dataset, run.configuration, str(self.fold_name), "-tr", run.trainer]
        words += ["-p", run.plans, "-device", device, "--val" if self.fold.trained else "--c"]
        if self.npz:
            words.append("--npz")
        if gpus > 1:
            words += ["-num_gpus", str(gpus)]
        return shlex.join(words)


def last_words(log: Path) -> list[str]:
    """Of a failed training's log: our error message, which may have several lines, or else whatever came last."""
    lines = log.read_text(errors="replace").splitlines()[-15:] if log.is_file() else ["It never started."]
    starts = [number for number, line in enumerate(lines) if line.startswith("Error: ")]
    return lines[starts[-1] :] if starts else lines[-4:]
