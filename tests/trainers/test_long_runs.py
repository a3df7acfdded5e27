"""Kills, mistakes and full disks lose nothing."""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from helpers import edit_plans, load, make_trainer, plans_file, predictor_of, resumed, same_weights, snapshot, trained
from kill_training import torment

from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError
from nnunet_ext.planning.configure import configure
from nnunet_ext.trainers import guarded
from nnunet_ext.trainers.batches import batches
from nnunet_ext.workspace.fold import BEST, FINAL, LATEST, Fold
from nnunet_ext.workspace.history import read_epochs

pytestmark = pytest.mark.usefixtures("datasets")
SEEDED = {"seed": 5, "epochs": 3, "iterations_per_epoch": 3}


def on_call(trainer, number, action):
    """Run `action` in the network's forward pass with this number, from 1. An epoch here has 3 + 1."""
    if not trainer.was_initialized:
        trainer.initialize()
    calls = iter(range(1, 10_000))
    trainer.network.register_forward_pre_hook(lambda *_: action() if next(calls) == number else None)


def interrupted(call, number=signal.SIGTERM):
    trainer = make_trainer()
    on_call(trainer, call, lambda: os.kill(os.getpid(), number))
    with pytest.raises(SystemExit) as stop:
        trainer.run_training()
    assert stop.value.code == 128 + number and not multiprocessing.active_children()
    return Path(trainer.output_folder)


def unchanged(before):
    return all(path.is_file() and path.read_bytes() == content for path, content in before.items() if content)


