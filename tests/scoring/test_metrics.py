import csv
import json

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from helpers import command, disc, load, trained, write_picture, write_volume
from medpy.metric import binary
from scipy import ndimage

from nnunet_ext import evaluate
from nnunet_ext.errors import InputError
from nnunet_ext.scoring.metrics import score_masks


def box(shape, *sides):
    mask = np.zeros(shape, np.uint8)
    mask[tuple(slice(*side) for side in sides)] = 1
    return mask


def score(reference, prediction, spacing, **options):
    [row] = score_masks(reference, prediction, {"organ": [1]}, spacing, **options)
    return row


@pytest.mark.parametrize(("leading", "spacing"), [((), (1, 1)), ((1,), (999, 1, 1))])
def test_two_squares_by_hand(leading, spacing):
    """Two 3x3 rings, one column apart: of each one's 8 pixels, 4 lie on the other and 4 are 1 away."""
    first, second = (box((9, 9), (2, 5), (start, start + 3)).reshape(*leading, 9, 9) for start in (2, 3))
    row = score(first, second, spacing, tolerance=0.5)
    assert [row[key] for key in ("dice", "iou", "precision", "recall")] == pytest.approx([2 / 3, 1 / 2, 2 / 3, 2 / 3])
    assert [row[key] for key in ("hd95", "assd", "nsd")] == [1, 0.5, 0.5]


@pytest.mark.parametrize(("axis", "millimetres"), [(0, 15), (1, 6), (2, 1.5)])
def test_two_plates_three_voxels_apart_in_an_anisotropic_volume(root, axis, millimetres):
    for name, start in ("truth", 1), ("guess", 4):
        sides = [(start, start + 1) if own == axis else (1, 5) for own in range(3)]
        write_volume(root / name / "a.nii.gz", box((6, 7, 8), *sides), spacing=(0.5, 2, 5))
    [row] = evaluate(root / "truth", root / "guess").to_dict("records")
    assert (row["hd95"], row["assd"], row["nsd"], row["unit"]) == (millimetres, millimetres, millimetres <= 2, "mm")


@pytest.mark.parametrize("shape", [(40, 50), (12, 30, 25)])
def test_agrees_with_medpy_on_random_shapes(shape):
    generator = np.random.default_rng(0)
    for _ in range(10):
        first, second = (ndimage.gaussian_filter(generator.normal(size=shape), 3) > 0.01 for _ in range(2))
        spacing = generator.uniform(0.3, 5, len(shape))
        row = score(first.astype(np.uint8), second.astype(np.uint8), spacing)
        for ours, theirs in {"dice": "dc", "iou": "jc", "precision": "precision", "recall": "recall"}.items():
            assert row[ours] == pytest.approx(getattr(binary, theirs)(second, first))
        for name in ("hd95", "assd"):
            assert row[name] == pytest.approx(getattr(binary, name)(second, first, spacing))


def test_missed_and_invented_structures_score_worst_and_absent_ones_are_left_out():
    reference, prediction = box((30, 20), (1, 4), (1, 4)), 2 * box((30, 20), (1, 4), (1, 4))
    rows = score_masks(reference, prediction, {"a": [1], "b": [2], "c": [3], "both": [1, 2]}, (1, 2))
    assert [(row["label"], row["outcome"], row["dice"], row["hd95"], row["assd"], row["nsd"]) for row in rows] == [
        ("a", "missed", 0, 50, 50, 0),
        ("b", "invented", 0, 50, 50, 0),
        ("both", "found", 1, 0, 0, 1),
    ]


def test_the_ignored_area_neither_counts_nor_makes_a_surface():
    reference, prediction = box((9, 20), (0, 9), (0, 10)), box((9, 20), (0, 9), (0, 13))
    reference[[0, -1]] = reference[:, 0] = 9
    row = score(reference, prediction, (1, 1), ignore_label=9)
    assert (row["tp"], row["fp"], row["fn"], row["assd"]) == (63, 21, 0, 3)


@pytest.mark.parametrize("dataset_id", [1, 2, 3])
@pytest.mark.slow
def test_dice_and_iou_equal_nnunets_summary(datasets, dataset_id):
    trainer = trained("ExtBaseline", dataset_id=dataset_id, fold="all")
    trainer.perform_actual_validation()
    ours = evaluate(
        f"{trainer.preprocessed_dataset_folder_base}/gt_segmentations", f"{trainer.output_folder}/validation"
    )
    cases = load(f"{trainer.output_folder}/validation/summary.json")["metric_per_case"]
    theirs = [(scores["Dice"], scores["IoU"]) for case in cases for scores in case["metrics"].values()]
    assert ours["dice"].max() > 0 and ours[["dice", "iou"]].to_numpy() == pytest.approx(np.array(theirs))


