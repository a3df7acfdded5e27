"""The comparison's charts. Each method keeps one colour and one marker throughout."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from nnunet_ext.comparison.analysis import EVERY, Analysis
from nnunet_ext.comparison.confidence import Trust
from nnunet_ext.comparison.cost import Cost
from nnunet_ext.comparison.further import Further
from nnunet_ext.comparison.methods import Method
from nnunet_ext.comparison.volumes import volume_agreement, volume_errors
from nnunet_ext.imaging.overlay import COLOURS
from nnunet_ext.workspace.history import read_epochs

RC: Any = {
    "text.parse_math": False,  # a $ in a name stays a $
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # journals refuse type 3
}
WIDTH = 7.2  # inches: two columns of a journal
_ON_WHITE = ("#555555", *(COLOURS[index] for index in (5, 6, 2, 4, 3, 0)))

Styles = Mapping[str, Mapping[str, Any]]


def styles_of(methods: Sequence[Method]) -> Styles:
    pairs = zip(methods, cycle(_ON_WHITE), cycle("osD^vPX*"))
    return {method.name: {"color": colour, "marker": marker} for method, colour, marker in pairs}


def distributions(analysis: Analysis, styles: Styles) -> Figure:
    """Each case's Dice, by label and method."""
    dice = analysis.scores.groupby(["label", "method", "case"])["dice"].mean()
    names = list(analysis.overall().index)
    columns = min(3, len(analysis.labels))
    rows = -(-len(analysis.labels) // columns)
    figure = Figure((WIDTH, rows * (0.7 + 0.32 * len(names))))
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for axes, label in zip(grid, analysis.labels, strict=False):
        for place, name in enumerate(names):
            if (label, name) in dice.index:
                values = dice[label, name].to_numpy()
                _strip(axes, values, place, styles[name])
                axes.boxplot(
                    values,
                    positions=[place],
                    orientation="horizontal",
                    widths=0.6,
                    showfliers=False,
                    showcaps=False,
                    manage_ticks=False,
                    medianprops={"color": "black"},
                )
        axes.set(title=label, xlabel="Dice")
    for axes in grid[len(analysis.labels) :]:
        axes.set_axis_off()
    _name_rows(grid[0], names)
    return figure


def differences(analysis: Analysis, styles: Styles) -> Figure | None:
    """Each patient's difference from the baseline, under the mean and its interval."""
    rows = analysis.differences[analysis.differences["label"] == EVERY]
    if rows.empty:
        return None
    figure = Figure((WIDTH, 0.8 + 0.5 * len(rows)))
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=0.8)
    methods = {method.name: method for method in analysis.baselines}
    for place, row in enumerate(rows.itertuples()):
        _strip(axes, analysis.compute_subject_differences(methods[row.method]), place, styles[row.method])
        axes.plot([row.low, row.high], [place, place], color="black", linewidth=2, solid_capstyle="butt")
        axes.plot(row.difference, place, "o", color="black", markerfacecolor="white", markersize=5)
    _name_rows(axes, [f"{row.method}\nminus {row.baseline}" for row in rows.itertuples()])
    axes.set_xlabel(f"Difference in {analysis.metric.title}")
    return figure


def subgroups(further: Further, styles: Styles) -> Figure | None:
    """Each subgroup's mean and interval in the deciding metric, by method."""
    metric = further.analysis.metric
    rows = further.subgroups[further.subgroups["metric"] == metric.column]
    if rows.empty:
        return None
    methods, subgroups = list(rows["method"].unique()), rows.groupby(["column", "value"], sort=False)
    figure = Figure((WIDTH, 0.9 + len(subgroups) * max(0.25, 0.11 * len(methods))))
    axes = figure.subplots()
    handles, names = {}, []
    for place, ((column, value), own) in enumerate(subgroups):
        names.append(f"{column}: {value}")
        for row in own.itertuples():
            height = place + 0.7 * ((methods.index(row.method) + 0.5) / len(methods) - 0.5)
            axes.plot([row.mean_low, row.mean_high], [height, height], color=styles[row.method]["color"])
            [handles[row.method]] = axes.plot(row.mean, height, linestyle="", markersize=4, **styles[row.method])
    _name_rows(axes, names)
    axes.set_xlabel(metric.title)
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=min(3, len(handles)))
    return figure