@pytest.mark.parametrize(("call", "number", "workers"), [(2, "SIGTERM", "2"), (7, "SIGINT", "0"), (12, "SIGTERM", "0")])
@pytest.mark.slow
def test_a_signal_saves_and_the_resumed_run_is_the_undisturbed_one(monkeypatch, call, number, workers):
    configure(1, "quick", SEEDED)
    whole = trained()
    Path(whole.output_folder).rename(Path(whole.output_folder).with_name("aside"))
    monkeypatch.setenv("nnUNet_n_proc_DA", workers)
    folder = interrupted(call, getattr(signal, number))
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    trainer = resumed()
    trainer.run_training()
    assert same_weights(whole.network, trainer.network)
    for key in ("lrs", "train_losses", "val_losses"):
        assert trainer.logger.get_value(key, None) == whole.logger.get_value(key, None)
    assert [epoch.number for epoch in read_epochs(Fold(folder))] == [0, 1, 2]
    record = load(folder / "record.json")
    assert [start["epoch"] for start in record["starts"]] == [0, call // 4] and record["initial_weights"] == "none"
    assert record["starts"][0]["versions"]["torch"] in torch.__version__ and record["settings"]["seed"] == 5


def test_seeds_folds_and_unseeded_runs_differ():
    def first_batch(seed, fold=0):
        configure(1, "quick", {"seed": seed})
        trainer = make_trainer(fold=fold)
        trainer.on_train_start()
        return next(trainer.dataloader_train)["data"].sum().item(), next(trainer.network.parameters()).norm().item()

    draws = [first_batch(1), first_batch(2), first_batch(1, fold=1), first_batch("default"), first_batch("default")]
    assert len({value for draw in draws for value in draw}) == 10 and first_batch(1) == draws[0]


@pytest.mark.slow
def test_the_latest_checkpoint_is_never_old(monkeypatch):
    assert guarded.SAVE_SECONDS <= 600
    monkeypatch.setattr(guarded, "SAVE_SECONDS", 0)
    configure(1, "quick", SEEDED)
    trainer = make_trainer()
    on_call(trainer, 7, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.run_training()
    assert resumed()._steps_done == 5


@pytest.mark.slow
def test_resuming_takes_the_newest_whole_checkpoint():
    configure(1, "quick", SEEDED)
    folder = interrupted(6)
    assert resumed()._steps_done == 5
    swap = folder / "swap"
    (folder / BEST).rename(swap), (folder / LATEST).rename(folder / BEST), swap.rename(folder / LATEST)
    assert resumed()._steps_done == 5
    (folder / BEST).write_bytes((folder / BEST).read_bytes()[:5000])
    (folder / FINAL).write_bytes(b"")
    assert resumed()._steps_done == 3
    (folder / LATEST).write_bytes(b"")
    with pytest.raises(InputError, match="Every checkpoint"):
        resumed()


@pytest.mark.slow
def test_a_full_disk_leaves_the_previous_checkpoints_whole(monkeypatch):
    configure(1, "quick", SEEDED)
    folder = interrupted(6)
    before, trainer = snapshot(folder.parent), resumed()

    def fill_disk(_, name):
        Path(name).write_bytes(b"half")
        raise RuntimeError("file write failed")

    monkeypatch.setattr(torch, "save", fill_disk)
    with pytest.raises(InputError, match="disk full"):
        trainer.run_training()
    assert unchanged({path: content for path, content in before.items() if path.suffix == ".pth"})
    assert not list(folder.glob(".partial*"))


class TestRefusals:
    @pytest.fixture
    def before(self, datasets):
        trained()
        files = snapshot(datasets / "nnUNet_results")
        yield files
        assert unchanged({path: content for path, content in files.items() if "training_log" not in path.name})

    def test_starting_again_without_c(self, before):
        with pytest.raises(InputError, match=r"Add --c to resume.*delete that folder"):
            trained()

    def test_a_refused_training_keeps_the_wandb_folder(self, before, monkeypatch):
        kept = Path(make_trainer().output_folder, "wandb/run-1.wandb")
        kept.parent.mkdir()
        kept.write_text("the curves")
        monkeypatch.setenv("nnUNet_wandb_enabled", "1")
        monkeypatch.setattr("nnunetv2.training.logging.nnunet_logger.wandb", MagicMock())
        with pytest.raises(InputError, match="already has results"):
            trained()
        assert kept.read_text() == "the curves"

    def test_a_fold_that_the_split_lacks(self, before):
        with pytest.raises(InputError, match="no fold 5"):
            trained(fold=5)

    @pytest.mark.slow
    def test_a_fold_that_another_process_holds_until_it_dies(self, before):
        trainer = resumed()
        script = (
            "import sys; from nnunet_ext.workspace.fold import *\nwith Fold(Path(sys.argv[1])).locked(): input('.')"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", script, trainer.output_folder], **pipes) as holder:
            holder.stdout.read(1)
            for work in (trainer.run_training, trainer.perform_actual_validation):
                with pytest.raises(InputError, match="Another process"):
                    work()
            holder.kill()
        assert not Fold(Path(trainer.output_folder)).busy()

    @pytest.mark.parametrize(("fold", "resuming"), [(0, True), (1, False)])
    def test_changed_settings_plans_labels_or_splits(self, before, datasets, fold, resuming):
        def refused(path, change, message):
            original, content = path.read_bytes(), load(path)
            change(content)
            write_json(path, content)
            with pytest.raises(InputError, match=message):
                make_trainer(fold=fold, continue_training=resuming)
            path.write_bytes(original)

        plans = plans_file(datasets)
        refused(plans, lambda p: p["configurations"]["quick"]["nnunet_ext"].update(epochs=2), "epochs from 1 to 2")
        refused(plans, lambda p: p["configurations"]["2d"].update(spacing=[1, 1]), r"plans.spacing from \[1.5, 1.5\]")
        refused(plans.with_name("dataset.json"), lambda d: d["labels"].update(scar=4), "labels from")
        refused(plans.with_name("splits_final.json"), lambda s: s[1]["val"].pop(), "1 cases moved in fold 1")
        edit_plans(datasets, "other", {"inherits_from": "2d"})
        assert make_trainer(fold=fold, continue_training=resuming).fold == fold

    def test_configure_on_a_configuration_with_results_or_on_its_parent(self, before, datasets):
        plans = plans_file(datasets).read_bytes()
        for name, changes in ("quick", {"epochs": 9}), ("quick", {"schedule": "poly"}), ("2d", {"patch_size": "32,32"}):
            with pytest.raises(InputError, match="quick has results"):
                configure(1, name, changes)
        configure(1, "quick", {"epochs": 1})
        assert plans_file(datasets).read_bytes() == plans


@pytest.mark.parametrize(("steps", "symptom"), [(3, "weights are no longer finite"), (30, "20 steps in a row")])
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(steps, symptom):
    configure(1, "quick", {"epochs": 2, "iterations_per_epoch": steps, "patch_size": "16,16"})
    trainer = make_trainer("ExtBaseline")
    on_call(
        trainer,
        steps + 2,
        lambda: [parameter.data.fill_(torch.nan) for parameter in trainer.network.parameters()] and None,
    )
    with pytest.raises(InputError, match=f"{symptom}.*checkpoint is kept.*learning rate"):
        trainer.run_training()
    [kept] = Fold(Path(trainer.output_folder)).checkpoints
    assert all(value.isfinite().all() for value in torch.load(kept, weights_only=False)["network_weights"].values())


def test_an_overflow_that_the_optimiser_skips_leaves_batchnorm_finite():
    trainer = make_trainer()
    trainer.on_train_start()
    trainer.on_epoch_start()
    trainer.on_train_epoch_start()
    before = [buffer.clone() for buffer in trainer.network.buffers() if buffer.is_floating_point()]
    batch = next(trainer.dataloader_train)
    trainer.train_step({**batch, "data": torch.full_like(batch["data"], torch.inf)})
    after = [buffer for buffer in trainer.network.buffers() if buffer.is_floating_point()]
    assert before and all(map(torch.equal, before, after))


def test_an_error_in_a_worker_ends_the_workers():
    failing = batches((1 / 0 for _ in range(9)), [0], range(9), workers=1, pin_memory=False)
    with pytest.raises(ZeroDivisionError) as kept:
        next(failing)
    assert kept.traceback and not multiprocessing.active_children()


@pytest.mark.parametrize("network", ["EDLDNet", "XCCNet", "ExtBaseline"])
@pytest.mark.slow
def test_nan_logits_never_become_a_mask(network):
    trainer = trained(network)
    with pytest.raises(RuntimeError, match="Encountered inf"):
        predictor_of(trainer).predict_logits_from_preprocessed_data(torch.full((1, 1, 40, 56), torch.nan))
    next(trainer.network.parameters()).data.fill_(torch.nan)
    with pytest.raises(InputError, match="isn't finite"):
        trainer.perform_actual_validation()
    assert not list(Path(trainer.output_folder, "validation").iterdir())


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.slow
def test_cv_finishes_a_run_that_was_killed_during_a_save_and_then_terminated():
    assert torment(kills=2, seed=0) >= 1


def test_two_sigints_at_once_as_from_ddps_parent_still_save():
    configure(1, "quick", SEEDED)
    trainer = make_trainer("ExtBaseline")
    on_call(trainer, 2, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)] and None)
    with pytest.raises((SystemExit, KeyboardInterrupt)):
        trainer.run_training()
    assert resumed("ExtBaseline")._steps_done == 2


def test_a_training_goes_on_when_compilation_fails(monkeypatch):
    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler")

    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda network: compile_(network, backend=no_compiler))
    configure(1, "quick", {"patch_size": "16,16"})
    trainer = make_trainer("ExtBaseline")
    monkeypatch.setattr(trainer, "_do_i_compile", lambda: True)  # nnU-Net compiles only for a GPU
    with torch.compiler.set_stance("default"):
        trainer.run_training()
    assert Path(trainer.log_file).read_text().count("Going on without torch.compile") == 1
    assert Fold(Path(trainer.output_folder)).trained


def test_a_start_that_left_no_checkpoint_doesnt_bind_the_next_ones_ranks_and_folds():
    make_trainer("ExtBaseline").on_train_start()
    configure(1, "quick", {"epochs": 2})
    first = make_trainer("ExtBaseline")
    script = "import sys; from nnunet_ext.workspace.fold import *\nwith Fold(Path(sys.argv[1])).locked(): input('.')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, first.output_folder], **pipes) as holder:
        holder.stdout.read(1)
        try:
            assert make_trainer("ExtBaseline", fold=1).num_epochs == 2
        finally:
            holder.kill()
