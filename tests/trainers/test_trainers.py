import random

import numpy as np
import pytest
import torch
from helpers import QUICK, edit_plans, load, make_trainer, plans_file, predictor_of, same_weights, trained
from nnunetv2.experiment_planning.experiment_planners.residual_unets import residual_encoder_unet_planners

from nnunet_ext.compat.planning import planning
from nnunet_ext.errors import InputError
from nnunet_ext.planning.configure import configure
from nnunet_ext.trainers import memory
from nnunet_ext.trainers.augmentation import paper_transforms

OURS = ["EDLDNet", "XCCNet", "XCCNetLite"]
pytestmark = pytest.mark.usefixtures("datasets")


@pytest.mark.parametrize("network", [*OURS, "ExtBaseline"])
@pytest.mark.parametrize(("dataset_id", "channels", "classes"), [(1, 1, 4), (2, 2, 4), (3, 2, 2)])
@pytest.mark.slow
def test_trains_at_patch_40x56_and_predicts_with_the_trained_network(network, dataset_id, channels, classes):
    trainer = trained(network, dataset_id=dataset_id)
    assert trainer.configuration_manager.patch_size == [40, 56]
    assert np.isfinite(trainer.logger.get_value("train_losses", -1))
    predictor = predictor_of(trainer)
    assert same_weights(predictor.network, trainer.network)
    assert predictor.allowed_mirroring_axes is None
    assert predictor.predict_logits_from_preprocessed_data(torch.randn(channels, 1, 50, 50)).shape == (
        classes,
        1,
        50,
        50,
    )


@pytest.mark.parametrize("network", ["EDLDNet", "XCCNet"])
@pytest.mark.parametrize("dataset_id", [1, 2, 3])
def test_a_perfect_prediction_scores_one_in_the_epochs_validation_at_batch_6(network, dataset_id):
    configure(dataset_id, "quick", {"batch_size": 6, "seed": 0})
    trainer = make_trainer(network, dataset_id=dataset_id)
    trainer.on_train_start()
    batch = next(trainer.dataloader_val)
    target = batch["target"][0] if trainer.deep_supervision else batch["target"]
    assert len(target) == 6 and not torch.equal(target[0], target[1])
    masks = target[:, :-1] if dataset_id == 3 else target == torch.arange(4)[:, None, None]
    logits = 40 * masks.float() - 20
    trainer.network.forward = lambda _: [logits] * 4 if trainer.deep_supervision else logits
    trainer.on_validation_epoch_end([trainer.validation_step(batch)])
    assert trainer.logger.get_value("mean_fg_dice", -1) == 1
    assert trainer.logger.get_value("val_losses", -1) < 1e-4


@pytest.mark.parametrize(
    ("network", "epochs", "batch", "optimizer", "rate", "decay"),
    [("EDLDNet", 300, 6, "AdamW", 1e-4, 1e-4), ("XCCNetLite", 150, 5, "Adamax", 1e-3, 0)],
)
def test_without_settings_the_recipe_is_the_papers(network, epochs, batch, optimizer, rate, decay):
    trainer = make_trainer(network, "2d")
    trainer.initialize()
    assert (trainer.num_epochs, trainer.batch_size, trainer.num_iterations_per_epoch) == (epochs, batch, 250)
    assert (type(trainer.optimizer).__name__, trainer.initial_lr, trainer.weight_decay) == (optimizer, rate, decay)


def test_without_settings_the_baseline_trains_as_stock_nnunet_does():
    batches = []

    def two_steps(network):
        torch.manual_seed(0)
        trainer = make_trainer(network, "2d")
        trainer.on_train_start()
        trainer.current_epoch = 0
        trainer.on_epoch_start()
        trainer.on_train_epoch_start()
        batches.extend(next(trainer.dataloader_train) for _ in range(2))
        for batch in batches[:2]:
            trainer.train_step(batch)
        trainer.lr_scheduler.step(700)
        return trainer

    stock, ours = two_steps(""), two_steps("ExtBaseline")
    torch.testing.assert_close(ours.network.state_dict(), stock.network.state_dict())
    assert [target.shape for target in batches[0]["target"]] == [target.shape for target in batches[2]["target"]]
    for name in (
        "num_epochs",
        "batch_size",
        "oversample_foreground_percent",
        "num_val_iterations_per_epoch",
        "inference_allowed_mirroring_axes",
    ):
        assert getattr(ours, name) == getattr(stock, name)
    assert ours.lr_scheduler.get_last_lr() == stock.lr_scheduler.get_last_lr()


