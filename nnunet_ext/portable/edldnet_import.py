"""`nnunet-ext import-edldnet`: the Synapse checkpoint of EDLDNet's authors as a portable model."""

import logging
from pathlib import Path
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext._utils.arguments import PathLike
from nnunet_ext.datasets.sources import synapse
from nnunet_ext.encoder_weights import read_tensors
from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.io import reading
from nnunet_ext.imaging.orientation import Layout
from nnunet_ext.imaging.volumes import read_grid
from nnunet_ext.inference.model import Model
from nnunet_ext.network_architectures import load_published_edldnet
from nnunet_ext.planning import whole_images
from nnunet_ext.planning.normalization import SCHEMES
from nnunet_ext.portable.card import model_card
from nnunet_ext.portable.format import CARD, check_new, portable, writing
from nnunet_ext.registry.edldnet import EDLDNET
from nnunet_ext.settings import PLANS_KEY, Settings

logger = logging.getLogger(__name__)

_UNKNOWN_ORDER = "The model is right only for scans that are stored in the orientation of the Synapse files."
_NAME = "published"
_X_BEFORE_Y = [0, 2, 1]  # the authors read with nibabel, whose slices are the transpose of SimpleITK's
_ORIGIN = [
    "These are the weights of EDLDNet's authors, trained on 18 Synapse (BTCV) cases. They weren't scored on import.",
    "The authors chose them on the test cases. Our resizing may differ from theirs, and so may the scores.",
]


def import_edldnet(checkpoint: PathLike, output: PathLike, *, like: PathLike | None = None) -> Path:
    """Turn the Synapse checkpoint of EDLDNet's authors into a portable model, with their window, size and axis order.

    Args:
        checkpoint: The authors' file. No code in it is run.
        output: A new folder for the model.
        like: Any image of the original Synapse download. The model then turns every scan to that file's storage
            order. Without it, the model is right only for scans that are stored in that order.

    Returns:
        The model's folder.

    Example:
        >>> nnunet_ext.import_edldnet("best.pth", "synapse_model").name
        'synapse_model'
    """
    checkpoint, output = Path(checkpoint), Path(output)
    check_new(output)
    layout = _layout_of(Path(like)) if like else None
    try:
        network = load_published_edldnet(read_tensors(checkpoint))
    except InputError as error:
        raise InputError(f"{checkpoint}: {error}") from None
    labels = {name: value for value, name in enumerate(["background", *synapse.LABELS])}
    if (classes := network.decoder.seg_layers[0].out_channels) != len(labels):
        raise InputError(f"{checkpoint} has {classes} classes, so it isn't the Synapse checkpoint, which has 9.")
    dataset_json = {"channel_names": {"0": "CT"}, "labels": labels, "file_ending": ".nii.gz"}
    model = portable(
        Model(EDLDNET.trainer, PlansManager(_plans()), _NAME, dataset_json, [network], None, layout=layout)
    )
    with writing(model, output) as stage:
        card = model_card(
            model, {"Origin": _ORIGIN if layout else [*_ORIGIN, _UNKNOWN_ORDER]}, [synapse.CITATION], onnx=False
        )
        (stage / CARD).write_text(card, encoding="utf-8")
    if layout is None:
        logger.warning("%s To have it turn them, import it with %s.", _UNKNOWN_ORDER, option("--like", "like="))
    return output


def _layout_of(image: Path) -> Layout:
    with reading(image):
        return Layout.of([read_grid(image)])


def _plans() -> dict[str, Any]:
    protocol = EDLDNET.papers["synapse"].settings
    configuration = {
        **whole_images.configuration_keys(protocol["size"]),
        "patch_size": [protocol["size"]] * 2,
        "spacing": [1.0, 1.0],  # whole slices don't use it
        "normalization_schemes": [SCHEMES[protocol["normalization"]]],
        "use_mask_for_norm": [False],
        "architecture": {  # nnU-Net wants one, and the trainer builds its own
            "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
            "arch_kwargs": {},
            "_kw_requires_import": [],
        },
        PLANS_KEY: Settings().updated(protocol).resolved({}, EDLDNET.section).block(),
    }
    return {
        "dataset_name": "Synapse",
        "plans_name": _NAME,
        "transpose_forward": _X_BEFORE_Y,
        "transpose_backward": _X_BEFORE_Y,
        "image_reader_writer": "SimpleITKIO",
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": {"0": {}},
        "configurations": {_NAME: configuration},
    }
