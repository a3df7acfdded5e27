"""Each documented member of a subclass takes effect on every trainer, or is rejected."""

import pytest
import torch
from helpers import CPU, load, plans_file
from torch import nn

from nnunet_ext import Network, register, registry
from nnunet_ext.errors import InputError
from nnunet_ext.planning.configure import configure

pytestmark = pytest.mark.usefixtures("datasets")


@pytest.fixture
def make_subclass(datasets):
    def instantiate(parent_name, *, resume=False, **members):
        trainer_class = type("nnUNetTrainerCustom", (registry.find_trainer(f"nnUNetTrainer{parent_name}"),), members)
        plans = {**load(plans_file(datasets)), "continue_training": resume}
        return trainer_class(plans, "quick", 0, load(plans_file(datasets).with_name("dataset.json")), CPU)

    return instantiate


def run_first_step(trainer):
    trainer.on_train_start()
    return trainer.train_step(next(trainer.dataloader_train))


def build_linear_network(settings, input_channels, num_classes, deep_supervision):
    return nn.Conv2d(input_channels, num_classes, 1)


class ConstantLoss(nn.Module):
    def forward(self, output, target):
        logits = output if torch.is_tensor(output) else output[0]
        assert logits.shape[2:] == target.shape[2:]
        return 0 * logits.sum() + 7


@pytest.mark.parametrize(
    ("parent_name", "members"),
    [("ExtBaseline", {}), ("ExtBaseline", {"deep_supervision": False}), ("EDLDNet", {}), ("XCCNetLite", {})],
)
def test_build_loss_gives_the_training_loss(make_subclass, parent_name, members):
    trainer = make_subclass(parent_name, build_loss=lambda self: ConstantLoss(), **members)
    assert run_first_step(trainer)["loss"] == pytest.approx(7)


def test_a_custom_optimizer_may_read_the_recipes_learning_rate(make_subclass):
    def build_optimizer(self):
        return torch.optim.SGD(self.network.parameters(), self.settings.learning_rate)

    trainer = make_subclass("XCCNetLite", recipe={"learning_rate": 0.25}, build_optimizer=build_optimizer)
    trainer.initialize()
    assert trainer.lr_scheduler.get_last_lr() == [0.25]


def test_each_parameter_group_keeps_its_learning_rate_also_after_resuming(make_subclass):
    def build_optimizer(self):
        encoder, decoder = self.network.encoder.parameters(), self.network.decoder.parameters()
        return torch.optim.AdamW([{"params": encoder, "lr": 1e-5}, {"params": decoder}], 1e-3)

    configure(1, "quick", {"schedule": "poly_by_step"})
    trainer = make_subclass("EDLDNet", build_optimizer=build_optimizer)
    trainer.run_training()
    assert trainer.lr_scheduler.get_last_lr() == pytest.approx([1e-5 * 0.5**0.9, 1e-3 * 0.5**0.9])

    resumed_trainer = make_subclass("EDLDNet", resume=True, build_optimizer=build_optimizer)
    resumed_trainer.load_checkpoint(f"{trainer.output_folder}/checkpoint_final.pth")
    resumed_trainer.lr_scheduler.step(0)
    assert resumed_trainer.lr_scheduler.get_last_lr() == pytest.approx([1e-5, 1e-3])


@pytest.mark.parametrize(
    ("parent_name", "members", "message"),
    [
        ("ExtBaseline", {"build_network": staticmethod(build_linear_network)}, "can't have build_network"),
        ("ExtBaseline", {"fit_to_memory": True}, "can't have fit_to_memory"),
        ("ExtBaseline", {"recipe": {"unet_width": 8}}, "Set unet_width"),
        ("EDLDNet", {"recipe": {"size": 64}}, "Set size"),
        ("EDLDNet", {"recipe": {"learning_rate": 0.1}}, "optimizer=own ignores"),
        ("EDLDNet", {"recipe": {"optimizer": "muon", "edldnet.learning_rate": 0.1}}, "optimizer=muon ignores"),
    ],
)
def test_a_member_without_effect_is_rejected(make_subclass, datasets, parent_name, members, message):
    with pytest.raises(InputError, match=message):
        make_subclass(parent_name, **members)
    assert not list(datasets.glob("nnUNet_results/*/*"))


@pytest.mark.parametrize(
    ("parent_name", "members", "message"),
    [
        ("ExtBaseline", {}, "can't have a registered `build`"),
        ("XCCNet", {"build_network": staticmethod(build_linear_network)}, "different networks"),
    ],
)
def test_a_registered_network_that_training_would_not_build_is_rejected(make_subclass, parent_name, members, message):
    register(Network("nnUNetTrainerCustom", build_linear_network))
    with pytest.raises(InputError, match=message):
        make_subclass(parent_name, **members)


def test_deep_supervision_is_rejected_for_a_network_with_one_output(make_subclass):
    trainer = make_subclass("XCCNetLite", deep_supervision=True, build_loss=lambda self: ConstantLoss())
    with pytest.raises(InputError, match="returns one tensor"):
        run_first_step(trainer)