def test_the_baseline_follows_resenc_plans_to_a_new_patch():
    with planning():
        residual_encoder_unet_planners.nnUNetPlannerResEncM(1).plan_experiment()
    configure(1, "small", {**QUICK, "patch_size": "16,16"}, plans="nnUNetResEncUNetMPlans")
    trainer = trained("ExtBaseline", "small", plans_identifier="nnUNetResEncUNetMPlans")
    assert (type(trainer.network).__name__, len(trainer.network.encoder.stages)) == ("ResidualEncoderUNet", 3)


def test_a_model_keeps_its_resolved_settings_whatever_happens_to_the_plans(datasets):
    configure(1, "quick", {"edldnet.attention_gates": False})
    trainer = trained()
    stored = load(f"{trainer.output_folder_base}/plans.json")["configurations"]["quick"]["nnunet_ext"]
    assert stored["edldnet"]["noise"] == "additive" and stored["schedule"] == "poly" and "xccnet" not in stored
    assert "schedule" not in load(plans_file(datasets))["configurations"]["quick"]["nnunet_ext"]
    edit_plans(datasets, "quick", {"nnunet_ext": {"edldnet": {"attention_gates": True}}})
    assert predictor_of(trainer).network.decoder.clean.gates is None
    checkpoint = (datasets / trainer.output_folder / "checkpoint_final.pth").read_bytes()
    assert b"nnunet_ext." not in checkpoint  # no pickled class of ours


@pytest.mark.parametrize(("schedule", "rates"), [("poly", [1e-4, 1e-4 * 0.5**0.9]), ("constant", [1e-4, 1e-4])])
def test_schedule(schedule, rates):
    configure(1, "quick", {"schedule": schedule, "epochs": 2})
    assert trained().logger.get_value("lrs", None) == pytest.approx(rates)


@pytest.mark.parametrize("network", ["XCCNetLite", "ExtBaseline"])
@pytest.mark.parametrize(("precision", "dtype"), [("bfloat16", torch.bfloat16), ("float32", torch.float32)])
def test_precision_wins_over_the_autocast_around_the_network(network, precision, dtype):
    configure(1, "quick", {"precision": precision})
    trainer, seen = make_trainer(network), []
    trainer.on_train_start()
    convolution = next(module for module in trainer.network.modules() if isinstance(module, torch.nn.Conv2d))
    convolution.register_forward_hook(lambda module, inputs, output: seen.append(output.dtype))
    batch = next(trainer.dataloader_train)
    with torch.autocast("cpu", dtype=torch.float16):  # as nnU-Net does on CUDA
        assert np.isfinite(trainer.validation_step(batch)["loss"])
    assert np.isfinite(trainer.train_step(batch)["loss"])
    assert seen == [dtype, dtype]


def test_edldnets_augmentation_has_the_authors_proportions_and_moves_labels_along():
    np.random.seed(0)
    [transform] = paper_transforms("edldnet", (16, 16))
    image = torch.arange(256.0).reshape(1, 16, 16)
    reflections = [image.rot90(turns, (1, 2)).flip(1) for turns in range(4)]
    kinds = []
    for _ in range(400):
        sample = transform(image=image.clone(), segmentation=image.short())
        reflected = any(torch.equal(sample["image"], reflection) for reflection in reflections)
        kinds.append("reflected" if reflected else "same" if torch.equal(sample["image"], image) else "rotated")
        assert (sample["image"] - sample["segmentation"])[:, 4:12, 4:12].abs().max() < 17
    shares = [kinds.count(kind) / 400 for kind in ("reflected", "rotated", "same")]
    assert shares == pytest.approx([0.5, 0.25, 0.25], abs=0.07)


@pytest.mark.parametrize(
    ("network", "name", "keys", "message"),
    [
        ("EDLDNet", "3d_fullres", {}, "3D or cascade"),
        ("ExtBaseline", "3d_fullres", {}, "3D or cascade"),
        ("XCCNet", "quick", {"previous_stage": "2d"}, "3D or cascade"),
        ("EDLDNet", "quick", {"nnunet_ext": {"epoch": 3}}, "Did you mean epochs"),
        ("EDLDNet", "quick", {"nnunet_ext": {"edldnet": {"noise": "loud"}}}, "Bad value 'loud'"),
        ("EDLDNet", "quick", {"nnunet_ext": {"edldnet": {"encoder": "vit_tiny_patch16_224"}}}, "Unsupported encoder"),
        ("EDLDNet", "quick", {"patch_size": [32, 32], "nnunet_ext": {"batch_size": 1}}, "batch_size=2"),
        ("ExtBaseline", "quick", {"patch_size": [50, 50]}, "such as 56,56"),
    ],
)
def test_a_configuration_that_cant_run_is_refused_before_anything_is_written(datasets, network, name, keys, message):
    edit_plans(datasets, name, keys)
    with pytest.raises(InputError, match=message):
        make_trainer(network, name)
    assert not (datasets / "nnUNet_results").exists()


