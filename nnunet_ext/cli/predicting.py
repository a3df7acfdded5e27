"""`predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nnunet_ext.cli.options import Device, Folds
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom import MaskFormat
from nnunet_ext.workspace.folders import DEFAULT_PLANS


def predict(
    *,
    inputs: Annotated[tuple[Path, ...], Parameter(name="-i", consume_multiple=True)],
    output: Annotated[Path, Parameter(name="-o")],
    model: Annotated[Path | None, Parameter(name="-m")] = None,
    dataset: Annotated[str | None, Parameter(name="-d")] = None,
    trainer: Annotated[str | None, Parameter(name="-tr")] = None,
    configuration: Annotated[str | None, Parameter(name="-c")] = None,
    plans: Annotated[str | None, Parameter(name="-p")] = None,
    folds: Folds = (),
    checkpoint: Annotated[str | None, Parameter(name="-chk")] = None,
    mask_format: Annotated[MaskFormat, Parameter(name="--format")] = "nifti",
    overlay: bool = False,
    review: bool = False,
    original_values: Annotated[bool, Parameter(name=("--original_values", "--original-values"))] = False,
    device: Device = "auto",
    step_size: Annotated[float, Parameter(name="-step_size")] = 0.5,
    no_mirroring: Annotated[bool, Parameter(name="--disable_tta")] = False,
    no_postprocessing: Annotated[bool, Parameter(name="--disable_postprocessing")] = False,
    probabilities: Annotated[bool, Parameter(name="--save_probabilities")] = False,
    resume: Annotated[bool, Parameter(name="--continue_prediction")] = False,
    force: bool = False,
    previous_stage: Annotated[Path | None, Parameter(name="-prev_stage_predictions")] = None,
    readers: Annotated[int | None, Parameter(name="-npp")] = None,
    writers: Annotated[int | None, Parameter(name="-nps")] = None,
    parts: Annotated[int, Parameter(name="-num_parts")] = 1,
    part: Annotated[int, Parameter(name="-part_id")] = 0,
    off_device: Annotated[bool, Parameter(name="--not_on_device")] = False,
    no_progress: Annotated[bool, Parameter(name="--disable_progress_bar")] = False,
    verbose: bool = False,
) -> None:
    """Predict masks with their volumes and confidences, by a portable model (-m) or nnUNetv2_predict's flags (-d, -c).

    Args:
        inputs: Files or folders. DICOM series are also found in subfolders.
        output: A folder for the masks.
        model: A folder that export or import-edldnet wrote.
        dataset: The id or name of the data set that the model trained on.
        trainer: By default nnUNetTrainer.
        configuration: The configuration.
        plans: By default nnUNetPlans.
        folds: The folds to average. By default every fold of the split.
        checkpoint: By default checkpoint_final.pth.
        mask_format: For the masks of DICOM series.
        overlay: Also draw each mask over its image, in the subfolder overlays.
        review: Also write review.html, which shows the masks and their doubtful pixels, least trusted first.
        original_values: Write the values or colours that the classes had in the masks that convert read.
        step_size: From one tile to the next, as a share of the patch.
        no_mirroring: Don't average over mirrored inputs.
        no_postprocessing: Leave out a portable model's post-processing.
        probabilities: Also write .npz files, for nnU-Net's ensembling.
        resume: Skip cases whose masks are there, unless we made those from another image or model.
        force: Also replace files that nnunet-ext didn't write, or that were changed since, and masks of other images.
        previous_stage: For a cascade, the previous stage's masks.
        readers: Threads that read and preprocess.
        writers: Threads that resample and write.
        parts: The number of commands that share the cases.
        part: Which of them this is, from 0.
        off_device: Gather the logits in main memory.
        no_progress: Show no progress bar.
        verbose: List the masks.
    """
    of_run = (dataset, trainer, configuration, plans, folds, checkpoint)
    if any(of_run) if model else not (dataset and configuration):
        raise InputError("Name the model either with -m alone, or with -d and -c, and maybe -tr, -p, -f and -chk.")
    from nnunet_ext.imaging.finding import find_inputs
    from nnunet_ext.inference.case_files import predict_files
    from nnunet_ext.inference.model import load_trained
    from nnunet_ext.inference.predictor import Predictor
    from nnunet_ext.portable.format import load_model
    from nnunet_ext.workspace.fold import FINAL

    files = find_inputs(inputs)
    if model:
        loaded = load_model(model)
    else:
        names = str(dataset), trainer or "nnUNetTrainer", str(configuration)
        loaded = load_trained(*names, plans=plans or DEFAULT_PLANS, folds=folds, checkpoint=checkpoint or FINAL)
    if no_postprocessing and loaded.keep_largest:
        loaded = replace(loaded, keep_largest=(), calibration=None)  # which may be that of the post-processed masks
    predictor = Predictor(
        loaded,
        device=device,
        step_size=step_size,
        mirroring=not no_mirroring,
        on_device=not off_device,
        readers=readers,
        writers=writers,
    )
    masks = predict_files(
        predictor,
        files,
        output,
        mask_format=mask_format,
        stock_names=not model,
        overlays=overlay,
        review=review,
        original_values=original_values,
        probabilities=probabilities,
        overwrite=not resume,
        force=force,
        previous_stage=previous_stage,
        part=(part, parts),
        progress=not no_progress,
    )
    print(*masks if verbose else (), f"{len(masks)} masks are in {output}", sep="\n")
    _print_flags(output, masks, review=review)
    for sentence in predictor.what_it_cant_tell():
        print(sentence)


def _print_flags(output: Path, masks: list[Path], *, review: bool) -> None:
    from nnunet_ext.trust.assessed_folder import REVIEW_FILE, TABLE_FILE, AssessedFolder
    from nnunet_ext.trust.assessment import EMPTY, UNCERTAIN, UNFAMILIAR

    cases = AssessedFolder(output).cases()
    kinds = [{row["reason"].partition(":")[0] for row in case.rows if row["flag"]} for case in cases]
    counts = {kind: sum(kind in own for own in kinds) for kind in (UNFAMILIAR, EMPTY, UNCERTAIN)}
    details = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    flagged = f"{sum(map(bool, kinds))} of {len(cases)} cases are flagged{f' ({details})' if details else ''}"
    print(f"{flagged}. See {output / (REVIEW_FILE if review else TABLE_FILE)}")
    if unassessed := {mask.name for mask in masks} - {case.mask for case in cases}:
        print(f"It leaves out {len(unassessed)} masks that were corrected, or that something else wrote.")
