"""Every trainer's steps, and the predictor, on CUDA tensors that have no values. New GPU code belongs in this test."""

import pytest
import torch
from fake_cuda import CUDA, fake_cuda, move_to_cuda
from helpers import TINY_ENCODER, make_trainer

from nnunet_ext import configure, registry
from nnunet_ext.inference import windows

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not torch.backends.cuda.is_built() or torch.cuda.is_available(), reason="for CUDA's torch without a GPU"
    ),
    pytest.mark.skipif(torch.__version__ < "2.14", reason="older torch asks the driver even about fake tensors"),
]


def step_and_predict(trainer, monkeypatch):
    """Returns the logits of three slices of 70x50."""
    trainer.on_train_start()
    training, validation = next(trainer.dataloader_train), next(trainer.dataloader_val)
    monkeypatch.setattr(
        windows, "compute_gaussian", lambda patch, *_, device: torch.ones(patch, dtype=torch.half, device=device)
    )
    with fake_cuda():
        trainer.device = CUDA
        move_to_cuda(trainer.network)
        trainer.optimizer, trainer.lr_scheduler = trainer.configure_optimizers()
        trainer._statistics = [buffer for name, buffer in trainer.network.named_buffers() if ".running_" in name]
        trainer.grad_scaler = torch.GradScaler("cuda") if trainer.settings.precision == "auto" else None
        trainer.train_step(training)
        unused = [name for name, weights in trainer.network.named_parameters() if weights.grad is None]
        # nnU-Net's own loss gives its coarsest head no weight.
        assert len(unused) == (2 if type(trainer).__name__ == registry.BASELINE.trainer else 0), unused
        with torch.no_grad():
            trainer.network.eval()
            trainer.validation_step(validation)

        trainer.set_deep_supervision_enabled(False)
        predictor = windows.BatchedPredictor(device=CUDA)
        predictor.configuration_manager, predictor.label_manager = trainer.configuration_manager, trainer.label_manager
        predictor.ensemble = predictor.ensemble_of([trainer.network], (0, 1))
        [logits] = predictor.logits_of([torch.zeros(2, 3, 70, 50)])
        return logits


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in registry.TRAINERS),
        (registry.RECOMMENDED.trainer, {"precision": "bfloat16"}),
        (registry.RECOMMENDED.trainer, {"precision": "float32"}),
        (registry.RECOMMENDED.trainer, {"optimizer": "muon"}),
    ],
)
def test_a_trainer_steps_and_predicts(datasets, monkeypatch, name, settings):
    configure(3, "quick", {"smp.encoder": TINY_ENCODER, "smp.encoder_weights": "none", **settings})
    trainer = make_trainer(name.removeprefix("nnUNetTrainer"), dataset_id=3)
    assert step_and_predict(trainer, monkeypatch).shape == (2, 3, 70, 50)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda image: image + torch.ones(2, 1, 1), "device"),
        (lambda image: image * image.max().item(), "_local_scalar"),
    ],
)
def test_a_planted_fault_is_caught(datasets, monkeypatch, fault, message):
    trainer = make_trainer("ExtBaseline", dataset_id=3)
    trainer.initialize()
    trainer.network.register_forward_pre_hook(lambda _, inputs: fault(inputs[0]))
    with pytest.raises(RuntimeError, match=message):
        step_and_predict(trainer, monkeypatch)
