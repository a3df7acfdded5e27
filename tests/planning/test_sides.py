"""Where labels have sides, no trainer mirrors."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, load, make_trainer, predictor_of, resumed, trained, write_volume

from nnunet_ext import configure, convert_folder, export, load_model
from nnunet_ext._utils.storage import write_json
from nnunet_ext.planning.sides import find_sides
from nnunet_ext.trainers import start
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.labels import Labels

Y, X = np.mgrid[-1:1:40j, -1:1:48j]


def blob(y, x, radius=0.2):
    return np.hypot(Y - y, X - x) < radius


def twins(number, shift):
    return [(1, 200, blob(0.1, shift - 0.5)), (2, 200, blob(0.15, shift + 0.5))]


SCENES = {
    "twins": twins,
    "twins above each other": lambda number, shift: [(1, 200, blob(-0.5, shift)), (2, 200, blob(0.5, shift))],
    "one of the twins in each case": lambda number, shift: [twins(number, shift)[number % 2]],
    "an unlabelled twin": lambda number, shift: [(1, 200, blob(0.1, -0.5)), (0, 200, blob(0.1, 0.5))],
    "twins with one label": lambda number, shift: [(1, 200, blob(0.1, -0.5) | blob(0.1, 0.5))],
    "organs that look different": lambda number, shift: [(1, 200, blob(0, -0.5)), (2, 120, blob(0, 0.5))],
    "lesions on either side": lambda number, shift: [(1 + (number + k) % 2, 200, blob(0, k - 0.5)) for k in (0, 1)],
    "a lone organ": lambda number, shift: [(1, 200, blob(0, shift - 0.5))],
}


def prepare(root, scene, labels=None, **settings):
    generator = np.random.default_rng(0)
    for number in range(6):
        image, mask = generator.normal(50, 10, (2, *Y.shape)), np.zeros((2, *Y.shape), np.uint8)
        for value, brightness, inside in SCENES[scene](number, generator.uniform(-0.1, 0.1)):
            image[:, inside] += brightness
            mask[:, inside] = value
        write_volume(root / f"images/{number}.nii.gz", image.astype(np.int16))
        write_volume(root / f"masks/{number}.nii.gz", mask)
    convert_folder(root / "images", root / "masks", 1, labels=labels)
    configure(1, "quick", {**QUICK, "test_time_mirroring": "default", **settings})


@pytest.mark.parametrize(
    ("scene", "labels", "reason"),
    [
        ("twins", {"腎一": 1, "腎二": 2}, "腎一 and 腎二 look alike"),
        ("twins above each other", None, "look alike"),
        ("one of the twins in each case", None, "look alike"),
        ("an unlabelled twin", None, "unlabelled twin"),
        ("a lone organ", {"kidneyLeft": 1}, "named after a side"),
        ("a lone organ", {"spleen": 1}, None),
        ("twins with one label", None, None),
        ("organs that look different", None, None),
        ("lesions on either side", {"left": 1, "right": 2}, None),
    ],
)
def test_the_masks_show_whether_labels_have_sides(root, scene, labels, reason):
    prepare(root, scene, labels)
    trainer = make_trainer("ExtBaseline")
    log = Path(trainer.log_file).read_text(encoding="utf-8")
    assert trainer.settings.mirroring is trainer.settings.test_time_mirroring is (reason is None)
    assert (reason in log) if reason else ("No mirroring" not in log)


@pytest.mark.parametrize("augmentation", ["nnunet", "edldnet", "xccnet"])
@pytest.mark.slow
def test_no_sample_has_its_sides_swapped_unless_the_setting_says_so(root, augmentation):
    def swapped(name):
        trainer = make_trainer("XCCNetLite", name)
        trainer.initialize()
        loader = trainer.get_dataloaders()[0]
        masks = [mask[0].numpy() for _ in range(6) for mask in next(loader)["target"]]
        return [
            X[mask == 1].mean() > X[mask == 2].mean()
            for mask in (mask[4:44] for mask in masks)
            if mask.max() == 2 and (mask == 1).any()
        ]

    settings = {"size": 48, "augmentation": augmentation, "batch_size": 8, "seed": 0}
    prepare(root, "twins", **settings)
    configure(1, "forced", {**QUICK, **settings, "mirroring": True})
    assert len(swapped("quick")) > 40 and not any(swapped("quick")) and any(swapped("forced"))


@pytest.mark.slow
def test_no_way_of_predicting_mirrors(root):
    prepare(root, "twins", test_time_mirroring=True)
    trainer = trained("ExtBaseline")
    assert predictor_of(trainer).allowed_mirroring_axes is None
    assert load_model(export(1, "nnUNetTrainerExtBaseline", "quick", root / "model")).mirror_axes is None
    assert resumed("ExtBaseline").settings.mirroring is False


@pytest.mark.slow
def test_a_run_from_before_the_setting_goes_on_as_it_began(root):
    prepare(root, "twins", mirroring=True)
    stored = Path(trained("ExtBaseline").output_folder_base, "plans.json")
    for path in stored, StoredDataset.find(1).plans_file("nnUNetPlans"):
        plans = load(path)
        del plans["configurations"]["quick"]["nnunet_ext"]["mirroring"]
        write_json(path, plans)
    settings = make_trainer("ExtBaseline", fold=1).settings
    assert settings.mirroring and settings.test_time_mirroring


@pytest.mark.slow
def test_a_fold_joins_one_that_began_while_it_was_starting(root, monkeypatch):
    prepare(root, "twins")
    check = start.check_same_data

    def let_another_fold_overtake(*arguments):
        monkeypatch.setattr(start, "check_same_data", check)
        trained("ExtBaseline")

    monkeypatch.setattr(start, "check_same_data", let_another_fold_overtake)
    assert make_trainer("ExtBaseline", fold=1).settings.mirroring is False


def test_twins_of_a_few_voxels_in_a_large_scan_are_found(tmp_path):
    for number in range(3):
        mask = np.zeros((1, 60, 512, 512), np.int8)
        mask[0, 31:33, 101:104, 221:224], mask[0, 31:33, 101:104, 289:292] = 1, 2
        np.savez_compressed(tmp_path / f"{number}.npz", data=mask.clip(0, 1), seg=mask)
        (tmp_path / f"{number}.pkl").write_bytes(pickle.dumps({}))
    assert "look alike" in find_sides(tmp_path, Labels.of({"labels": {"background": 0, "a": 1, "b": 2}}))
