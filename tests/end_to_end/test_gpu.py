import numpy as np
import pytest
import torch
from helpers import (
    EDLDNET,
    LITE,
    QUICK,
    assert_same_masks,
    edit_plans,
    few_images,
    make_trainer,
    predictor_of,
    stock_masks,
    train_and_predict,
    trained,
)
from networks import for_training, main_networks

from nnunet_ext import Predictor, load_trained, predict_files
from nnunet_ext.planning.configure import configure
from nnunet_ext.trainers import memory

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda")


def test_the_stock_commands_train_and_predict(datasets):
    configure(1, "quick", {"iterations_per_epoch": 10})
    train_and_predict(datasets, 1, "quick", EDLDNET, device="cuda", nnUNet_compile="true", nnUNet_n_proc_DA="2")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_the_stock_command_trains_on_two_gpus(datasets):
    configure(1, "quick", {"iterations_per_epoch": 10, "batch_size": 4, "edldnet.encoder": "pvt_v2_b0"})
    train_and_predict(datasets, 1, "quick", EDLDNET, "-num_gpus 2", device="cuda", nnUNet_compile="true")


@main_networks
def test_float16_agrees_with_float32(build):
    network, image = build(1, 3).to(CUDA).eval(), torch.randn(2, 1, 128, 128, device=CUDA)
    with torch.no_grad():
        expected = network(image)
        with torch.autocast("cuda"):
            assert (network(image) - expected).norm() < 0.05 * expected.norm()
            assert network(1000 * image).isfinite().all()


@main_networks
def test_a_step_never_waits_for_the_device(build):
    network, loss = for_training(build)
    network.to(CUDA)
    image, target = torch.randn(2, 1, 128, 128, device=CUDA), torch.randint(3, (2, 1, 128, 128), device=CUDA)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda"):
            value = loss(network(image), target)
        value.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert value.dtype == torch.float32 and value.isfinite()


@pytest.mark.parametrize("network", ["EDLDNet", "XCCNetLite"])
@pytest.mark.parametrize(("precision", "compiled"), [("auto", "true"), ("bfloat16", "false"), ("float32", "false")])
def test_trains_and_predicts(datasets, monkeypatch, network, precision, compiled):
    monkeypatch.setenv("nnUNet_compile", compiled)
    configure(3, "quick", {"precision": precision, "iterations_per_epoch": 30})  # GradScaler skips the first steps
    trainer = make_trainer(network, dataset_id=3, device=CUDA)
    trainer.initialize()
    head = trainer.bare_network.decoder.seg_layers[0].weight
    before = head.detach().clone()
    trainer.run_training()
    trainer.perform_actual_validation()
    assert np.isfinite(trainer.logger.get_value("train_losses", -1)) and not torch.equal(head, before)
    assert predictor_of(trainer).predict_logits_from_preprocessed_data(torch.randn(2, 1, 50, 50)).isfinite().all()


@pytest.mark.parametrize("network", ["EDLDNet", "XCCNetLite", "ExtBaseline"])
def test_the_fast_recipe_learns_in_float16(datasets, network):
    configure(3, "fast", {**QUICK, "recipe": "fast", "epochs": 2, "iterations_per_epoch": 30})
    first, second = trained(network, "fast", 3, device=CUDA).logger.get_value("train_losses", None)
    assert second < first


@pytest.mark.parametrize("trainer", [EDLDNET, LITE])
@pytest.mark.parametrize("compiled", [False, True])
def test_our_predictor_gives_nnunets_masks(results, trainer, compiled):
    images, predictor = few_images(results), Predictor(load_trained(1, trainer, "learnt", folds=[0, 1]))
    assert predictor.device.type == "cuda"
    if compiled:
        predictor._windows.ensemble.compile()
    predict_files(predictor, images, results / "out")
    assert_same_masks(results / "out", stock_masks(results, 1, trainer, "learnt", [0, 1], images, device=CUDA))


@pytest.mark.parametrize("network", ["EDLDNet", "XCCNet", "XCCNetLite"])
def test_a_default_run_on_a_large_patch_fits_the_budget(datasets, network, monkeypatch):
    monkeypatch.setattr(memory.Machine, "of", lambda device: memory.Machine(memory.BUDGET))  # whatever the card has
    settings = {
        "edldnet": {"encoder_weights": "none"},
        "epochs": 1,
        "iterations_per_epoch": 3,
        "validation_iterations": 1,
    }
    edit_plans(datasets, "large", {"inherits_from": "2d", "patch_size": [1024, 1536], "nnunet_ext": settings})
    trainer = make_trainer(network, "large", device=CUDA)
    torch.cuda.reset_peak_memory_stats()
    trainer.run_training()
    assert torch.cuda.max_memory_allocated() < memory.BUDGET
