"""`cv`, `test`, `refine`, `calibrate` and `demo`: whole experiments."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nnunet_ext.cli.options import Configurations, Device, Existing, Folds, Plans, Trainers, Words
from nnunet_ext.errors import InputError
from nnunet_ext.workspace.folders import DEFAULT_PLANS


def cv(
    dataset: Existing,
    /,
    *,
    trainers: Annotated[Words, Parameter(name="-tr")],
    configurations: Annotated[Words, Parameter(name="-c")] = ("2d",),
    plans: Annotated[Words, Parameter(name="-p")] = (DEFAULT_PLANS,),
    folds: Folds = (),
    seeds: Annotated[tuple[int, ...], Parameter(consume_multiple=True, show_default=False)] = (),
    npz: bool = False,
    device: Device = "auto",
    gpus: int = 1,
    jobs: int | None = None,
    list_only: Annotated[bool, Parameter(name="--list")] = False,
    estimate: bool = False,
    slurm: bool = False,
    partition: str | None = None,
    time: str = "24:00:00",
    cpus: int = 12,
    sbatch: Words = (),
    detach: bool = False,
) -> None:
    """Train every trainer, configuration and fold that isn't finished. Safe to repeat.

    Args:
        trainers: Ours, nnU-Net's or your own.
        configurations: By default 2d.
        plans: Plans identifiers. By default nnUNetPlans.
        folds: By default every fold of the split.
        seeds: Train each configuration once with each seed.
        npz: Keep the validation's probabilities, for nnU-Net's ensembling.
        gpus: GPUs for each fold.
        jobs: Folds at a time. By default as many as the GPUs, or the cores and the memory, allow.
        list_only: Print a command for each unfinished fold, and train nothing.
        estimate: Time a few steps of each run, print the time and memory that the study needs, and leave no results.
        slurm: Submit the folds as a Slurm job array, and watch them.
        partition: With --slurm: the partition.
        time: With --slurm: the time limit, at which a fold saves and is queued again.
        cpus: With --slurm: cores for each fold.
        sbatch: With --slurm: further options, such as mem=32G account=lab.
        detach: With --slurm: return after submitting.
    """
    from nnunet_ext.cli.terminal import print_estimate, status_display
    from nnunet_ext.experiments.cross_validation import cross_validate
    from nnunet_ext.experiments.scheduling.slurm import Slurm

    if not slurm and (partition or sbatch or detach):
        raise InputError("--partition, --sbatch and --detach need --slurm.")
    # With --list, the standard output holds the commands and nothing else.
    with contextlib.redirect_stdout(sys.stderr if list_only else sys.stdout), status_display() as watch:
        status = cross_validate(
            dataset,
            trainers,
            configurations,
            plans=plans,
            folds=folds,
            seeds=seeds,
            npz=npz,
            device=device,
            gpus=gpus,
            at_once=jobs,
            slurm=Slurm(partition, time, cpus, sbatch, wait=not detach) if slurm else None,
            list_only=list_only,
            estimate=estimate,
            watch=watch,
        )
    if list_only:
        sys.stdout.writelines(f"{command}\n" for command in status["command"])
    elif estimate:
        print_estimate(status)
    elif (status["state"] == "failed").any():
        sys.exit(1)


def test(
    dataset: Existing,
    /,
    *,
    on: str | None = None,
    trainers: Trainers = (),
    configurations: Configurations = (),
    plans: Plans = (),
    folds: Folds = (),
    device: Device = "auto",
    skip_seen: bool = False,
    distinct_subjects: bool = False,
) -> None:
    """Predict and score held-out cases with every finished run.

    Args:
        on: Test on this other data set.
        folds: The folds to average. By default every finished one.
        skip_seen: Leave out cases that a model trained on, and don't refuse.
        distinct_subjects: The data set of --on numbers its patients or videos independently, so equal ids are no leak.
    """
    from nnunet_ext.cli.terminal import print_scores
    from nnunet_ext.experiments.testing import run_test

    filters = {"trainers": trainers, "configurations": configurations, "plans": plans}
    scores = run_test(
        dataset, on=on, folds=folds, device=device, skip_seen=skip_seen, distinct_subjects=distinct_subjects, **filters
    )
    for (*names, postprocessed), own in scores.groupby(["trainer", "plans", "configuration", "postprocessed"]):
        print_scores(" ".join(names) + (" post-processed" if postprocessed else ""), own)


def refine(
    dataset: Existing,
    /,
    *,
    trainers: Trainers = (),
    configurations: Configurations = (),
    plans: Plans = (),
    ensemble: bool = False,
    device: Device = "auto",
) -> None:
    """Add post-processed versions of finished runs, and maybe their ensemble, as rows for compare and test.

    Args:
        ensemble: Also average the probabilities of all these runs.
    """
    from nnunet_ext.experiments.refining import refine

    rows = refine(
        dataset, trainers=trainers, configurations=configurations, plans=plans, ensemble=ensemble, device=device
    )
    for row in rows.itertuples():
        steps = ", then of ".join(map(str, row.keep_largest))
        averages = f"averages {', '.join(row.members)}, and " if len(row.members) > 1 else ""
        kept = f"the largest component of the labels {steps}" if steps else "every component"
        print(f"{row.run} {averages}keeps {kept}.")
    print("`compare` and `test` now include those that differ from their sources.")


def calibrate(
    dataset: Existing,
    /,
    *,
    trainers: Trainers = (),
    configurations: Configurations = (),
    plans: Plans = (),
    device: Device = "auto",
) -> None:
    """Measure the confidence of folds whose trainer didn't, so that predict can give an expected Dice."""
    from nnunet_ext.inference.calibrating import calibrate
    from nnunet_ext.trust.calibration import FEWEST_PATIENTS

    outcomes = calibrate(dataset, trainers=trainers, configurations=configurations, plans=plans, device=device)
    for run, patients in outcomes[outcomes["is_unseen"]].groupby("run")["patient"].nunique().items():
        too_few = f" An expected Dice needs {FEWEST_PATIENTS}." if patients < FEWEST_PATIENTS else ""
        print(f"{run} is calibrated on {patients} patients or videos.{too_few}")


def demo(*, output: Annotated[Path, Parameter(name="-o")] = Path("nnunet-ext-demo")) -> None:
    """Compare three networks on a synthetic heart, and review predictions. Needs no data, network, GPU or variables.

    Args:
        output: A new folder for everything that the demo writes.
    """
    from nnunet_ext.cli.terminal import print_report, status_display
    from nnunet_ext.experiments.demo import PREDICTIONS, SYNTHETIC, run_demo
    from nnunet_ext.trust.assessed_folder import REVIEW_FILE

    with status_display() as watch:
        report = run_demo(output, watch)
    print_report(report)
    print(f"The predictions to review are in {output / PREDICTIONS / REVIEW_FILE}")
    print(SYNTHETIC)
