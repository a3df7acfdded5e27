"""`export` and `import-edldnet`: portable models."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nnunet_ext.cli.options import Existing, Folds
from nnunet_ext.workspace.folders import DEFAULT_PLANS


def export(
    dataset: Existing,
    /,
    *,
    trainer: Annotated[str, Parameter(name="-tr")],
    configuration: Annotated[str, Parameter(name="-c")],
    output: Annotated[Path, Parameter(name="-o")],
    plans: Annotated[str, Parameter(name="-p")] = DEFAULT_PLANS,
    folds: Folds = (),
    postprocessed: bool = False,
    onnx: bool = False,
    no_calibrating: Annotated[bool, Parameter(name="--skip-calibrating")] = False,
) -> None:
    """Write a portable model, which predicts without nnU-Net's folders.

    Args:
        trainer: The trainer.
        configuration: The configuration.
        output: A new folder for the model.
        plans: The plans identifier.
        folds: The folds to average. By default every finished one.
        postprocessed: Export the run's post-processed row, which refine made.
        onnx: Add the network as ONNX.
        no_calibrating: Don't first predict the validation cases of folds that haven't recorded their confidence.
    """
    from nnunet_ext.portable.exporting import export

    export(
        dataset,
        trainer,
        configuration,
        output,
        plans=plans,
        folds=folds,
        postprocessed=postprocessed,
        onnx=onnx,
        calibrate=not no_calibrating,
    )
    print(f"The model is {output}")


def import_edldnet(
    checkpoint: Path, /, *, output: Annotated[Path, Parameter(name="-o")], like: Path | None = None
) -> None:
    """Turn the Synapse checkpoint of EDLDNet's authors into a portable model.

    Args:
        checkpoint: The authors' file.
        output: A new folder for the model.
        like: Any image of the original Synapse download. The model turns every scan to its storage order.
    """
    from nnunet_ext.portable.edldnet_import import import_edldnet

    print(f"The model is {import_edldnet(checkpoint, output, like=like)}")
