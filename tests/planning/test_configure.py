import json
import shutil

import pytest
from helpers import convert_phantom, edit_plans, load, make_trainer, plans_file, snapshot, use_folders

from nnunet_ext.datasets.phantom import write_phantom
from nnunet_ext.datasets.sources import acdc
from nnunet_ext.datasets.writer import write_dataset
from nnunet_ext.errors import InputError
from nnunet_ext.planning import papers, stock
from nnunet_ext.planning.configure import configure
from nnunet_ext.registry import PAPERS
from nnunet_ext.settings import Settings, fields


def configuration(root, name):
    return load(plans_file(root))["configurations"][name]


def data_times(root):
    return {path: path.stat().st_mtime_ns for path in plans_file(root).parent.glob("nnUNetPlans_2d*/*")}


def test_a_new_configuration_starts_from_2d_and_edits_keep_the_rest(datasets):
    before = data_times(datasets)
    configure(1, "2d", {"epochs": 7})
    configure(1, "new", {"edldnet.noise": "multiplicative"})
    configure(1, "new", {"edldnet.attention_gates": "false"})
    assert configuration(datasets, "new") == {
        "inherits_from": "2d",
        "nnunet_ext": {"schema": 1, "epochs": 7, "edldnet": {"noise": "multiplicative", "attention_gates": False}},
    }
    assert data_times(datasets) == before


def test_an_interrupted_preprocessing_is_finished(datasets):
    [lost, *_] = plans_file(datasets).parent.glob("nnUNetPlans_2d/*.pkl")
    lost.unlink()
    configure(1, "quick")
    assert lost.is_file()


def test_the_folds_survive_the_loss_of_the_preprocessed_folder(datasets):
    folds = load(datasets / "nnUNet_raw/Dataset001_ACDC/splits_final.json")
    shutil.rmtree(datasets / "nnUNet_preprocessed")
    splits = configure(1, "again", {"edldnet.encoder": "test_resnet"}).with_name("splits_final.json")
    assert load(splits) == folds
    splits.unlink()
    assert make_trainer(configuration="again", fold=2).do_split() == (folds[2]["train"], folds[2]["val"])


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("3d_fullres", {}, "3D or cascade"),
        ("3d_cascade_fullres", {}, "3D or cascade"),
        *((name, {}, "Bad configuration name") for name in ("a__b", "a/b", "_a", "a_", "", "a b", "..")),
        ("a", {"epoch": 1}, "Unknown setting"),
        ("a", {"epochs": -1}, "Bad value"),
        ("a", {"edldnet.encoder": "swin_tiny_patch4_window7_224"}, "Unsupported encoder"),
        ("a", {"edldnet.encoder": "test_resnet", "edldnet.encoder_weights": "absent.pth"}, "no such file"),
        ("2d", {"size": 64}, "would change the data of 2d"),
        ("2d", {"paper": "acdc"}, "would change the data of 2d"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(root, name, changes, message):
    convert_phantom(root, 1)
    before = snapshot(root)
    with pytest.raises(InputError, match=message):
        configure(1, name, changes)
    assert snapshot(root) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"augmentation": "edldnet"}, "square patch"), ({"normalization": "8bit"}, "needs values from 0 to 255")],
)
def test_settings_that_dont_suit_the_data_are_refused(datasets, changes, message):
    before = snapshot(datasets)
    with pytest.raises(InputError, match=message):
        configure(1, "new", changes)
    assert snapshot(datasets) == before


def test_a_missing_data_set_or_variable_is_named(datasets, monkeypatch):
    with pytest.raises(InputError, match="No data set has id 9"):
        configure(9, "a")
    with pytest.raises(InputError, match="no plans"):
        configure(1, "a", plans="MyOwnPlans")
    monkeypatch.delenv("nnUNet_preprocessed")
    with pytest.raises(InputError, match="nnUNet_preprocessed isn't set"):
        configure(1, "a")


