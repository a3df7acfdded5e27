"""Derived files follow their sources, whatever the files' dates say."""

import os
import shutil
import subprocess
import sys
import time

import nibabel
import numpy as np
import pytest
from helpers import QUICK, load, make_trainer, plans_file, read_volume, resumed, trained, write_volume

from nnunet_ext import configure, cross_validate
from nnunet_ext._utils.storage import file_digest, write_json
from nnunet_ext.errors import InputError
from nnunet_ext.planning import stock
from nnunet_ext.planning.freshness import ensure_plans
from nnunet_ext.workspace import provenance
from nnunet_ext.workspace.dataset import StoredDataset

CASE = "patient001_frame01"
SPACING, ORIGIN = (1.5, 1.5, 10.0), (0.0, 0.0, 0.0)


@pytest.fixture
def stored(datasets):
    return StoredDataset.find(1)


def change(path, how):
    """As when a file is replaced by one that was made long ago."""
    write_volume(path, how(read_volume(path)), SPACING, ORIGIN)
    os.utime(path, (1e9, 1e9))


def correct_a_mask(stored):
    change(stored.raw.references("Tr") / f"{CASE}.nii.gz", lambda labels: (labels > 0).astype(np.uint8))


def replace_an_image(stored):
    change(stored.raw.images("Tr") / f"{CASE}_0000.nii.gz", lambda image: -image)


def forget(stored):
    """As if nnU-Net's own commands, or release 0.1, had made everything."""
    for folder in list(stored.preprocessed.rglob(".nnunet_ext")):
        shutil.rmtree(folder)
    for record in stored.results.glob("*/data.json"):
        record.unlink()


def preprocessed(trainer):
    trainer.initialize()
    image, mask, *_ = trainer.dataset_class(trainer.preprocessed_dataset_folder).load_case(CASE)
    return image[:], mask[:]


@pytest.mark.parametrize("settings", [{}, {"size": 32}])
@pytest.mark.parametrize(("way", "noted"), [("configure", True), ("train", True), ("train", False)])
@pytest.mark.slow
def test_a_configuration_trains_and_validates_on_corrected_masks(stored, settings, way, noted):
    configure(1, "first", {**QUICK, **settings})
    if not noted:
        forget(stored)
    correct_a_mask(stored)
    if way == "configure":
        configure(1, "second", {**QUICK, **settings})
    assert preprocessed(make_trainer("ExtBaseline", "second" if way == "configure" else "first"))[1].max() == 1
    assert read_volume(stored.copied_references / f"{CASE}.nii.gz").max() == 1


@pytest.mark.slow
def test_a_corrected_mask_that_has_lost_its_header_is_refused(stored):
    mask = stored.raw.references("Tr") / f"{CASE}.nii.gz"
    nibabel.save(nibabel.Nifti1Image(read_volume(mask).T, np.eye(4)), mask)
    with pytest.raises(InputError, match=f"{CASE}.nii.gz: doesn't lie on {CASE}_0000"):
        configure(1, "quick", QUICK)


@pytest.mark.slow
def test_a_replaced_image_is_preprocessed_again_and_a_cts_window_follows(stored):
    description = stored.raw.description() | {"channel_names": {"0": "CT"}}
    write_json(stored.raw.description_file, description)
    shutil.rmtree(stored.preprocessed)
    configure(1, "quick", QUICK)
    replace_an_image(stored)
    trainer = make_trainer("ExtBaseline")
    assert trainer.plans_manager.foreground_intensity_properties_per_channel["0"]["percentile_00_5"] < -300
    assert preprocessed(trainer)[0].max() < 0


def test_unchanged_data_is_neither_redone_nor_read_again(stored, monkeypatch):
    time.sleep(0.06)
    make_trainer()
    for name in ("preprocess", "extract_fingerprint"):
        monkeypatch.setattr(stock, name, lambda *_: pytest.fail("it was redone"))
    os.utime(stored.raw.references("Tr") / f"{CASE}.nii.gz")
    read = []
    monkeypatch.setattr(provenance, "file_digest", lambda path: read.append(path.name) or file_digest(path))
    make_trainer()
    assert set(read) == {f"{CASE}.nii.gz"}


@pytest.mark.parametrize(
    ("edit", "noted", "message"),
    [
        (correct_a_mask, True, "1 masks have"),
        (correct_a_mask, False, "1 masks have"),
        (replace_an_image, True, "1 images have"),
    ],
)
@pytest.mark.slow
def test_a_run_doesnt_go_on_with_other_data(stored, edit, noted, message):
    trained("ExtBaseline")
    if not noted:
        forget(stored)
    edit(stored)
    for _ in range(2):  # before and after the data has been preprocessed again
        for work in (
            lambda: resumed("ExtBaseline"),
            lambda: make_trainer("ExtBaseline", fold=1),
            lambda: cross_validate(1, "nnUNetTrainerExtBaseline", "quick", list_only=True),
        ):
            with pytest.raises(InputError, match=f"(?s)its data has changed.*{message} other content, such as {CASE}"):
                work()


def test_a_run_resumes_where_only_the_preprocessed_data_is(stored):
    trained("ExtBaseline")
    shutil.rmtree(stored.raw.folder)
    assert resumed("ExtBaseline").current_epoch == 1


@pytest.mark.slow
def test_a_read_only_data_set_trains_until_it_goes_out_of_date(stored, monkeypatch):
    forget(stored)
    for path in stored.raw.references("Tr").iterdir():
        path.chmod(path.stat().st_mode)
    os.utime(stored.raw.description_file, (1e9, 1e9))
    access = os.access
    monkeypatch.setattr(
        os, "access", lambda path, *more, **named: path != stored.preprocessed and access(path, *more, **named)
    )
    assert ensure_plans(stored, "nnUNetPlans")["dataset_name"] == stored.name
    assert preprocessed(make_trainer("ExtBaseline"))[1].max() > 1
    correct_a_mask(stored)
    with pytest.raises(InputError, match="out of date, and can't be written"):
        make_trainer("XCCNetLite")


def test_a_new_case_that_no_fold_lists_is_refused(stored):
    shutil.copy(stored.raw.images("Tr") / f"{CASE}_0000.nii.gz", stored.raw.images("Tr") / "new_0000.nii.gz")
    shutil.copy(stored.raw.references("Tr") / f"{CASE}.nii.gz", stored.raw.references("Tr") / "new.nii.gz")
    with pytest.raises(InputError, match=r"such as new, and .*splits_final\.json"):
        configure(1, "second")


@pytest.mark.slow
def test_two_commands_that_preprocess_at_once_both_finish(stored):
    shutil.rmtree(stored.preprocessed)
    words = [sys.executable, "-m", "nnunet_ext", "cv", "1", "-tr", "nnUNetTrainerXCCNetLite", "--list", "--seeds"]
    commands = [subprocess.Popen([*words, seed], stdout=subprocess.PIPE, text=True) for seed in "12"]
    assert [process.communicate()[0].count("nnUNetv2_train") for process in commands] == [5, 5]
    assert {"2d_seed1", "2d_seed2"} <= load(plans_file(stored.preprocessed.parents[1]))["configurations"].keys()
