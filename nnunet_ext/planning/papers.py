"""How a configuration differs from the paper whose protocol it follows."""

import math
from typing import Any

from nnunet_ext import registry
from nnunet_ext.planning.stock import training_slices
from nnunet_ext.settings import Settings, as_text
from nnunet_ext.workspace.dataset import StoredDataset

_FREE = ("paper", "seed", "precision", "validation_iterations", "patch_size", "mirroring")
"""Settings that no paper fixes."""


def differences(settings: Settings, *, steps: int, paper_split: bool) -> list[str]:
    """Whatever differs from the paper that `settings` names, whose epoch has `steps` steps on this data."""
    assert settings.paper is not None
    protocol = registry.PAPERS[settings.paper]
    section = registry.network_of_paper(settings.paper).section
    expected = Settings().updated({**protocol.settings, "iterations_per_epoch": steps}).resolved({}, section)
    actual = settings.resolved({}, section).values()
    found = []
    for key, value in expected.values().items():
        if actual[key] != value and key not in _FREE:
            found.append(f"{key}={as_text(actual[key])}, where the paper has {as_text(value)}.")
    if not paper_split:
        found.append("The data set wasn't converted with this paper's split.")
    return [*found, *protocol.differences]


def epoch_of_paper(dataset: StoredDataset, plans: dict[str, Any], paper: str) -> tuple[int, bool]:
    """The number of steps in an epoch of the paper, and whether the data set has the paper's split."""
    protocol = registry.PAPERS[paper]
    split = dataset.raw.description().get("paper_split", {})
    if paper == "redlesion" and dataset.raw.references("Ts").is_dir():  # it has no converter
        split = {"paper": paper, "fold": "all"}
    paper_split = split.get("paper") == paper
    samples = protocol.samples_per_epoch or training_slices(dataset, plans, split["fold"] if paper_split else 0)
    return math.ceil(samples / protocol.settings["batch_size"]), paper_split
