import pytest
from helpers import EDLDNET, LITE, command, snapshot

from nnunet_ext import cross_validate
from nnunet_ext.errors import InputError
from nnunet_ext.experiments import estimate
from nnunet_ext.experiments.scheduling.pace import Pace
from nnunet_ext.planning.configure import configure

PACE = Pace(epochs=10, start=20, epoch=100, validation_case=30, gpu_memory=0, memory=2**31)


@pytest.fixture
def timed(monkeypatch):
    """The runs that were timed. Each gets `PACE`."""
    runs = []
    monkeypatch.setattr(estimate, "_time", lambda job, *_: runs.append(job.run.name) or PACE)
    return runs


@pytest.mark.slow
@pytest.mark.parametrize("trainer", [LITE, "nnUNetTrainer_1epoch"])
def test_real_steps_are_timed_and_leave_no_results(datasets, monkeypatch, trainer):
    monkeypatch.setenv("nnUNet_n_proc_DA", "1")
    configure(1, "quick", {"epochs": 20, "iterations_per_epoch": 1})
    folds = cross_validate(1, trainer, "quick", device="cpu", estimate=True)
    assert folds["fold"].tolist() == [0, 1, 2, 3, 4] and (folds["seconds"] > 1).all()
    assert folds["memory"].between(2**27, 2**32).all() and not folds["gpu_memory"].any()
    assert not snapshot(datasets / "nnUNet_results")


def test_the_whole_study_takes_as_long_as_its_busiest_slot(datasets, timed, capsys):
    assert command(f"cv 1 -tr {EDLDNET} -c quick --jobs 2 -device cpu --estimate") == 0
    printed = capsys.readouterr().out
    assert printed.count("18 min") == 5  # 20 s + 10 x 100 s + 2 x 30 s
    assert "about 54 min and up to 4.0 GB of memory, with 2 of the 5 unfinished folds at a time" in printed


def test_the_folds_and_seeds_of_a_run_are_timed_once(datasets, timed):
    folds = cross_validate(1, [EDLDNET, LITE], "quick", seeds=[1, 2], device="cpu", estimate=True)
    assert len(folds) == 20 and len(timed) == 2


@pytest.mark.slow
def test_only_what_is_left_counts(results, timed):
    [summary] = results.glob(f"nnUNet_results/*/{EDLDNET}*/fold_1/validation/summary.json")
    summary.unlink()
    folds = cross_validate(1, EDLDNET, "learnt", folds=[0, 1, 2], device="cpu", estimate=True)
    assert dict(zip(folds["fold"], folds["seconds"], strict=True)) == {1: 80, 2: 1080}


def test_an_estimate_for_other_machines_is_refused(datasets):
    with pytest.raises(InputError, match="for this machine"):
        cross_validate(1, EDLDNET, "quick", list_only=True, estimate=True)
