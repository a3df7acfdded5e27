"""DICOM series through `predict`, with a model that thresholds and that knows one side of its input from the other."""

import logging
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from dicom_files import DIRECTIONS, series_tags, write_contours, write_image_2d, write_series
from helpers import read_volume, write_picture, write_volume
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext import Predictor, evaluate, predict_files
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.masks import read_structures
from nnunet_ext.imaging.io import read_image
from nnunet_ext.imaging.orientation import Layout
from nnunet_ext.inference.model import Model

SPACING = np.array([1.0, 1.0, 1.0])


class OneSided(torch.nn.Module):
    """Label 1 for bright pixels, and label 2 for the dark ones that follow them along the last axis."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, image):
        bright = (image > 0.5) * self.scale
        return torch.cat([torch.full_like(bright, 0.5), 2 * bright, bright.roll(1, -1)], dim=1)


def model_with(reader="SimpleITKIO", channel="CT"):
    resampling = {}
    for kind in ("data", "seg", "probabilities"):
        resampling[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        resampling[f"resampling_fn_{kind}_kwargs"] = {"is_seg": kind == "seg", "order": 1}
    configuration = {
        **{"preprocessor_name": "DefaultPreprocessor", "patch_size": [16, 16], "spacing": [1, 1], "batch_size": 2},
        **{"normalization_schemes": ["ZScoreNormalization"], "use_mask_for_norm": [False], "architecture": {}},
        **resampling,
    }
    plans = {
        **{"dataset_name": "Dataset001_Spots", "plans_name": "nnUNetPlans", "image_reader_writer": reader},
        **{"transpose_forward": [0, 1, 2], "transpose_backward": [0, 1, 2], "configurations": {"2d": configuration}},
        "foreground_intensity_properties_per_channel": {"0": {}},
    }
    labels = {"background": 0, "spot": 1, "shadow": 2}
    description = {"labels": labels, "channel_names": {"0": channel}, "file_ending": ".nii.gz"}
    layout = Layout("RAS")
    return Model("nnUNetTrainer", PlansManager(plans), "2d", description, [OneSided().eval()], None, layout=layout)


def predict(root, model=None, inputs="in", **options):
    return predict_files(Predictor(model or model_with(), device="cpu"), root / inputs, root / "out", **options)


def spots(seed=0):
    return np.where(np.random.default_rng(seed).random((6, 10, 12)) < 0.2, 500, -500).astype(np.int16)


@pytest.mark.parametrize("reader", ["SimpleITKIO", "NibabelIOWithReorient"])
@pytest.mark.parametrize("kind", DIRECTIONS)
def test_a_scan_gives_the_same_mask_as_dicom_and_as_nifti(root, kind, reader):
    write_series(root / "in/study/series", spots(), DIRECTIONS[kind], spacing=SPACING)
    scan = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(root / "in/study/series"))
    sitk.WriteImage(sitk.DICOMOrient(scan, "LAS"), root / "scan_0000.nii.gz")  # as dcm2niix stores an axial one
    [of_dicom], [of_nifti] = (predict(root, model_with(reader), name) for name in ("in", "scan_0000.nii.gz"))
    assert np.array_equal(read_volume(of_dicom) == 1, spots() > 0) and read_volume(of_dicom).max() == 2
    turned = sitk.DICOMOrient(sitk.ReadImage(of_dicom), "LAS")
    assert np.array_equal(sitk.GetArrayFromImage(turned), read_volume(of_nifti))
    assert np.allclose(turned.GetOrigin(), sitk.ReadImage(of_nifti).GetOrigin(), atol=1e-3)


def test_the_three_formats_hold_one_mask_and_share_a_folder(root):
    write_series(root / "in", spots(), DIRECTIONS["sagittal"], spacing=SPACING)
    [nifti], [seg], [rtstruct] = (
        predict(root, mask_format=name, overlays=True) for name in ("nifti", "seg", "rtstruct")
    )
    mask = read_image(nifti)
    for path, modality in (seg, "SEG"), (rtstruct, "RTSTRUCT"):
        assert pydicom.dcmread(path).Modality == modality
        spot, shadow = read_structures([path], mask)
        assert (spot.name, shadow.name) == ("spot", "shadow")
        assert np.array_equal(spot.draw() + 2 * shadow.draw(), mask.pixels)


def test_each_series_is_a_case_and_the_rest_is_named(root, caplog):
    tags = series_tags()
    write_series(root / "in/Müller_Erika", spots(0), spacing=SPACING, **tags)
    write_series(root / "in/Müller_Erika", spots(1), spacing=SPACING, PatientID="P2")
    write_series(root / "in/Müller_Erika", spots(2), Modality="MR")
    write_series(root / "in/Müller_Erika", spots(3)[:1], ImageType=["LOCALIZER"])
    write_contours(root / "in/contours", {}, tags)
    with caplog.at_level(logging.WARNING):
        masks = predict(root)
    assert [np.array_equal(read_volume(path) == 1, spots(seed) > 0) for seed, path in enumerate(masks)] == [True] * 2
    assert not list(root.glob("out/**/*Erika*"))
    for cause in ("as the model takes CT", "as a localiser", "as a mask"):
        assert cause in caplog.text


def test_a_series_with_a_gap_or_a_damaged_file_fails_after_the_others_are_done(root):
    write_series(root / "in", spots(0), spacing=SPACING)
    files = write_series(root / "in/gap", spots(1), spacing=SPACING, PatientID="P2")
    files[2].unlink()
    with pytest.raises(InputError, match=r"(?s)1 of 2 cases failed.*aren't evenly spaced"):
        predict(root)
    assert len(list(root.glob("out/P1_*.nii.gz"))) == 1
    files[0].write_bytes(files[0].read_bytes()[:200])
    files[1].unlink()
    with pytest.raises(InputError, match=f"(?s)may lack slices.*{files[0].name}"):
        predict(root)


def test_a_folder_of_volumes_stands_for_those_alone_and_they_give_no_seg(root):
    write_volume(root / "in/scan.nii.gz", spots(), (1, 1, 1))
    write_series(root / "in/originals", spots(), spacing=SPACING)
    assert [path.name for path in predict(root)] == ["scan.nii.gz"]
    with pytest.raises(InputError, match="must refer to a DICOM series"):
        predict(root, mask_format="seg")


def test_regions_become_overlapping_segments(root):
    write_series(root / "in", spots(), spacing=SPACING)
    model = model_with()
    regions = {
        "labels": {"background": 0, "all": [1, 2, 3], "spot": [2, 3], "late": [3]},
        "regions_class_order": [1, 2, 3],
    }
    model = replace(model, dataset_json={**model.dataset_json, **regions})
    [nifti], [seg] = (predict(root, model, mask_format=name) for name in ("nifti", "seg"))
    mask = read_image(nifti)
    assert mask.pixels.max() == 3
    for lowest, structure in enumerate(read_structures([seg], mask), 1):
        assert np.array_equal(structure.draw(), mask.pixels >= lowest)


@pytest.mark.parametrize(("channel", "modality"), [("CT", "MR"), ("CT_portal", "PT"), ("T2w", "CT")])
def test_a_series_of_another_modality_gets_no_mask(root, channel, modality):
    write_series(root / "in", spots(), spacing=SPACING, Modality=modality)
    with pytest.raises(InputError, match=f"the model takes {channel}, not {modality}"):
        predict(root, model_with(channel=channel), mask_format="rtstruct")
    assert not list(root.glob("out/*.dcm"))
    assert len(predict(root, model_with(channel="image"))) == 1


def make_2d_model(channel):
    model = model_with("NaturalImage2DIO", channel)
    return replace(model, dataset_json={**model.dataset_json, "file_ending": ".png"}, layout=None)


def test_a_model_of_2d_images_predicts_each_radiograph_and_frame(root):
    frames = (spots() > 0) * np.uint8(200)
    write_image_2d(root / "in/Erika", 255 - frames[0], PhotometricInterpretation="MONOCHROME1")
    write_image_2d(root / "in/clip", frames[1:3], Modality="US", PatientID="P2", NumberOfFrames=2)
    write_series(root / "in/ct", spots(), spacing=SPACING)
    masks = predict(root, make_2d_model("image"), overlays=True)
    assert [path.name[11:] for path in masks] == [".png", "_frame01.png", "_frame02.png"]
    assert np.array_equal([read_image(path).pixels == 1 for path in masks], frames[:3] > 0)
    assert predict(root, make_2d_model("CR")) == masks[:1]
    assert [path.suffix for path in predict(root)] == [".gz"]
    with pytest.raises(InputError, match="writes PNG masks"):
        predict(root, make_2d_model("DX"), mask_format="seg")


def test_evaluate_pairs_2d_masks_with_references_that_are_named_after_the_dicom_files(root):
    frames = np.full((3, 16, 16), 10, np.uint8)
    for index, frame in enumerate(frames):
        frame[4 * index : 4 * index + 3, 2:6] = 200
    write_image_2d(root / "in/Erika.dcm", frames[0])
    write_image_2d(root / "in/clip.dcm", frames[1:], Modality="US", PatientID="P2", NumberOfFrames=2)
    for name, frame in zip(("ERIKA_mask", "clip_frame01", "clip_frame02"), frames, strict=True):
        write_picture(root / f"references/{name}.png", np.uint8(frame == 200))
    predict(root, make_2d_model("image"))
    assert evaluate(root / "references", root / "out").query("label == 'spot'")["dice"].tolist() == [1, 1, 1]
    for path in (root / "out").rglob("*"):
        assert "erika" not in path.name.lower() and (path.is_dir() or b"erika" not in path.read_bytes().lower())

    write_image_2d(root / "in/other/Erika.dcm", frames[1], PatientID="P3")
    predict(root, make_2d_model("image"))
    with pytest.raises(InputError, match="two files for one case"):
        evaluate(root / "references", root / "out")
