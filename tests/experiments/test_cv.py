import os
import shlex
import sys
from pathlib import Path

import pytest
import torch
from drawn_results import write_log
from helpers import command, edit_plans, load, make_trainer, plans_file, snapshot

from nnunet_ext import Slurm, cross_validate, encoder_weights
from nnunet_ext._utils.storage import write_json
from nnunet_ext.cli.terminal import status_display
from nnunet_ext.errors import InputError
from nnunet_ext.experiments.scheduling import local, slurm, worker
from nnunet_ext.experiments.scheduling.jobs import Job
from nnunet_ext.experiments.scheduling.status import Board
from nnunet_ext.planning.configure import configure
from nnunet_ext.workspace.fold import FINAL
from nnunet_ext.workspace.runs import Run

EDLDNET, LITE = "nnUNetTrainerEDLDNet", "nnUNetTrainerXCCNetLite"


def fold_of(trainer, fold, configuration="learnt"):
    return Run("Dataset001_ACDC", trainer, "nnUNetPlans", configuration).fold(fold)


def test_skips_what_is_finished_validates_what_lacks_it_and_outlives_a_failure(results, capsys):
    fold_of(EDLDNET, 1).predictions()[0].unlink()
    (fold_of(LITE, 0).folder / FINAL).write_bytes(b"cut off")
    (fold_of(LITE, 0).folder / "checkpoint_best.pth").unlink()
    untouched = {**snapshot(fold_of(EDLDNET, 0).folder), **snapshot(fold_of(LITE, 1).folder)}
    weights = (fold_of(EDLDNET, 1).folder / FINAL).stat().st_mtime_ns
    assert command(f"cv 1 -tr {EDLDNET} {LITE} -c learnt -f 0 1 -device cpu") == 1
    printed = capsys.readouterr()
    assert "3 of 4 folds are done, 1 failed" in printed.out and "Error: Every checkpoint" in printed.err
    assert fold_of(EDLDNET, 1).validated and (fold_of(EDLDNET, 1).folder / FINAL).stat().st_mtime_ns == weights
    assert untouched == {**snapshot(fold_of(EDLDNET, 0).folder), **snapshot(fold_of(LITE, 1).folder)}
    assert cross_validate("Dataset001_ACDC", EDLDNET, "learnt", folds=[0, 1])["state"].tolist() == ["done", "done"]


def test_a_stock_trainer_resumes_past_a_cut_off_checkpoint(datasets, threads):
    trainer = make_trainer("_1epoch")
    trainer.num_iterations_per_epoch = trainer.num_val_iterations_per_epoch = 1
    trainer.run_training()
    final = Path(trainer.output_folder, FINAL)
    final.write_bytes(final.read_bytes()[:999])
    job = Job(Run("Dataset001_ACDC", "nnUNetTrainer_1epoch", "nnUNetPlans", "quick"), 0, npz=True)
    worker._work(job, "cpu", 1)
    assert job.finished and len(list(final.parent.glob("validation/*.npz"))) == 2


def test_the_list_has_a_quoted_command_for_each_unfinished_fold_and_seed(results, capsys):
    plans = load(plans_file(results))
    edit_plans(results, "it's 3d", {**plans["configurations"]["2d"], "patch_size": [2, 40, 56]})
    data = snapshot(plans_file(results).with_name("nnUNetPlans_2d"))
    assert command(f"""cv 1 -tr {EDLDNET} nnUNetTrainer -c learnt "it's 3d" -f 1 2 --npz --list""") == 0
    printed = capsys.readouterr()
    commands = [shlex.split(line) for line in printed.out.splitlines()]
    assert len(commands) == 5 and f"Skipped {EDLDNET} on it's 3d" in printed.err
    assert commands[1] == [
        "nnUNetv2_train",
        "Dataset001_ACDC",
        "it's 3d",
        *["1", "-tr", "nnUNetTrainer", "-p", "nnUNetPlans", "-device", "cuda", "--c", "--npz"],
    ]

    assert len(cross_validate(1, [LITE], ["learnt"], seeds=[1, 2], list_only=True)) == 10
    seeded = make_trainer("XCCNetLite", "learnt_seed2")
    assert (seeded.settings.seed, seeded.num_iterations_per_epoch, seeded.configuration_manager.patch_size) == (
        2,
        40,
        [40, 40],
    )
    assert data == snapshot(plans_file(results).with_name("nnUNetPlans_2d"))


def test_a_cascades_first_stage_gets_the_next_ones_data(datasets):
    edit_plans(datasets, "first", {"inherits_from": "2d", "next_stage": "second"})
    edit_plans(datasets, "second", {"inherits_from": "2d", "data_identifier": "next", "previous_stage": "first"})
    cross_validate(1, ["nnUNetTrainer"], ["first"], list_only=True)
    assert len(list(plans_file(datasets).with_name("next").glob("*.pkl"))) == 10


