"""`nnunet-ext export`: a trained run as a portable model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nnunet_ext import registry
from nnunet_ext._utils.arguments import PathLike
from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError
from nnunet_ext.inference.calibrating import record_missing_confidences
from nnunet_ext.inference.model import Model, load_run
from nnunet_ext.portable.card import model_card, text
from nnunet_ext.portable.format import CARD, check_new, portable, writing
from nnunet_ext.portable.onnx_export import ONNX_FILE, require_onnx, write_onnx
from nnunet_ext.portable.scores import score_lines
from nnunet_ext.settings import Settings, as_text
from nnunet_ext.trust.calibration import calibration_of
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.derived import DerivedRun, PostprocessedRun, Steps, steps_from
from nnunet_ext.workspace.folders import DEFAULT_PLANS
from nnunet_ext.workspace.record import pretraining, read_record
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName, parse_fold

logger = logging.getLogger(__name__)
_KEEP_LARGEST = "remove_all_but_largest_component_from_segmentation"


def export(
    dataset: int | str,
    trainer: str,
    configuration: str,
    output: PathLike,
    *,
    plans: str = DEFAULT_PLANS,
    folds: Sequence[FoldName] = (),
    postprocessed: bool = False,
    onnx: bool = False,
    calibrate: bool = True,
) -> Path:
    """Write a portable model, which predicts without nnU-Net's folders.

    Args:
        dataset: The id or name of the data set that the model trained on.
        trainer: Ours, nnU-Net's, or that of a registered network of your own.
        configuration: The configuration that it trained.
        output: A new folder for the model.
        plans: nnU-Net's plans identifier.
        folds: The folds to average. By default every trained one.
        postprocessed: Export the run's post-processed row, which `refine` made.
        onnx: Add the network as ONNX.
        calibrate: First predict the validation cases of the folds that haven't recorded their confidence.

    Returns:
        The model's folder.

    Example:
        >>> nnunet_ext.export(27, "nnUNetTrainerEDLDNet", "equal", "for_a_colleague").name
        'for_a_colleague'
    """
    run, output = Run(StoredDataset.find(dataset).name, trainer, plans, configuration), Path(output)
    check_new(output)
    if onnx:
        require_onnx()
    chosen = list(dict.fromkeys(map(parse_fold, folds))) or run.trained_folds()
    trained = load_run(run, chosen)
    row = _postprocessed(run) if postprocessed else run
    steps = row.steps() if isinstance(row, DerivedRun) else _nnunets_postprocessing(run, chosen)
    if isinstance(row, DerivedRun) and not row.has_effect:
        row = run  # whose masks, and so whose tests, are the same
    try:
        model = portable(replace(trained, trainer=_builder(trainer), keep_largest=steps))
    except InputError as error:
        raise InputError(f"{run.name} can't be exported: {error}") from None
    if calibrate:
        record_missing_confidences(run, "auto")
    model = replace(model, calibration=calibration_of(row))
    with writing(model, output) as stage:
        if onnx:
            logger.info("Converting to ONNX, which takes up to a minute for each fold.")
            write_onnx(model, stage / ONNX_FILE)
        sections = {"Scores": score_lines(row, chosen, model), "Training": _training(run, chosen, trained)}
        terms = trained.dataset_json.get("licence") and f"The data's terms: {trained.dataset_json['licence']}"
        card = model_card(model, sections, [trained.dataset_json.get("citation"), terms], onnx=onnx)
        (stage / CARD).write_text(card, encoding="utf-8")
    return output


def _builder(trainer: str) -> str:
    """A trainer that only trains differently, such as `nnUNetTrainer_100epochs`, has the stock trainer's network."""
    if registry.find_network(trainer):
        return trainer
    stock = registry.STOCK.trainer
    own_build, stock_build = (registry.find_trainer(name).build_network_architecture for name in (trainer, stock))
    return stock if own_build is stock_build else trainer


def _postprocessed(run: Run) -> DerivedRun:
    row = PostprocessedRun.of(run)
    if not row.is_current():
        raise InputError(f"{run.name} has no post-processed row, or it is out of date. `nnunet-ext refine` makes it.")
    return row


def _nnunets_postprocessing(run: Run, folds: Sequence[FoldName]) -> Steps:
    """The sets of labels of which `nnUNetv2_find_best_configuration` chose to keep the largest component."""
    path = run.postprocessing_file(folds)
    if path is None:
        return []
    chosen = read_json(path)
    if set(chosen["postprocessing_fns"]) - {_KEEP_LARGEST}:
        raise InputError(f"{path} names a step other than keeping the largest component.")
    return steps_from(chosen["postprocessing_kwargs"])


def _training(run: Run, folds: Sequence[FoldName], model: Model) -> list[str]:
    values = Settings.of(model.configuration.configuration).values() if read_record(run.fold(folds[0])) else {}
    if network := registry.find_network(run.trainer):
        for name in network.private_settings:
            values.pop(f"{network.section}.{name}", None)
    return [
        f"{text(run.trainer)} on the configuration {text(run.configuration)}, fold(s) {', '.join(map(str, folds))}.",
        f"Pretraining: {text(pretraining(map(run.fold, folds)))}.",
        "",
        *(f"- {key}={text(as_text(value))}" for key, value in values.items() if value is not None),
    ]
