"""Makes the masks of ensembles and of post-processed runs, through nnU-Net's own functions."""

import contextlib
import io
import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext._utils.machine import cores
from nnunet_ext._utils.parallel import for_each_case
from nnunet_ext._utils.storage import PARTIAL
from nnunet_ext.compat.pools import judging_in_threads
from nnunet_ext.imaging.formats import stem
from nnunet_ext.inference.case_writer import CaseWriter, FileCase
from nnunet_ext.inference.model import keep_largest_components, load_run
from nnunet_ext.inference.predictor import Predictor
from nnunet_ext.workspace.derived import DerivedRun, Steps, steps_from
from nnunet_ext.workspace.fold import have_probabilities
from nnunet_ext.workspace.provenance import check_same_data, raw_contents
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName

logger = logging.getLogger(__name__)

_MOST_THREADS = 8  # each holds a case
_MOST_AVERAGING_THREADS = 3  # each holds a case's probabilities twice, which for a CT are gigabytes
_MASKS_CHECKED = 3  # a fold's probabilities are all of one validation


def derive_masks(run: DerivedRun, sources: Sequence[Sequence[Path]], steps: Steps, folder: Path) -> list[Path]:
    """Write a mask into `folder` for each case of `sources`, which holds the masks of each of the run's sources."""
    from nnunetv2.ensembling.ensemble import merge_files

    folder.mkdir(parents=True, exist_ok=True)
    (reader, labels), ending = _reader_and_labels(run), run.description()["file_ending"]

    def postprocess(mask: Path) -> Path:
        [values], properties = reader.read_seg(str(mask))
        reader.write_seg(keep_largest_components(values, steps), str(folder / mask.name), properties)
        return folder / mask.name

    def average(mask: Path) -> Path:
        case = stem(mask.name)
        files = [str(masks[0].with_name(f"{case}.npz")) for masks in sources]
        merge_files(files, str(folder / case), ending, reader, labels)
        return folder / f"{case}{ending}"

    if run.postprocessed:
        return for_each_case(postprocess, sources[0], "Post-processing")
    return for_each_case(average, sources[0], "Ensembling", most_threads=_MOST_AVERAGING_THREADS)


def masks_with_probabilities(run: Run, fold: FoldName, scratch: Path, device: str) -> list[Path]:
    """A fold's validation masks, if their probabilities lie beside them. Or else new ones, in `scratch`."""
    masks = run.fold(fold).predictions()
    if have_probabilities(masks) and all(_gives_its_mask(run, mask) for mask in masks[:_MASKS_CHECKED]):
        return masks
    logger.info("Fold %s of %s has no probabilities of its masks, so it predicts them again.", fold, run.name)
    run.data.raw.require()
    raw, model = run.data.raw.training_cases(), load_run(run, [fold])
    check_same_data(run, raw_contents(run.data))
    earlier = model.configuration.previous_stage_name
    previous_stage = replace(run, configuration=earlier).fold(fold).summary_file.parent if earlier else None
    writer = CaseWriter(Predictor(model, device=device), scratch, previous_stage=previous_stage, probabilities=True)
    return writer.predict([FileCase(raw[stem(mask.name)].images, mask.name, stock=True) for mask in masks])


def _gives_its_mask(run: Run, mask: Path) -> bool:
    """A validation without `--npz` leaves the probabilities of an earlier one."""
    reader, labels = _reader_and_labels(run)
    with np.load(mask.with_name(f"{stem(mask.name)}.npz")) as stored:
        chosen = labels.convert_probabilities_to_segmentation(stored["probabilities"])
    return np.array_equal(chosen, reader.read_seg(str(mask))[0][0])


def choose_postprocessing(run: Run, folds: Sequence[FoldName]) -> Steps:
    """What `nnUNetv2_find_best_configuration` would choose on the validation cases of these folds."""
    from nnunetv2.postprocessing.remove_connected_components import determine_postprocessing

    with TemporaryDirectory(dir=run.data.results, prefix=PARTIAL) as temporary:
        for fold in folds:
            for mask in run.fold(fold).predictions():
                shutil.copyfile(mask, Path(temporary, mask.name))
        with judging_in_threads(), contextlib.redirect_stdout(io.StringIO()):
            _, options = determine_postprocessing(
                temporary,
                str(run.data.validation_references),
                run.stored_plans(),
                run.description(),
                min(cores(), _MOST_THREADS),
                keep_postprocessed_files=False,
            )
    return steps_from(options)


def summarise_fold(run: Run, fold: FoldName) -> None:
    """Write the `summary.json` that a training's final validation would."""
    from nnunetv2.evaluation.evaluate_predictions import compute_metrics_on_folder

    (reader, labels), summary = _reader_and_labels(run), run.fold(fold).summary_file
    with judging_in_threads():
        compute_metrics_on_folder(
            str(run.data.validation_references),
            str(summary.parent),
            str(summary),
            reader,
            run.description()["file_ending"],
            labels.foreground_regions if labels.has_regions else labels.foreground_labels,
            labels.ignore_label,
            min(cores(), _MOST_THREADS),
        )


def _reader_and_labels(run: Run) -> tuple[Any, Any]:
    plans = PlansManager(run.stored_plans())
    return plans.image_reader_writer_class(), plans.get_label_manager(run.description())