@pytest.mark.parametrize("fold", [5, -1])
def test_a_fold_that_the_split_lacks_is_refused(datasets, fold):
    with pytest.raises(InputError, match="Use 0 to 4"):
        make_trainer(fold=fold)
    assert not (datasets / "nnUNet_results").exists()


class TestMemory:
    def sizes(self, datasets, patch, **settings):
        edit_plans(datasets, "large", {"inherits_from": "2d", "patch_size": patch, "nnunet_ext": settings})
        trainer = make_trainer("XCCNet", "large")
        stored = trainer.plans_manager.plans["configurations"]["large"]
        assert stored["nnunet_ext"]["batch_size"] == stored["batch_size"]
        return stored["batch_size"], stored["patch_size"], (datasets / trainer.log_file).read_text()

    def test_the_batch_is_lowered_first(self, datasets):
        batch, patch, log = self.sizes(datasets, [512, 448])
        assert 2 <= batch < 5 and patch == [512, 448] and f"Lowered to batch {batch}" in log

    @pytest.mark.slow
    def test_but_not_while_recomputation_makes_it_fit(self, datasets):
        batch, patch, log = self.sizes(datasets, [256, 256])
        assert (batch, patch) == (5, [256, 256]) and "Recomputing" in log and "Lowered" not in log

    def test_then_the_patch(self, datasets):
        batch, patch, _ = self.sizes(datasets, [1024, 1536])
        assert batch == 2 and min(patch) >= 512 and max(patch) < 1024

    def test_a_value_that_the_user_set_is_kept(self, datasets):
        batch, patch, _ = self.sizes(datasets, [512, 512], batch_size=8)
        assert batch == 8 and max(patch) < 512
        batch, patch, log = self.sizes(datasets, [512, 512], batch_size=8, patch_size=[512, 512])
        assert (batch, patch) == (8, [512, 512]) and "Kept as set" in log

    def test_whatever_is_chosen_fits(self):
        generator = random.Random(0)
        for _ in range(200):
            footprint = memory.Footprint(2e9, generator.uniform(1e3, 5e4))
            wanted = [generator.randrange(16, 2049) for _ in range(2)]
            batch, patch = memory.fit(footprint, 6, wanted, keep_batch=False, keep_patch=False, square=False)
            assert footprint.of(batch, patch) <= memory.BUDGET and (patch == wanted or batch == 2)


class TestCollapse:
    def finish_epochs(self, hits, **settings):
        configure(1, "quick", settings)
        trainer = make_trainer("XCCNetLite")
        for trainer.current_epoch, hit in enumerate(hits):
            counts = {"tp_hard": np.array([hit]), "fp_hard": np.array([0.0]), "fn_hard": np.array([100.0])}
            trainer.on_validation_epoch_end([{"loss": np.array(1.0), **counts}])
        return trainer.current_epoch + 1

    @pytest.mark.parametrize(("hits", "epochs"), [([0] * 4, 150), ([50] + [0] * 4, 150), ([0, 0], 2)])
    def test_a_network_that_finds_nothing_stops(self, hits, epochs):
        with pytest.raises(InputError, match="collapsed"):
            self.finish_epochs(hits, epochs=epochs, iterations_per_epoch=250)

    def test_so_does_one_whose_final_validation_is_empty(self):
        configure(1, "quick", {"iterations_per_epoch": 200})
        trainer = make_trainer("XCCNetLite")
        trainer.initialize()
        trainer.network.decoder.seg_layers[0].bias.data[0] = 100
        with pytest.raises(InputError, match=r"collapsed.*final validation"):
            trainer.perform_actual_validation()

    def test_a_slow_start_or_a_smoke_test_doesnt(self):
        assert self.finish_epochs([0, 0, 0, 5, 0], epochs=150, iterations_per_epoch=250) == 5
        assert self.finish_epochs([0], epochs=1, iterations_per_epoch=20) == 1
