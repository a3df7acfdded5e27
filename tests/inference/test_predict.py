import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import (
    CPU,
    EDLDNET,
    LITE,
    SPACING,
    assert_same_masks,
    command,
    edit_plans,
    few_images,
    load,
    make_trainer,
    plans_file,
    read_volume,
    stock_masks,
    trained,
)
from nnunetv2.ensembling.ensemble import ensemble_folders
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

from nnunet_ext import Predictor, load_trained, predict_files
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.image import Geometry, Image
from nnunet_ext.inference import ensemble
from nnunet_ext.inference.tasks import Task


@pytest.mark.parametrize(
    ("trainer", "flags", "options", "pixels"),
    [
        (EDLDNET, "", {}, 2**18),
        (EDLDNET, "-npp 0 -nps 0", {}, 40 * 40 * 12),
        (EDLDNET, "--disable_tta -step_size 0.2", {"use_mirroring": False, "tile_step_size": 0.2}, 40 * 40 * 4),
        (LITE, "-device cpu --not_on_device --disable_progress_bar --verbose", {}, 1000),
    ],
)
def test_gives_nnunets_masks_and_probabilities_however_tiles_are_batched(
    results, monkeypatch, threads, trainer, flags, options, pixels
):
    monkeypatch.setattr(ensemble, "_CPU_PIXELS", pixels)
    images = few_images(results)
    assert (
        command(
            f"predict -i {images} -o {results}/out -d 1 -c learnt -tr {trainer} -f 0 1 --save_probabilities {flags}"
        )
        == 0
    )
    assert torch.get_num_threads() == threads
    stock = stock_masks(results, 1, trainer, "learnt", [0, 1], images, **options)
    assert_same_masks(results / "out", stock)
    ours, theirs = (np.load(folder / "patient001_frame01.npz")["probabilities"] for folder in (results / "out", stock))
    assert np.abs(ours - theirs).mean() < 1e-3


def test_two_channels_and_regions(datasets):
    trained("ExtBaseline", dataset_id=3)
    images = few_images(datasets, 3)
    predictor = Predictor(load_trained(3, "nnUNetTrainerExtBaseline", "quick", folds=[0]))
    predict_files(predictor, images, datasets / "out")
    assert_same_masks(datasets / "out", stock_masks(datasets, 3, "nnUNetTrainerExtBaseline", "quick", [0], images))
    (datasets / "nrrd").mkdir()
    for channel, ending in enumerate(["nrrd", "mha"]):
        name = f"patient001_frame01_000{channel}"
        sitk.WriteImage(sitk.ReadImage(images / f"{name}.nii.gz"), datasets / f"nrrd/{name}.{ending}")
    [mask] = predict_files(predictor, datasets / "nrrd", datasets / "from_nrrd")
    assert mask.name == "patient001_frame01.nrrd"
    assert np.array_equal(read_volume(mask), read_volume(datasets / "out/patient001_frame01.nii.gz"))
    (images / "patient001_frame09_0001.nii.gz").unlink()
    with pytest.raises(InputError, match="has 1 channels, and the model takes 2"):
        predict_files(predictor, images, datasets / "out")


def test_a_stock_3d_cascade(datasets):
    flat = load(plans_file(datasets))["configurations"]["2d"]
    kernels, strides = [[1, 3, 3]] * 2, [[1, 1, 1], [1, 2, 2]]
    layers = {
        "conv_op": "torch.nn.Conv3d",
        "norm_op": "torch.nn.InstanceNorm3d",
        "kernel_sizes": kernels,
        "strides": strides,
    }
    layers |= {"n_stages": 2, "features_per_stage": [4, 8], "n_conv_per_stage": 1, "n_conv_per_stage_decoder": 1}
    architecture = {**flat["architecture"], "arch_kwargs": {**flat["architecture"]["arch_kwargs"], **layers}}
    keys = {"patch_size": [2, 32, 32], "spacing": [10, 1.5, 1.5], "architecture": architecture, "previous_stage": "2d"}
    edit_plans(datasets, "3d", {**flat, **keys})
    trainer = make_trainer("", "3d")
    trainer.initialize()
    trainer.inference_allowed_mirroring_axes = (0, 1, 2)
    trainer.save_checkpoint(f"{trainer.output_folder}/checkpoint_final.pth")
    for name, source in ("plans.json", "nnUNetPlans.json"), ("dataset.json", "dataset.json"):
        shutil.copy(plans_file(datasets).with_name(source), Path(trainer.output_folder_base, name))
    images, previous = few_images(datasets), str(datasets / "nnUNet_raw/Dataset001_ACDC/labelsTr")
    words = f"predict -i {images} -o {datasets}/out -d Dataset001_ACDC -c 3d -f 0"
    with pytest.raises(InputError, match="previous stage"):
        command(words)
    command(f"{words} -prev_stage_predictions {previous}")
    stock = nnUNetPredictor(device=CPU, allow_tqdm=False)
    stock.initialize_from_trained_model_folder(trainer.output_folder_base, [0])
    name = "patient001_frame01"
    earlier = read_volume(f"{previous}/{name}.nii.gz")[None].astype(np.int8)
    expected = stock.predict_single_npy_array(
        read_volume(images / f"{name}_0000.nii.gz")[None], {"spacing": SPACING}, earlier
    )
    assert len(np.unique(expected)) > 1 and np.mean(expected == read_volume(datasets / f"out/{name}.nii.gz")) >= 0.999


