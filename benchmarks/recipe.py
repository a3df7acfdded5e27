"""The runs behind docs/fast-recipe.md, through the stock commands, on fold 0 and one core. Safe to repeat."""

import os
import resource
import shutil
import subprocess
from typing import NamedTuple

import cyclopts

from nnunet_ext._utils.storage import read_json, write_json
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.folders import DEFAULT_PLANS
from nnunet_ext.workspace.runs import Run

_ONE_CORE = {"LOKY_MAX_CPU_COUNT": "1", "OMP_NUM_THREADS": "1", "nnUNet_n_proc_DA": "0"}
_FOR_ALL = "seed=0 edldnet.encoder=resnet18 xccnet.width=8"


class Trial(NamedTuple):
    data: str
    network: str
    name: str
    settings: str


def _own_recipe(epochs: int, steps: int) -> str:
    """A trainer's default, cut to about the training time of its run under the fast recipe."""
    return f"epochs={epochs} iterations_per_epoch={steps} validation_iterations=1"


_SHORT = "recipe=fast epochs=3"
TRIALS = (
    Trial("acdc", "XCCNet", "own_100", _own_recipe(5, 20)),
    Trial("acdc", "XCCNet", "shorter", "recipe=fast epochs=2"),
    Trial("acdc", "EDLDNet", "short", _SHORT),
    Trial("acdc", "ExtBaseline", "short", _SHORT),
    Trial("acdc", "ExtBaseline", "no_muon", f"{_SHORT} optimizer=own"),
    Trial("acdc", "ExtBaseline", "instance", f"{_SHORT} unet_norm=instance"),
    Trial("acdc", "ExtBaseline", "mirrored", f"{_SHORT} mirroring=true"),
    Trial("acdc", "ExtBaseline", "no_warmup", f"{_SHORT} warmup=0 schedule=poly"),
    Trial("acdc", "ExtBaseline", "foreground", f"{_SHORT} foreground_share=0.67"),
    Trial("clinicdb", "ExtBaseline", "short", _SHORT),
    Trial("clinicdb", "ExtBaseline", "own_5", _own_recipe(1, 5)),
    Trial("clinicdb", "XCCNet", "shorter", "recipe=fast epochs=2"),
    Trial("clinicdb", "XCCNet", "own_50", _own_recipe(5, 10)),
)


def main(acdc: int, clinicdb: int) -> None:
    """Train whatever is missing, and print a table row for each run.

    Args:
        acdc: The id of the converted ACDC.
        clinicdb: The id of the converted CVC-ClinicDB.
    """
    ids = {"acdc": acdc, "clinicdb": clinicdb}
    print("| Data | Network | Settings | Core-minutes | Dice |\n|---|---|---|---|---|")
    for trial in TRIALS:
        minutes, dice = _result(StoredDataset.find(ids[trial.data]), trial)
        print(f"| {trial.data} | {trial.network} | `{trial.settings}` | {minutes:.1f} | {dice:.3f} |", flush=True)


def _result(dataset: StoredDataset, trial: Trial) -> tuple[float, float]:
    """The core-minutes of `nnUNetv2_train`, its final validation included, and that validation's Dice."""
    run = Run(dataset.name, f"nnUNetTrainer{trial.network}", DEFAULT_PLANS, f"bench_{trial.name}")
    fold = run.fold(0)
    timing = fold.folder / "core_seconds.json"
    if not timing.is_file():
        shutil.rmtree(fold.folder, ignore_errors=True)  # the time of an interrupted run is unknown
        _call(f"nnunet-ext configure {dataset.id} --name {run.configuration} --set {_FOR_ALL} {trial.settings}")
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        _call(f"nnUNetv2_train {dataset.id} {run.configuration} 0 -tr {run.trainer} -device cpu")
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        write_json(timing, {"user": after.ru_utime - before.ru_utime, "system": after.ru_stime - before.ru_stime})
    return sum(read_json(timing).values()) / 60, read_json(fold.summary_file)["foreground_mean"]["Dice"]


def _call(command: str) -> None:
    subprocess.run(command.split(), env=os.environ | _ONE_CORE, stdout=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    cyclopts.run(main)
