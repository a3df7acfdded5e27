"""Large inputs: a CT of 512x512x300 to predict, one of 512x512x150 to score, and 2,000 cases to compare."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from measuring import measure, report_turns
from pictures import write_pictures
from prediction import prepare, race

from nnunet_ext.datasets.sources import folder as own_folder
from nnunet_ext.imaging.image import Geometry, Image
from nnunet_ext.imaging.io import read_image, write_image

GEOMETRY = Geometry((0.8, 0.8, 3.0), (0.0, 0.0, 0.0), tuple(np.eye(3).ravel()))
MEDPY = """
import SimpleITK as sitk
from medpy.metric.binary import assd, dc, hd95
truth, guess = (sitk.GetArrayFromImage(sitk.ReadImage(f"{side}/ct.nii.gz")) for side in ("truth", "guess"))
for label in range(1, 9):
    pair = guess == label, truth == label
    print(label, dc(*pair), hd95(*pair, (3, 0.8, 0.8)), assd(*pair, (3, 0.8, 0.8)))
"""


def organs(slices: int, seed: int) -> np.ndarray:
    """Eight ellipsoids, from a gallbladder's size to a liver's, which each seed shifts a little, and stray voxels."""
    places, errors = np.random.default_rng(0), np.random.default_rng(seed)
    labels, grid = np.zeros((slices, 512, 512), np.uint8), np.ogrid[0 : 1 : slices * 1j, 0:1:512j, 0:1:512j]
    for label, radius in enumerate(np.linspace(0.22, 0.04, 8), 1):
        centre = places.uniform(0.25, 0.75, 3) + errors.normal(0, 0.005, 3)
        labels[
            sum(np.square(axis - at, dtype=np.float32) for axis, at in zip(grid, centre, strict=True)) < radius**2
        ] = label
    labels.ravel()[errors.integers(labels.size, size=200)] = errors.integers(1, 9, 200)
    return labels


def write(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_image(Image(pixels, GEOMETRY), path)


def scoring(root: Path, turns: int) -> None:
    for seed, side in enumerate(("truth", "guess")):
        write(root / side / "ct.nii.gz", organs(150, seed))
    (root / "with_medpy.py").write_text(MEDPY)
    results = []
    for _ in range(turns):
        (root / "scores.csv").unlink(missing_ok=True)
        theirs = measure(f"{sys.executable} with_medpy.py", root)
        expected = np.loadtxt(root / "log")[:, 1:]
        results.append([theirs, measure("nnunet-ext evaluate truth guess -o scores.csv", root)])
    scores = np.genfromtxt(root / "scores.csv", delimiter=",", names=True)
    error = np.abs(np.column_stack([scores[name] for name in ("dice", "hd95", "assd")]) - expected).max()
    report_turns("evaluate against MedPy, 512x512x150, 8 organs", results, f"largest difference {error:.1g}")


def memory(root: Path, device: torch.device) -> None:
    """A small network without mirroring, so that the volume's own memory shows."""

    def ct(labels: np.ndarray) -> np.ndarray:
        return 40 * labels.astype(np.int16) + np.random.default_rng(0).integers(1, 30, labels.shape, np.int16)

    for number in range(5):
        write(root / f"ct/masks/{number}.nii.gz", labels := organs(8, number + 1))
        write(root / f"ct/images/{number}.nii.gz", ct(labels))
    described, trainers = (
        own_folder.describe(root / "ct/images", root / "ct/masks", modality="CT"),
        ("nnUNetTrainerXCCNetLite",),
    )
    flags = prepare(root, 3, described, 0, 1, trainers, **{"xccnet.width": 8, "test_time_mirroring": False})
    write(root / "in3/large_0000.nii.gz", ct(organs(300, 0)))
    race(root, "512x512x300, 9 classes", flags, trainers, [0], device, turns=1)


def comparing(root: Path, cases: int) -> None:
    """Five methods, whose masks are the references moved a little."""
    root.mkdir()
    write_pictures(root / "many", [(256, 192)] * cases)
    described = own_folder.describe(root / "many/images", root / "many/masks")
    prepare(root, 4, described, 0, 1, ("nnUNetTrainerExtBaseline",), size=32)
    [trained] = root.glob("nnUNet_results/Dataset004*/*__timed")
    [references], plans = root.glob("nnUNet_raw/Dataset004*/labelsTr"), json.loads((trained / "plans.json").read_text())
    for method in range(1, 6):
        run = trained.with_name(f"{trained.name}{method}")
        shutil.copytree(trained, run, ignore=shutil.ignore_patterns("fold_*"))
        (run / "plans.json").write_text(
            json.dumps(
                {**plans, "configurations": {**plans["configurations"], f"timed{method}": {"inherits_from": "timed"}}}
            )
        )
        for fold, split in enumerate(json.loads((trained / "splits_final.json").read_text())):
            (folder := run / f"fold_{fold}/validation").mkdir(parents=True)
            for case in split["val"]:
                moved = np.roll(read_image(references / f"{case}.png").pixels, method + int(case) % 7, axis=1)
                write_image(Image(moved), folder / f"{case}.png")
            listed = [{"prediction_file": f"{case}.png"} for case in split["val"]]
            (folder / "summary.json").write_text(json.dumps({"metric_per_case": listed}))
    shutil.rmtree(trained)
    for call in ("first", "second"):
        print(
            f"        compare, {cases} cases, 5 methods, {call} call: {measure('nnunet-ext compare 4 -o report', root)}"
        )