def test_the_final_validation_has_nnunets_masks(results):
    [fold] = results.glob(f"nnUNet_results/*/{EDLDNET}*/fold_0")
    (results / "in").mkdir()
    for path in fold.glob("validation/*.nii.gz"):
        shutil.copy(
            results / "nnUNet_raw/Dataset001_ACDC/imagesTr" / path.name.replace(".nii", "_0000.nii"), results / "in"
        )
    assert_same_masks(fold / "validation", stock_masks(results, 1, EDLDNET, "learnt", [0], results / "in"))


@pytest.fixture
def predictor(results):
    return Predictor(load_trained(1, EDLDNET, "learnt", folds=[0]), mirroring=False)


def test_arrays_give_the_masks_of_files(predictor, results):
    paths = predict_files(predictor, few_images(results), results / "out")
    volumes = [read_volume(path) for path in sorted((results / "in").iterdir())]
    masks = predictor.predict_arrays([*volumes, volumes[0][:1, :17]], SPACING)
    assert all(np.array_equal(mask, read_volume(path)) for mask, path in zip(masks, paths, strict=False))
    assert masks[2].shape == (1, 17, 56)
    with pytest.raises(InputError, match="need a spacing"):
        predictor.predict_arrays(volumes)
    with pytest.raises(InputError, match=r"image 0: .*isn't finite"):
        predictor.predict_arrays([np.where(volumes[0] > 400, np.nan, volumes[0])], SPACING)


def test_nnunet_can_ensemble_the_probabilities_of_files_with_any_name(predictor, results):
    image = next(few_images(results).iterdir()).rename(results / "heart.nii.gz")
    predict_files(predictor, image, results / "out", probabilities=True)
    ensemble_folders([str(results / "out")] * 2, str(results / "both"), num_processes=1)
    assert_same_masks(results / "out", results / "both")


def test_parts_and_continuing(predictor, results):
    images, out = few_images(results), results / "out"
    [second] = predict_files(predictor, images, out, part=(1, 2))
    assert [path.name for path in out.glob("*.gz")] == ["patient001_frame09.nii.gz"]
    second.write_text("kept")
    predict_files(predictor, images, out, overwrite=False)
    assert second.read_text() == "kept" and len(list(out.glob("*.gz"))) == 2


def test_a_cut_off_volume_is_reported_and_not_filled_with_zeros(predictor, results):
    path = few_images(results) / "patient001_frame01_0000.nii.gz"
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="1 of 2 cases failed"):
        predict_files(predictor, path.parent, results / "out")
    assert [path.name for path in results.glob("out/*.gz")] == ["patient001_frame09.nii.gz"]


def test_the_cases_in_memory_dont_grow_with_their_number(results, monkeypatch):
    monkeypatch.setattr(ensemble, "_CPU_PIXELS", 40 * 40 * 2)
    monkeypatch.setattr(ensemble, "_MOST_STREAMS", 2)
    model = replace(load_trained(1, EDLDNET, "learnt", folds=[0]), networks=[torch.nn.Conv2d(1, 4, 1)])
    predictor, read, ahead, logits = Predictor(model, readers=1, writers=1), [], [], []
    export = predictor._export
    predictor._export = lambda task, own, **flags: logits.append(weakref.ref(own)) or export(task, own, **flags)

    def source():
        read.append(None)
        return predictor.source([Image(np.random.rand(1, 40, 40), Geometry.aligned(SPACING[::-1]))])

    assert not predictor.run([Task("", source, lambda _: ahead.append(len(read) - len(ahead))) for _ in range(80)])
    assert len(ahead) == 80 and max(ahead) < 10 and not any(reference() is not None for reference in logits)


def test_a_failed_compilation_or_a_full_gpu_changes_no_logit(monkeypatch):
    network, tiles = torch.nn.Conv2d(1, 2, 3, padding=1), torch.randn(3, 1, 128, 128)
    [expected] = ensemble.Ensemble([network], (0, 1), (128, 128), CPU)([tiles])

    def at_most_three(_, inputs):
        if len(inputs[0]) > 3:
            raise torch.OutOfMemoryError

    network.register_forward_pre_hook(at_most_three)
    torch.testing.assert_close(*ensemble.Ensemble([network], (0, 1), (128, 128), CPU)([tiles]), expected)

    network._forward_pre_hooks.clear()
    compile_ = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda module, **options: compile_(module, backend=lambda *_: 1 / 0, **options)
    )
    compiled = ensemble.Ensemble([network], (0, 1), (128, 128), CPU)
    compiled.compile()
    with pytest.warns(UserWarning, match="without torch.compile"):
        torch.testing.assert_close(*compiled([tiles]), expected)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"-d 1 -c learnt -tr {EDLDNET}", r"fold_2.*missing.*Finished: 0 1"),
        ("-d 1 -c learnt", f"holds no trained model.*-tr {EDLDNET} -c learnt"),
        ("-d 1 -m model", "either with -m alone"),
        (f"-d 1 -c learnt -tr {EDLDNET} -f 0 -step_size 2", "step size"),
        (f"-d 1 -c learnt -tr {EDLDNET} -f 0 -num_parts 2 -part_id 2", "-part_id"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(results, flags, message):
    with pytest.raises(InputError, match=message):
        command(f"predict -i {few_images(results)} -o {results}/out {flags}")
    assert not (results / "out").exists()
