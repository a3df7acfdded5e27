"""Every method's outlines on the same best, median and worst case."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import ndimage

from nnunet_ext.comparison.analysis import Analysis
from nnunet_ext.imaging.finding import group_channels, images_in
from nnunet_ext.imaging.formats import stem
from nnunet_ext.imaging.io import read_image
from nnunet_ext.imaging.masks import read_mask
from nnunet_ext.imaging.overlay import COLOURS, for_display
from nnunet_ext.report.figures import WIDTH

_LONGEST_EDGE = 512
_BLANK_GREY = 40
_PREDICTED = COLOURS[:-1]  # the last is the reference's white


def contours(analysis: Analysis) -> Figure:
    """Cases are ranked by their mean Dice over the methods' first seeds, among those that most methods have."""
    first_seeds = analysis.predicted.drop_duplicates(["case", "method"])
    drawn = analysis.scores.merge(first_seeds)
    dice = (drawn if len(drawn) else analysis.scores).groupby(["case", "method", "run"])["dice"].mean()
    coverage = first_seeds.groupby("case").size().reindex(dice.index.unique("case"))
    ranked = dice.groupby("case").mean()[coverage == coverage.max()].sort_values(ascending=False, kind="stable").index
    chosen = {"Best": ranked[0], "Median": ranked[len(ranked) // 2], "Worst": ranked[-1]}
    names = [method.name for method in analysis.case_set.methods]
    references = images_in(analysis.case_set.references)

    edge = max(1.5, min(2.2, WIDTH / len(names)))
    figure = Figure((max(4.5, edge * len(names) + 0.4), 3 * (edge + 0.2) + 0.7))
    grid = figure.subplots(3, len(names), squeeze=False)
    for row, (rank, case) in zip(grid, chosen.items(), strict=True):
        own = {p.method.name: p for p in reversed(analysis.case_set.predictions) if p.case == case}
        image, aspect, truth, masks = _view(analysis, references[case.casefold()], {n: p.path for n, p in own.items()})
        for axes, name in zip(row, names, strict=True):
            axes.imshow(image, aspect=aspect)
            axes.set(xticks=[], yticks=[], frame_on=False)
            if name in masks:
                for place, values in enumerate(analysis.labelling.labels.structures.values()):
                    _outline(axes, np.isin(truth, values), "white", 0.7, "dashed")
                    _outline(axes, np.isin(masks[name], values), _PREDICTED[place % len(_PREDICTED)], 1.1, "solid")
            score = dice.get((case, name, own[name].run.name)) if name in own else None
            axes.set_xlabel("no score" if score is None else f"Dice {score:.3f}", labelpad=2)
        row[0].set_ylabel(f"{rank}\n{case[:30]}", fontsize=8)
    for axes, name in zip(grid[0], names, strict=True):
        axes.set_title(name.replace(" (", "\n("), fontsize=9)
    labels = list(analysis.labelling.labels.structures)
    handles = [Line2D([], [], color=_PREDICTED[place % len(_PREDICTED)]) for place in range(len(labels))]
    dashed = Line2D([], [], color="grey", linestyle="dashed")
    figure.legend([dashed, *handles], ["reference", *labels], loc="outside lower center", ncols=4)
    return figure


def _view(
    analysis: Analysis, reference: Path, predictions: Mapping[str, Path]
) -> tuple[np.ndarray, float, np.ndarray, dict[str, np.ndarray]]:
    """The image, its pixels' aspect and the masks, on the fullest slice and around what is marked there."""
    stored = read_mask(reference)
    truth = analysis.labelling.decode(stored, reference)
    marked = np.isin(truth, list(analysis.labelling.labels.foreground_values))
    masks = {
        name: analysis.labelling.decode(read_mask(path).stored_like(stored), path) for name, path in predictions.items()
    }
    predicted = np.logical_or.reduce([mask > 0 for mask in masks.values()])
    folder = analysis.case_set.images  # the raw data may have been deleted
    channels = group_channels(folder.glob("*")).get(stem(reference.name), {})
    pixels = read_image(channels[0]).pixels if 0 in channels else np.full(truth.shape, _BLANK_GREY, np.uint8)

    plane = ((marked if marked.any() else predicted).sum((1, 2)).argmax(),) if truth.ndim == 3 else ()
    shown = (marked | predicted)[plane]  # empty if only a later seed invented something
    [box] = ndimage.find_objects((shown if shown.any() else ~shown).astype(np.uint8))
    half = int(0.65 * max(side.stop - side.start for side in box)) + 8
    step = max(1, 2 * half // _LONGEST_EDGE)
    starts = [
        max(0, min((side.start + side.stop) // 2 - half, length - 2 * half))
        for side, length in zip(box, truth.shape[-2:], strict=True)
    ]
    window = (*plane, *(slice(start, start + 2 * half, step) for start in starts))
    aspect = stored.geometry.spacing[1] / stored.geometry.spacing[0] if stored.geometry else 1.0
    return for_display(pixels[window]), aspect, truth[window], {name: mask[window] for name, mask in masks.items()}


def _outline(axes: Any, mask: np.ndarray, colour: str, width: float, style: str) -> None:
    if mask.any() and not mask.all() and min(mask.shape) > 1:
        axes.contour(mask, [0.5], colors=colour, linewidths=width, linestyles=style)
