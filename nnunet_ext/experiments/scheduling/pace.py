"""What the parts of a fold cost on this machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pace:
    """Times are in seconds, and memory is in bytes at its peak."""

    epochs: int
    start: float
    epoch: float
    """With its validation steps and its checkpoint."""
    validation_case: float
    """Of the final validation."""
    gpu_memory: int
    memory: int = 0
    """Of the process and its workers, which only their parent can tell."""

    def seconds(self, *, epochs_done: int, validation_cases: int) -> float:
        """What is left of a fold."""
        return self.start + (self.epochs - epochs_done) * self.epoch + validation_cases * self.validation_case