class TestFolders:
    def write(self, root, truth, name="case.png", labels=None, **options):
        write_picture(root / "truth" / name, truth, **options)
        write_picture(root / "guess/case.png", disc(3).astype(np.uint8))
        if labels:
            (root / "dataset.json").write_text(json.dumps({"labels": labels}), encoding="utf-8-sig")
        return root / "truth", root / "guess"

    @pytest.mark.parametrize("labels", [None, {"background": 0, "lesion": 1}])
    @pytest.mark.parametrize(
        ("name", "pixels"),
        [
            ("case.png", disc()),
            ("CASE.PNG", disc() * np.uint8(255)),
            ("case_mask.bmp", np.dstack([disc() * np.uint8(255)] * 3)),
            ("case.jpg", disc() * np.uint8(255)),
        ],
    )
    def test_masks_as_people_save_them_score_as_clean_ones(self, root, name, pixels, labels):
        folders = self.write(root, pixels, name, labels)
        (root / "truth/._case.png").write_text("")
        [row] = evaluate(*folders).to_dict("records")
        expected = score(disc().astype(np.uint8), disc(3).astype(np.uint8), (1, 1))
        assert (row["dice"], row["hd95"], row["unit"]) == (expected["dice"], expected["hd95"], "px")

    def test_a_palette_mask_counts_by_its_indices(self, root):
        folders = self.write(root, disc(), labels={"background": 0, "a": 1, "b": 2})
        picture = PIL.Image.fromarray(disc(3).astype(np.uint8))
        picture.putpalette([0, 0, 0, 200, 0, 0])
        picture.save(root / "truth/case.png")
        assert evaluate(*folders)[["label", "dice"]].to_numpy().tolist() == [["a", 1]]

    def test_names_stay_text_in_the_csv_file(self, root, capsys):
        for side in ("truth", "guess"):
            write_picture(root / side / "=1+1.png", disc())
        assert command(f"evaluate {root}/truth {root}/guess -o {root}/out/s.csv --labels @[b]=255") == 0
        [row] = csv.DictReader((root / "out/s.csv").read_text().splitlines())
        assert (row["case"], row["label"], row["dice"]) == (
            "'=1+1",
            "'@[b]",
            "1.0",
        ) and "@[b]" in capsys.readouterr().out

    def test_a_missing_prediction_is_an_error(self, root):
        with pytest.raises(InputError, match=r"no prediction for 1 of the 1 cases: other\.png"):
            evaluate(*self.write(root, disc(), "other.png"), root / "scores.csv")
        assert not (root / "scores.csv").exists()

    def test_an_unknown_label_is_an_error(self, root):
        with pytest.raises(InputError, match="value 7"):
            evaluate(*self.write(root, disc() * np.uint8(7), labels={"background": 0, "a": 1, "b": 2}))

    @pytest.mark.parametrize(
        ("shape", "options", "word"),
        [
            ((3, 4, 6), {}, "size"),
            ((3, 4, 5), {"spacing": (1, 1, 3)}, "spacing"),
            ((3, 4, 5), {"origin": (0, 0, 0)}, "origin"),
        ],
    )
    def test_another_geometry_is_an_error(self, root, shape, options, word):
        write_volume(root / "truth/a.nii.gz", box((3, 4, 5), (0, 2)))
        write_volume(root / "guess/a.nrrd", box(shape, (0, 2)), **options)
        with pytest.raises(InputError, match=f"another geometry.*{word}"):
            evaluate(root / "truth", root / "guess")


class TestArrays:
    def test_arrays_score_as_their_files_do(self, root):
        truth, guess = box((6, 7, 8), (1, 4), (1, 5)), 2 * box((6, 7, 8), (0, 1)) + box((6, 7, 8), (2, 5), (1, 6))
        write_volume(root / "truth/0.nii.gz", truth, spacing=(0.5, 2, 5))
        write_volume(root / "guess/0.nii.gz", guess, spacing=(0.5, 2, 5))
        expected = evaluate(root / "truth", root / "guess")
        assert expected["outcome"].tolist() == ["found", "invented"]
        assert evaluate(truth.astype(bool), guess.astype(float), spacing=(5, 2, 0.5)).equals(expected)

    def test_a_list_is_several_cases_and_without_a_spacing_distances_are_in_pixels(self):
        scores = evaluate([disc(), disc(1)], [disc(), disc(2)], labels={"mole": 1})
        assert scores[["case", "label", "unit"]].to_numpy().tolist() == [["0", "mole", "px"], ["1", "mole", "px"]]
        assert scores["dice"][0] == 1 > scores["dice"][1]

    @pytest.mark.parametrize(
        ("prediction", "options", "message"),
        [
            (disc()[1:], {}, "size 64x47"),
            (disc() / 2, {}, "whole numbers"),
            ([disc(), disc()], {}, "got 1 and 2"),
            (disc(), {"spacing": (1, 1, 1)}, "each of the 2 axes"),
            ("folder", {}, "both be arrays"),
        ],
    )
    def test_a_mistake_is_named(self, prediction, options, message):
        with pytest.raises(InputError, match=message):
            evaluate(disc(), prediction, **options)


def test_volumes_equal_simpleitks_on_an_anisotropic_scan(root):
    labels = np.stack([disc(0, radius=radius) for radius in (5, 9)]).astype(np.uint8)
    write_volume(root / "reference/a.nii.gz", labels, (0.7, 1.1, 4.0))
    write_volume(root / "predicted/a.nii.gz", labels * np.uint8([[[1]], [[0]]]), (0.7, 1.1, 4.0))
    [row] = evaluate(root / "reference", root / "predicted").to_dict("records")
    for side in "reference", "predicted":
        shapes = sitk.LabelShapeStatisticsImageFilter()
        shapes.Execute(sitk.ReadImage(root / side / "a.nii.gz"))
        assert (row[f"{side}_volume"], row["volume_unit"]) == (pytest.approx(shapes.GetPhysicalSize(1) / 1000), "ml")