def bland_altman(analysis: Analysis, styles: Styles) -> Figure | None:
    """Each case's error in size against its size, by label, with each method's bias and limits of agreement."""
    errors = volume_errors(analysis).groupby(["method", "label", "volume_unit"])
    agreement = volume_agreement(analysis).groupby(["label", "volume_unit"], sort=False)
    if not len(agreement):
        return None
    columns = min(3, len(agreement))
    rows = -(-len(agreement) // columns)
    figure = Figure((WIDTH, 0.5 + 2.3 * rows))
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    handles = {}
    for axes, ((label, unit), methods) in zip(grid, agreement, strict=False):
        for row in methods.itertuples():
            points, style = errors.get_group((row.method, label, unit)), styles[row.method]
            axes.plot(points["middle"], points["error"], linestyle="", ms=3, markeredgewidth=0, alpha=0.5, **style)
            handles[row.method] = axes.axhline(row.bias, color=style["color"], linewidth=1)
            for limit in row.low, row.high:
                axes.axhline(limit, color=style["color"], linewidth=0.8, linestyle="--")
        axes.set(title=label, xlabel=f"Mean of both ({unit})")
    for axes in grid[len(agreement) :]:
        axes.set_axis_off()
    figure.supylabel("Predicted minus reference", fontsize="medium")
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=min(3, len(handles)))
    return figure


def review_curves(trust: Trust, styles: Styles) -> Figure | None:
    """The mean Dice of the cases that aren't sent for review, against the share that is."""
    if trust.curves.empty:
        return None
    figure = Figure((WIDTH, 2.8))
    axes = figure.subplots()
    handles = {}
    for method, own in trust.curves.groupby("method", sort=False):
        [handles[method]] = axes.plot(own["reviewed"], own["dice_of_rest"], markersize=4, **styles[method])
        axes.plot(own["reviewed"], own["ideal_dice_of_rest"], color=styles[method]["color"], linestyle=":")
    axes.set(xlabel="Cases sent for review, least confident first", ylabel="Dice of the rest")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:.0%}"))
    figure.legend(handles.values(), handles.keys(), loc="outside right upper")
    return figure


def dice_against_macs(analysis: Analysis, costs: Mapping[Method, Cost], styles: Styles) -> Figure | None:
    overall = analysis.overall()
    known = {method.name: cost.macs for method, cost in costs.items() if cost.macs and method.name in overall.index}
    if not known:
        return None
    figure = Figure((WIDTH, 2.8))
    axes = figure.subplots()
    handles = []
    for name, macs in known.items():
        row = overall.loc[name]
        axes.plot([macs / 1e9] * 2, [row["dice_low"], row["dice_high"]], color=styles[name]["color"])
        handles += axes.plot(macs / 1e9, row["dice"], linestyle="", **styles[name])
    axes.set(xscale="log", xlabel="GMACs per patch", ylabel="Dice")
    axes.set_xlim(min(known.values()) / 2.5e9, max(known.values()) * 2.5e-9)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    figure.legend(handles, list(known), loc="outside right upper")
    return figure


def learning_curves(costs: Mapping[Method, Cost], styles: Styles) -> Figure | None:
    """The epochs' validation Dice: the mean of the finished folds, within their range."""
    figure = Figure((WIDTH, 2.8))
    axes = figure.subplots()
    handles = {}
    for method, cost in costs.items():
        folds = [fold for run in method.runs for fold in run.folds() if fold.name != "all" and fold.summary()]
        curves = pd.DataFrame([{epoch.number + 1: epoch.dice for epoch in read_epochs(fold)} for fold in folds])
        if not curves.empty and cost.samples:
            curves, style = curves.sort_index(axis=1), styles[method.name]
            samples = curves.columns.to_numpy() * cost.samples / curves.columns.max()
            axes.fill_between(samples, curves.min(), curves.max(), color=style["color"], alpha=0.15, linewidth=0)
            [handles[method.name]] = axes.plot(samples, curves.mean(), markevery=-(-len(samples) // 10), ms=4, **style)
    axes.set(xlabel="Samples seen", ylabel="Dice on validation patches")
    axes.set_xlim(left=0)
    figure.legend(handles.values(), handles.keys(), loc="outside right upper")
    return figure if handles else None


def _strip(axes: Any, values: np.ndarray, place: int, style: Mapping[str, Any]) -> None:
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
    alpha = float(np.clip(8 / np.sqrt(len(values)), 0.15, 0.7))
    axes.plot(values, place + jitter, linestyle="", markersize=3, markeredgewidth=0, alpha=alpha, **style)


def _name_rows(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
