import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CPU, QUICK, load, make_trainer, predictor_of, resumed, same_weights, trained
from nnunetv2.training.lr_scheduler.polylr import PolyLRScheduler
from torch import nn

from nnunet_ext.planning.configure import configure
from nnunet_ext.settings import Settings
from nnunet_ext.trainers.base import nnUNetTrainerExtBase
from nnunet_ext.trainers.optimization import Schedule, shared_optimizer

FAST = {**QUICK, "recipe": "fast", "seed": 0}


def resolved(**values):
    return Settings().updated(values).resolved({}, None)


def rates(**values):
    schedule = Schedule(torch.optim.SGD([torch.zeros(1)], 1.0), resolved(epochs=4, iterations_per_epoch=25, **values))
    return np.array([schedule.compute_factor(step) for step in range(100)])


def test_the_default_schedule_is_nnunets():
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    stock, expected = PolyLRScheduler(optimizer, 1.0, 4), []
    for epoch in range(4):
        stock.step(epoch)
        expected += [optimizer.param_groups[0]["lr"]] * 25
    assert rates().tolist() == expected


def test_the_rate_rises_in_the_warmup_and_then_falls_at_every_step():
    assert rates(warmup=0.05, schedule="constant")[:7] == pytest.approx([0.2, 0.4, 0.6, 0.8, 1, 1, 1])
    falling = rates(warmup=0.05, schedule="poly_by_step")[4:]
    assert (np.diff(falling) < 0).all() and 0 < falling[-1] < 0.02


def test_muon_leaves_vectors_and_large_weights_to_adamw():
    network = nn.Sequential(nn.Linear(8, 700), nn.Linear(700, 700))
    optimizer = shared_optimizer(network, resolved(optimizer="muon"))
    network(torch.ones(8)).sum().backward()
    optimizer.step()
    assert [optimizer.state[weight]["use_muon"] for weight in network.parameters()] == [True, False, False, False]


@pytest.mark.slow
@pytest.mark.parametrize(("network", "dataset_id"), [("EDLDNet", 3), ("XCCNetLite", 2), ("ExtBaseline", 3)])
def test_the_recipe_trains_with_regions_and_an_ignore_label_and_then_predicts(datasets, network, dataset_id):
    configure(dataset_id, "fast", {**FAST, "epochs": 2, "iterations_per_epoch": 8})
    trainer = trained(network, "fast", dataset_id)
    first, second = trainer.logger.get_value("train_losses", None)
    assert type(trainer.optimizer).__name__ == "Muon" and second < first
    assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(0.004 * (1 / 16) ** 0.9)
    assert load(Path(trainer.output_folder, "record.json"))["settings"]["learning_rate"] == 0.004
    assert predictor_of(trainer).predict_logits_from_preprocessed_data(torch.randn(2, 1, 50, 70)).isfinite().all()


class nnUNetTrainerOfAUser(nnUNetTrainerExtBase):
    @classmethod
    def build_network(cls, settings, input_channels, num_classes, deep_supervision):
        return nn.Conv2d(input_channels, num_classes, 3, padding=1)

    def build_optimizer(self):
        return torch.optim.RMSprop(self.network.parameters())


@pytest.mark.parametrize(("optimizer", "kind"), [("muon", "Muon"), ("own", "RMSprop")])
def test_the_recipe_serves_a_users_trainer(datasets, optimizer, kind):
    plans = configure(1, "fast", {"recipe": "fast", "optimizer": optimizer})
    trainer = nnUNetTrainerOfAUser(load(plans), "fast", 0, load(plans.with_name("dataset.json")), CPU)
    trainer.initialize()
    assert (type(trainer.optimizer).__name__, trainer.num_epochs, trainer.batch_size) == (kind, 5, 32)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_a_run_that_is_resumed_in_its_warmup_is_the_undisturbed_one(datasets, optimizer):
    configure(1, "fast", {**FAST, "optimizer": optimizer, "epochs": 2, "iterations_per_epoch": 3, "warmup": 0.6})
    whole = trained("EDLDNet", "fast")
    Path(whole.output_folder).rename(Path(whole.output_folder).with_name("aside"))
    stopped, calls = make_trainer("EDLDNet", "fast"), iter(range(100))
    stopped.initialize()
    stopped.network.register_forward_pre_hook(
        lambda *_: os.kill(os.getpid(), signal.SIGTERM) if next(calls) == 1 else None
    )
    with pytest.raises(SystemExit):
        stopped.run_training()
    assert b"nnunet_ext." not in Path(stopped.output_folder, "checkpoint_latest.pth").read_bytes()
    trainer = resumed("EDLDNet", "fast")
    trainer.run_training()
    assert same_weights(whole.network, trainer.network)


def test_in_float16_muon_skips_the_steps_that_overflow_and_then_learns():
    torch.manual_seed(0)
    network, inputs = nn.Linear(8, 8), torch.randn(64, 8)
    optimizer = shared_optimizer(network, resolved(optimizer="muon", learning_rate=0.05))
    scaler, losses = torch.amp.GradScaler("cpu", init_scale=2.0**30), []
    for _ in range(60):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = (network(inputs).float() - inputs).square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert losses[0] == losses[3] and losses[-1] < losses[0] / 4
