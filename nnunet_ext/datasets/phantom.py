"""A synthetic heart in ACDC's layout, for the demo and the tests."""

from pathlib import Path

import numpy as np

from nnunet_ext.imaging.image import Geometry, Image
from nnunet_ext.imaging.io import write_image

_DIAGNOSES = ("DCM", "HCM", "MINF", "NOR", "RV")
_BRIGHTNESS = np.array([120, 330, 60, 420])  # background, RV, myocardium, LV


def write_phantom(folder: Path, *, patients: int = 20, shape: tuple[int, int, int] = (4, 64, 64)) -> None:
    """Write two labelled frames for each patient. The values are the same every time."""
    generator = np.random.default_rng(0)
    geometry = Geometry.aligned((1.5, 1.5, 10.0))
    for number in range(1, patients + 1):
        patient = folder / "training" / f"patient{number:03d}"
        patient.mkdir(parents=True, exist_ok=True)
        (patient / "Info.cfg").write_text(f"ED: 1\nES: 9\nGroup: {_DIAGNOSES[number % len(_DIAGNOSES)]}\n")
        centre, radius, angle = (
            generator.uniform(-0.06, 0.06, 2),
            generator.uniform(0.13, 0.17),
            generator.normal(0, 0.4),
        )
        for frame, contraction in (1, 1.0), (9, 0.75):
            labels = _heart(shape, centre, radius * contraction, angle)
            pixels = generator.normal(_BRIGHTNESS[labels], 30).astype(np.int16)
            write_image(Image(pixels, geometry), patient / f"{patient.name}_frame{frame:02d}.nii.gz")
            write_image(Image(labels, geometry), patient / f"{patient.name}_frame{frame:02d}_gt.nii.gz")


def _heart(shape: tuple[int, int, int], centre: np.ndarray, radius: float, angle: float) -> np.ndarray:
    """A ring around a disc, with a crescent beside it, narrowing towards the apex."""
    taper, y, x = np.meshgrid(
        np.linspace(1, 0.8, shape[0]),
        np.linspace(-0.5, 0.5, shape[1]) - centre[0],
        np.linspace(-0.5, 0.5, shape[2]) - centre[1],
        indexing="ij",
    )
    left = np.hypot(y, x) / taper
    right = np.hypot(y - 0.22 * np.sin(angle), x + 0.22 * np.cos(angle)) / taper
    return np.select([left < radius, left < radius + 0.08, right < 1.3 * radius], [3, 2, 1]).astype(np.uint8)
