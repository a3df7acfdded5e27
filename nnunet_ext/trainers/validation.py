"""Our trainers' final validation, which also records how confident the network was of each case."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from torch import Tensor

from nnunet_ext._utils.storage import PARTIAL
from nnunet_ext.compat.training import quick_validation
from nnunet_ext.inference.windows import BatchedPredictor
from nnunet_ext.planning.stock import PROCESSES
from nnunet_ext.trust.confidence import measure_confidence
from nnunet_ext.trust.familiarity import familiar_to
from nnunet_ext.trust.outcomes import record_confidences
from nnunet_ext.workspace.labels import Labels
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName


@contextmanager
def final_validation(run: Run, fold: FoldName, labels: Labels, *, rank: int, ranks: int) -> Iterator[None]:
    """For `perform_actual_validation`, in each process of DDP.

    Each process predicts a part of the cases, and leaves their confidences in a file. If the others waited to hand
    them over while the first scores all cases, NCCL could time out.
    """
    parts = [run.fold(fold).folder / f"{PARTIAL}confidences-{number}" for number in range(ranks)]
    lock = Lock()

    def measure(case: str, logits: Tensor) -> None:
        line = json.dumps([case, measure_confidence(logits, labels)])
        with lock, parts[rank].open("a") as file:
            file.write(f"{line}\n")

    parts[rank].write_text("")
    run.fold(fold).summary_file.unlink(missing_ok=True)  # it marks a finished validation
    with quick_validation(BatchedPredictor, PROCESSES, measure):
        yield
    if rank == 0 and run.started:  # `--val` can validate a lone checkpoint, which nothing could predict with
        record_confidences(
            run, fold, dict(json.loads(line) for part in parts for line in part.read_text().splitlines())
        )
        familiar_to(run)  # stores it, while the preprocessed data is at hand
    for part in parts if rank == 0 else ():
        part.unlink()
