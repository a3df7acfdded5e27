"""The model card: what a colleague must know before trusting a model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from nnunet_ext import registry
from nnunet_ext.inference.model import Model
from nnunet_ext.portable.format import DESCRIPTION
from nnunet_ext.portable.onnx_export import ONNX_FILE

_NNUNET = (
    'Isensee et al., "nnU-Net: a self-configuring method for deep learning-based biomedical image segmentation", '
    "Nature Methods 18(2), 2021."
)
_NORMALIZERS = {
    "ZScoreNormalization": "subtract the mean and divide by the standard deviation, both of the whole cropped case",
    "CTNormalization": "clip to {percentile_00_5:g} to {percentile_99_5:g}, subtract {mean:g} and divide by {std:g}",
    "NoNormalization": "leave the values as they are",
    "RescaleTo01Normalization": "scale the cropped case's range to 0 to 1",
    "RGBTo01Normalization": "divide by 255",
    "AbdomenWindowNormalization": "clip to -125 to 275, add 125 and divide by 400",
}


def model_card(
    model: Model, sections: Mapping[str, Sequence[str]], citations: Iterable[str | None], *, onnx: bool
) -> str:
    """In Markdown. `sections` are lines under their headings, in which users' text has been through `text`."""
    channels = ", ".join(map(text, model.dataset_json["channel_names"].values()))
    network = registry.find_network(model.trainer)
    paper = network.citation if network else None
    parts = {
        "Use": [
            f"It takes {'pictures' if model.takes_pictures else 'volumes'} with these channels: {channels}.",
            "It is for research, and has been checked on no data but that named below.",
            "",
            "```sh",
            "nnunet-ext predict -m THIS_FOLDER -i FILES_OR_FOLDER -o OUT --review",
            "```",
            "",
            _what_it_tells(model),
        ],
        "Labels": [
            f"- {value}: {text(name)}" for name, value in model.dataset_json["labels"].items() if name != "ignore"
        ],
        **sections,
        "Preprocessing": _steps(model, onnx=onnx),
        "Cite": [f"- {text(citation)}" for citation in (paper, _NNUNET, *citations) if citation],
    }
    title = f"# {text(model.plans.dataset_name)}: {model.trainer}\n\nWritten by nnunet_ext {version('nnunet-ext')}.\n"
    return title + "".join(f"\n## {heading}\n\n" + "\n".join(lines) + "\n" for heading, lines in parts.items())


def _what_it_tells(model: Model) -> str:
    table = "`OUT/predictions.csv` gives each structure's size and confidence"
    flags = "It flags images that are unlike the training data" if model.familiar else "It flags only blanks and noise"
    if not model.calibration or not model.calibration.curves:
        return f"{table}. No cross-validation has calibrated that, so there is no expected Dice. {flags}."
    return f"{table}, and its expected Dice, calibrated on {model.calibration.patients} patients or videos. {flags}."


def text(value: Any) -> str:
    """As Markdown that shows it as it is."""
    return re.sub(r"([\\`*\[\]<>|&$~#!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(str(value).split()))


def _turning(model: Model) -> list[str]:
    if model.layout is None:
        return []
    return [
        f"Store the volume so that its x, y and z point to {model.layout.letters} (left, right, anterior, posterior, "
        f"superior, inferior). Thick oblique slices stay whole, along {'xyz'[model.layout.slice_axis]}."
    ]


def _steps(model: Model, *, onnx: bool) -> list[str]:
    configuration, patch = model.configuration, model.configuration.patch_size
    size = configuration.configuration["resampling_fn_data_kwargs"].get("size")
    statistics = model.plans.foreground_intensity_properties_per_channel
    scaling = [
        f"channel {number}: {_NORMALIZERS[scheme].format_map(statistics.get(str(number), {}))}"
        + (", within its non-zero mask" if masked and scheme == "ZScoreNormalization" else "")
        for number, (scheme, masked) in enumerate(
            zip(configuration.normalization_schemes, configuration.use_mask_for_norm, strict=True)
        )
    ]
    shape = ", ".join(map(str, patch))
    steps = [
        *_turning(model),
        f"Read the image as (channel, z, y, x), where a picture has one z, and reorder z, y and x as "
        f"{model.plans.transpose_forward}.",
        "Crop it to the box of its non-zero pixels.",
        f"Normalise it. {'; '.join(scaling).capitalize()}.",
        f"Resize each slice to {size}x{size}, by anti-aliased cubic interpolation."
        if size
        else f"Resample it to the spacing {configuration.spacing}, by cubic splines. Pad it with zeros to at least "
        f"({shape}), and cut it into tiles of that size that overlap by half.",
        f"Average the logits of the {len(model.networks)} network(s)"
        + (f", and over all flips of the axes {list(model.mirror_axes)} of a tile." if model.mirror_axes else ".")
        + ("" if size else " Blend the tiles with a Gaussian whose sigma is an eighth of the tile."),
        "Resize the logits back linearly, and "
        + (
            f"paint the labels {model.labels.regions_class_order} in turn where their logit is above 0."
            if model.labels.has_regions
            else "take the largest at each pixel."
        )
        + " Undo the crop and the reordering.",
        *(f"Of the labels {values} together, keep only the largest component." for values in model.keep_largest),
    ]
    lines = [f"`nnunet-ext predict` does all of this. `{DESCRIPTION}` has the exact values.", ""]
    lines += [f"{number}. {step}" for number, step in enumerate(steps, 1)]
    if onnx:
        lines += [
            "",
            f"`{ONNX_FILE}` averages the networks and does nothing else. It turns the float32 `image` (batch, "
            f"{model.channels}, {shape}) into `logits` (batch, {model.labels.num_segmentation_heads}, {shape}).",
        ]
    return lines
