"""What release 0.1.0 stored must open in every later one. If a test here fails, undo the change or add a migration."""

import hashlib

import numpy as np
import pytest
import torch
from helpers import CPU, REPOSITORY, load
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from reference.seeded_weights import seeded_tensor
from safetensors.torch import save_file

from nnunet_ext import Predictor, load_model, load_trained
from nnunet_ext._utils.storage import write_json
from nnunet_ext.workspace.definition import check_unchanged
from nnunet_ext.workspace.record import read_record
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import Splits

STORED = REPOSITORY / "tests/stored"
IMAGE = (200 * np.sin(np.arange(20 * 28) / 9) ** 2 + 1).reshape(1, 1, 20, 28).astype(np.float32)
SPACING = [10.0, 1.5, 1.5]


def tensors(stored, keys):
    """Keys that name one tensor have one seed."""
    layout = stored["tensors"]
    return {
        key: seeded_tensor(stored["aliases"].get(key, key), layout[stored["aliases"].get(key, key)]) for key in keys
    }


def restore_results(stored):
    run = Run("Dataset001_ACDC", stored["checkpoint"]["trainer_name"], "nnUNetPlans", "stored")
    run.fold(0).folder.mkdir(parents=True)
    for name, content in stored["results"].items():
        write_json(run.folder / name, content)
    weights = tensors(stored, [*stored["tensors"], *stored["aliases"]])
    torch.save({**stored["checkpoint"], "network_weights": weights}, run.fold(0).folder / "checkpoint_final.pth")
    return run


def stock_probabilities(run):
    predictor = nnUNetPredictor(device=CPU, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(run.folder), [0])
    return predictor.predict_single_npy_array(IMAGE, {"spacing": SPACING}, save_or_return_probabilities=True)[1]


@pytest.mark.parametrize("name", ["EDLDNet", "XCCNet", "XCCNetLite", "ExtBaseline"])
@pytest.mark.slow
def test_a_stored_model_predicts_what_it_did(root, name):
    stored, expected = load(STORED / f"{name}.json"), np.load(STORED / "probabilities.npz")[name]
    run = restore_results(stored)
    assert np.ptp(expected) > 0.05 and np.abs(stock_probabilities(run) - expected).max() < 1e-3
    assert read_record(run.fold(0))["initial_weights"] == "none"
    files = stored["results"]
    check_unchanged(run, files["plans.json"], files["dataset.json"], Splits(files["splits_final.json"]))

    (portable := root / "model").mkdir()
    write_json(portable / "model.json", stored["portable"])
    save_file(
        tensors(stored, [key for key in stored["tensors"] if ".noisy." not in key]), portable / "weights_0.safetensors"
    )
    sums = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in portable.iterdir()]
    (portable / "SHA256SUMS").write_text("".join(sums))
    for model in load_trained(run.dataset, run.trainer, "stored", folds=[0]), load_model(portable):
        [mask] = Predictor(model, device="cpu").predict_arrays([IMAGE], SPACING)
        assert np.mean(mask == expected.argmax(0)) > 0.99
