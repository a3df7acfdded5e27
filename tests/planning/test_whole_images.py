import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import torch
from helpers import (
    QUICK,
    dice,
    disc,
    edit_plans,
    load,
    make_trainer,
    photograph,
    plans_file,
    predictor_of,
    read_volume,
    trained,
    write_picture,
    write_volume,
)
from nnunetv2.preprocessing.resampling.default_resampling import resample_data_or_seg

from nnunet_ext.datasets.sources import folder
from nnunet_ext.datasets.writer import write_dataset
from nnunet_ext.planning.configure import configure
from nnunet_ext.planning.normalization import AbdomenWindowNormalization
from nnunet_ext.planning.whole_images import resize_slices


def test_labels_survive_the_round_trip():
    labels = np.stack([disc(0, (180, 250), 40) + 2 * disc(0, (180, 250), 25)])[None].astype(np.int8)
    labels[..., :5] = -1
    small = resize_slices(labels, (), (), (), kind="labels", size=224)
    assert small.shape == (1, 1, 224, 224) and set(np.unique(small)) == {-1, 0, 1, 3}
    restored = resize_slices(small, labels.shape[1:], (), (), kind="labels")
    assert min(dice(labels == value, restored == value) for value in (1, 3)) > 0.99


def test_logits_are_resized_as_nnunet_does_it():
    logits = np.random.default_rng(0).normal(size=(3, 2, 16, 16)).astype(np.float32)
    expected = resample_data_or_seg(logits, (2, 37, 11), False, 0, 1, True)
    np.testing.assert_allclose(resize_slices(logits, (2, 37, 11), (), (), kind="logits"), expected, atol=1e-5)


def test_fine_stripes_dont_alias():
    stripes = np.tile(np.float32([0, 1]), (1, 1, 330, 165))
    assert np.abs(resize_slices(stripes, (), (), (), kind="image", size=32) - 0.5).max() < 0.05


def test_the_abdomen_window():
    window = AbdomenWindowNormalization(False, {})
    assert window.run(np.array([-1000, -125, 75, 275, 900])).tolist() == [0, 0, 0.5, 1, 1]


@pytest.mark.parametrize(("network", "dataset_id"), [("EDLDNet", 1), ("EDLDNet", 2), ("NoDA", 1)])
@pytest.mark.slow
def test_no_training_sample_is_shifted_off_its_image(datasets, network, dataset_id):
    configure(dataset_id, "whole", {**QUICK, "size": 32, "augmentation": "none"})
    trainer = make_trainer(network, "whole", dataset_id)  # NoDA is stock nnU-Net's, and oversamples the foreground
    trainer.initialize()
    cases = trainer.get_tr_and_val_datasets()[0]
    loader, _ = trainer.get_dataloaders()
    for _ in range(15):
        batch = next(loader)
        for name, sample in zip(batch["keys"], batch["data"], strict=True):
            assert any(np.array_equal(sample, plane) for plane in cases.load_case(name)[0][:].swapaxes(0, 1))


@pytest.mark.parametrize("network", ["EDLDNet", "XCCNet", "XCCNetLite", "ExtBaseline"])
@pytest.mark.slow
def test_size_224_runs_on_plans_made_for_512x512(datasets, network):
    configure(1, "2d", {"patch_size": "512,512"})
    parent = load(plans_file(datasets))["configurations"]["2d"]
    assert parent["architecture"]["arch_kwargs"]["n_stages"] == 8
    edit_plans(datasets, "2d", {"nnunet_ext": {}, "median_image_size_in_voxels": [512, 512]})
    configure(1, "whole", {**QUICK, "size": 224, "iterations_per_epoch": 1})
    logits = predictor_of(trained(network, "whole")).predict_logits_from_preprocessed_data(torch.randn(1, 1, 224, 224))
    assert logits.shape == (4, 1, 224, 224) and logits.isfinite().all()


def predict_validation_cases(raw, output, trainer):
    output.mkdir()
    trainer.perform_actual_validation()
    predictor_of(trainer).predict_from_files_sequential(str(raw / "imagesTr"), str(output))
    files = [path for path in (raw / trainer.output_folder / "validation").iterdir() if path.suffix != ".json"]
    assert files
    return [(path, output / path.name, raw / "labelsTr" / path.name) for path in files]


@pytest.mark.slow
def test_validation_and_prediction_agree_on_an_anisotropic_volume_with_a_zero_border(root):
    for number in range(5):
        labels = np.stack([disc(number, (50, 90), 14)] * 4).astype(np.uint8)
        image = np.random.default_rng(number).normal(40 + 200 * labels, 10).astype(np.int16)
        image[0], image[:, :7], image[..., -20:], labels[0] = 0, 0, 0, 0
        write_volume(root / f"images/{number}.nii.gz", image, spacing=(0.7, 1.1, 5))
        write_volume(root / f"masks/{number}.nii.gz", labels, spacing=(0.7, 1.1, 5))
    raw = write_dataset(folder.describe(root / "images", root / "masks"), 1).folder
    # Long enough for the running variance of the input adapter's BatchNorm to settle.
    learning = {
        "epochs": 3,
        "iterations_per_epoch": 40,
        "edldnet.learning_rate": 0.003,
        "seed": 0,
        "augmentation": "none",
    }
    configure(1, "whole", {**QUICK, **learning, "size": 64, "normalization": "abdomen_window"})
    for validated, predicted, truth in predict_validation_cases(raw, root / "out", trained("EDLDNet", "whole")):
        assert np.array_equal(read_volume(validated), read_volume(predicted))
        assert dice(read_volume(predicted) == 1, read_volume(truth) == 1) > 0.9
        sitk.ReadImage(predicted) + sitk.ReadImage(truth)  # raises unless they lie in the same space


@pytest.mark.slow
def test_pictures_of_many_sizes_get_masks_of_their_own_size(root):
    for number in range(5):
        shape = (40 + 30 * number, 200 - 25 * number)
        write_picture(root / f"images/a é_{number}_seg.jpg", photograph(number, (*shape, 3)))
        write_picture(root / f"masks/a é_{number}_seg.png", disc(number, shape))
    raw = write_dataset(folder.describe(root / "images", root / "masks"), 1).folder
    configure(1, "whole", {**QUICK, "paper": "clinicdb", "size": 32})
    for files in predict_validation_cases(raw, root / "out", trained("XCCNet", "whole", fold="all")):
        validated, predicted, truth = (np.array(PIL.Image.open(path)) for path in files)
        assert predicted.shape == truth.shape and np.array_equal(validated, predicted)
    assert len(list((root / "out").glob("*.png"))) == 5
