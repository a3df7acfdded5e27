"""`nnunet-ext demo`: the whole job on a synthetic heart."""

import contextlib
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnunet_ext._utils.arguments import PathLike
from nnunet_ext._utils.environment import with_variables
from nnunet_ext.comparison.question import Question
from nnunet_ext.datasets.phantom import write_phantom
from nnunet_ext.datasets.sources import acdc
from nnunet_ext.datasets.splits import hold_out
from nnunet_ext.datasets.writer import write_dataset
from nnunet_ext.errors import InputError
from nnunet_ext.experiments.cross_validation import cross_validate
from nnunet_ext.experiments.scheduling.status import Watcher
from nnunet_ext.experiments.testing import run_test
from nnunet_ext.imaging.io import read_image, write_image
from nnunet_ext.inference.case_files import predict_files
from nnunet_ext.inference.predictor import Predictor
from nnunet_ext.planning.configure import configure
from nnunet_ext.portable.exporting import export
from nnunet_ext.portable.format import load_model
from nnunet_ext.report.comparing import make_report
from nnunet_ext.report.writing import Report
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.folders import VARIABLES

logger = logging.getLogger(__name__)

SYNTHETIC = "Synthetic data: these scores show that everything runs, and nothing about real images."
PREDICTIONS = "predicted"
_MARK = ".nnunet-ext-demo"
_TRAINERS = ("nnUNetTrainerExtBaseline", "nnUNetTrainerXCCNet", "nnUNetTrainerEDLDNet")
_SETTINGS = {
    "recipe": "fast",
    "epochs": 6,
    "iterations_per_epoch": 25,
    "batch_size": 4,
    "seed": 0,
    "edldnet.encoder": "pvt_v2_b0",
    "edldnet.encoder_weights": "none",
    "xccnet.width": 8,
}
_PATIENTS, _TEST_SHARE = 25, 0.2
"""This leaves enough patients in the cross-validation for an expected Dice."""


def demo(output: PathLike = "nnunet-ext-demo") -> Path:
    """Compare three networks on a synthetic heart, and review one's predictions, in nnU-Net folders of its own.

    Args:
        output: A new folder for all that the demo writes. In that of an earlier demo, only what is missing is done.

    Returns:
        The path of `report.html`.

    Example:
        >>> nnunet_ext.demo("nnunet-ext-demo").name
        'report.html'
    """
    return run_demo(Path(output)).path


def run_demo(output: Path, watch: Watcher | None = None) -> Report:
    """As `demo`, but returns what the report says. `watch` is that of `cross_validate`."""
    output = output.absolute()
    if output.exists() and not (output / _MARK).is_file() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} exists and isn't an empty folder. Remove it, or choose another.")
    output.mkdir(parents=True, exist_ok=True)
    (output / _MARK).touch()
    with with_variables({variable: str(output / variable) for variable in VARIABLES}):
        logger.info("1/5 Generating and preparing a cardiac phantom. %s", SYNTHETIC)
        if not StoredDataset.new(1, "Phantom").raw.folder.is_dir():
            write_phantom(output / "phantom", patients=_PATIENTS, shape=(3, 64, 64))
            described = acdc.describe(output / "phantom", "cv")
            cases = hold_out(described.cases, _TEST_SHARE, "test")
            write_dataset(
                replace(described, name="Phantom", cases=cases, folds=2, description=SYNTHETIC, citation="", terms=""),
                1,
            )
        with (output / "preparation.log").open("w") as log, contextlib.redirect_stdout(log):
            configure(1, "fast", _SETTINGS)
        logger.info("\n2/5 Cross-validating three small networks, on two folds.")
        if (cross_validate(1, _TRAINERS, ["fast"], device="cpu", watch=watch)["state"] != "done").any():
            raise InputError("A fold failed. `nnunet-ext doctor` checks the installation.")
        logger.info("\n3/5 Predicting the held-out patients.")
        run_test(1, device="cpu")
        logger.info("\n4/5 Comparing.")
        report = make_report(1, output / "report", Question(by=["phase"]))
        logger.info("\n5/5 Exporting EDLDNet, and predicting new scans for a review.")
        _review(output)
    return report


def _review(output: Path) -> None:
    """Of the held-out scans, and of one that is only noise."""
    if not (output / "model").is_dir():
        export(1, _TRAINERS[-1], "fast", output / "model")
    raw = StoredDataset.find(1).raw
    scan = read_image(min(raw.images("Ts").iterdir()))
    noise = np.random.default_rng(0).integers(0, 500, scan.shape, np.int16)
    write_image(replace(scan, pixels=noise), output / "phantom/noise.nii.gz")
    predictor = Predictor(load_model(output / "model"), device="cpu")
    predict_files(predictor, [raw.images("Ts"), output / "phantom/noise.nii.gz"], output / PREDICTIONS, review=True)