def test_resenc_plans_are_made_when_they_are_missing(datasets):
    [line] = cross_validate(1, ["nnUNetTrainer"], plans=["nnUNetResEncUNetMPlans"], folds=[0], list_only=True)[
        "command"
    ]
    assert (
        "-p nnUNetResEncUNetMPlans" in line and plans_file(datasets).with_name("nnUNetResEncUNetMPlans.json").is_file()
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-tr nnUNetTrainerEDLD", "no trainer"),
        (f"-tr {LITE} -c quik", "no configuration 'quik'"),
        (f"-tr {LITE} -f 5", "no fold 5"),
        (f"-tr {LITE} -f x", "A fold is a number"),
        (f"-tr {LITE} --partition gpu", "need --slurm"),
    ],
)
def test_a_mistake_is_refused_before_any_fold_starts(datasets, words, message):
    with pytest.raises(InputError, match=message):
        command(f"cv 1 {words}")
    assert not (datasets / "nnUNet_results").exists()


def test_folds_are_spread_over_the_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5,GPU-ab,7")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)

    def gpus(each, at_once=None):
        return [slot["CUDA_VISIBLE_DEVICES"] for slot in local.make_slots("cuda", each, at_once, jobs=20)]

    assert gpus(1) == ["2", "5", "GPU-ab", "7"] and gpus(2) == ["2,5", "GPU-ab,7"] and gpus(3, 2) == ["2,5,GPU-ab"] * 2


def test_the_users_number_of_threads_is_kept(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert local.make_slots("cpu", 1, None, jobs=1)[0]["OMP_NUM_THREADS"] == "3"


@pytest.mark.parametrize("seconds", [[60.0], [9000.0, 60.0], [60.0, 9000.0, 60.0]])
def test_the_table_shows_progress_and_time_left_whenever_the_computer_slept(datasets, capsys, seconds):
    jobs = [Job(Run("Dataset001_ACDC", LITE, "nnUNetPlans", "quick"), fold) for fold in (0, 1)]
    jobs[0].fold.folder.mkdir(parents=True)
    write_json(jobs[0].fold.folder / "debug.json", {"num_epochs": str(len(seconds) + 10)})
    write_log(jobs[0].fold.folder, seconds)
    with status_display() as watch:
        Board(watch).show({jobs[0]: "running", jobs[1]: "waiting"}, slots=1)
    printed = capsys.readouterr().out
    assert f"running {len(seconds)}/{len(seconds) + 10}, 10 min left" in printed
    assert f"about {len(seconds) + 20} min of training left" in printed


@pytest.mark.skipif(os.name == "nt", reason="uses shell scripts")
def test_slurm_gets_one_array_after_the_download_and_nothing_twice(datasets, monkeypatch):
    scripts = {
        "sbatch": f'cat "$1" >> {datasets}/submitted; env > {datasets}/variables; echo Submitted batch job 7',
        "squeue": f'test -e {datasets}/submitted && printf "7_0 PENDING\\n7_1 RUNNING\\n"; true',
        "srun": "",
    }
    for name, script in scripts.items():
        (datasets / name).write_text(f"#!/bin/sh\n{script}\n")
        (datasets / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{datasets}:{os.environ['PATH']}")
    for name in ("SLURM_JOB_ID", "SLURM_CPU_BIND", "SLURM_CONF"):
        monkeypatch.setenv(name, "1")
    configure(1, "quick", {"edldnet.encoder": "resnet18", "edldnet.encoder_weights": "imagenet"})
    options = {"folds": [0, 1], "gpus": 2, "slurm": Slurm("long", "1-02:00", 6, ["mem=32G"], wait=False)}
    with pytest.raises(InputError, match="No starting weights"):
        cross_validate(1, [EDLDNET], ["quick"], **options)
    monkeypatch.setattr(encoder_weights, "fetch", lambda *_: None)
    for _ in range(2):
        assert cross_validate(1, [EDLDNET], ["quick"], **options)["state"].tolist() == ["waiting", "running"]
    submitted = (datasets / "submitted").read_text()
    wanted = ("array=0-1", "partition=long", "time=1560", "cpus-per-task=6", "gres=gpu:2", "mem=32G", "signal=USR2@90")
    assert all(submitted.count(f"#SBATCH --{option}") == 1 for option in wanted) and sys.executable in submitted
    assert [line for line in (datasets / "variables").read_text().split() if "SLURM_" in line] == ["SLURM_CONF=1"]


@pytest.mark.parametrize(
    ("text", "minutes"), [("90", 90), ("2:30", 3), ("12:00:00", 720), ("2-0", 2880), ("1-1:1", 1501)]
)
def test_slurms_forms_of_time(text, minutes):
    assert slurm._minutes(text) == minutes