def test_a_new_patch_gets_a_new_unet_and_default_undoes_it(datasets):
    configure(1, "wide", {"patch_size": "128,128"})
    wide = configuration(datasets, "wide")
    assert (wide["patch_size"], wide["architecture"]["arch_kwargs"]["n_stages"]) == ([128, 128], 6)
    configure(1, "wide", {"patch_size": "default"})
    assert configuration(datasets, "wide") == {"inherits_from": "2d", "nnunet_ext": {"schema": 1}}


def test_size_has_data_of_its_own_that_equal_configurations_share(datasets):
    parent = data_times(datasets)
    configure(1, "first", {"size": 32})
    both = data_times(datasets)
    configure(1, "second", {"size": 32, "epochs": 2})
    assert data_times(datasets) == both and parent.items() < both.items()
    configure(1, "second", {"patch_size": "32,32"})
    assert configuration(datasets, "second").keys().isdisjoint({"data_identifier", "resampling_fn_data", "spacing"})


def test_folds_edited_by_hand_are_kept(datasets):
    splits = plans_file(datasets).with_name("splits_final.json")
    splits.write_text(edited := json.dumps(load(splits)[::-1]))
    configure(1, "whole", {"size": 32})
    assert splits.read_text() == edited


def test_size_doesnt_preprocess_2d(root):
    convert_phantom(root, 1)
    assert not configure(1, "small", {"size": 32}).with_name("nnUNetPlans_2d").exists()


def test_a_size_typed_into_the_plans_is_refused_rather_than_ignored(datasets):
    edit_plans(datasets, "quick", {"nnunet_ext": {"size": 64}})
    with pytest.raises(InputError, match="nnunet-ext configure"):
        make_trainer("ExtBaseline")


def test_paper_sets_the_protocol_and_prints_what_differs(root, caplog):
    caplog.set_level("INFO", "nnunet_ext")
    write_phantom(root / "source", patients=21, shape=(3, 24, 24))
    write_dataset(acdc.describe(root / "source", "paper"), 1)
    configure(1, "paper", {"paper": "acdc", "size": 32})
    settings = Settings.of(configuration(root, "paper"))
    assert settings.values() == {
        "epochs": 300,
        "iterations_per_epoch": 12,  # 21 patients, less 7 for testing and 2 for validation, with 6 slices each
        "batch_size": 6,
        "size": 32,
        "normalization": "nnunet",
        "schedule": "constant",
        "augmentation": "edldnet",
        "test_time_mirroring": False,
        "paper": "acdc",
    }
    printed = caplog.text
    assert "size=32, where the paper has 224" in printed and "wasn't converted" not in printed
    configure(1, "paper", {"edldnet.noisy_decoder": False})
    assert "edldnet.noisy_decoder=false, where the paper has true" in caplog.text


def test_every_paper_has_a_valid_protocol():
    for name, protocol in PAPERS.items():
        settings = Settings().updated({**protocol.settings, "paper": name, "iterations_per_epoch": 9})
        assert papers.differences(settings, steps=9, paper_split=True) == list(protocol.differences)
    assert all(name in str(fields()["paper"].annotation) for name in PAPERS) and len(PAPERS) == 7


@pytest.mark.slow
def test_several_threads_prepare_what_nnunets_workers_do(datasets, monkeypatch):
    def prepared(most_cases_for_threads):
        monkeypatch.setattr(stock, "_MOST_CASES_FOR_THREADS", most_cases_for_threads)
        folder = plans_file(datasets).parent
        shutil.rmtree(folder)
        configure(1, "2d")
        files = [folder / "dataset_fingerprint.json", *sorted(folder.glob("nnUNetPlans_2d/*.*[dl]"))]
        return {path.name: path.read_bytes() for path in files}

    monkeypatch.setattr(stock, "PROCESSES", 3)
    in_threads = prepared(100)
    monkeypatch.undo()
    use_folders(monkeypatch, datasets)  # and no longer the threads in place of nnU-Net's processes
    assert len(in_threads) == 31 and in_threads == prepared(0)
