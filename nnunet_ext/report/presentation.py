"""The comparison's numbers as tables to read."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from nnunet_ext.comparison.analysis import EVERY, Analysis
from nnunet_ext.comparison.cost import DEFAULT_RECIPE, Cost
from nnunet_ext.comparison.judged import JUDGED
from nnunet_ext.comparison.methods import Method
from nnunet_ext.comparison.statistics import SECONDARY_FACTOR
from nnunet_ext.report.tables import Table, duration_text
from nnunet_ext.report.verdicts import p_text, signed_text

UNKNOWN = "n/a"
ALL_LABELS = "(mean of labels)"
SECONDARY_FAMILY = (
    f"this table's rows, and by a further factor of {SECONDARY_FACTOR} if the verdict shows no difference"
)
TRAININGS_NOTE = (
    "Trainings counts the independent ones (folds times seeds). With 1, an interval or p-value is about these trained "
    "models, not about the method."
)


def scores_table(analysis: Analysis, costs: Mapping[Method, Cost], tolerance: float) -> Table:
    recipes = {method.name: cost.recipe for method, cost in costs.items()}
    rows, unit = analysis.overall().reset_index(), analysis.scores["unit"].iloc[0]
    cells = {
        "Method": rows["method"],
        "Recipe": rows["method"].map(recipes),
        "Cases": rows["cases"],
        "Dice [95% interval]": _intervals(rows, "dice", "dice_low", "dice_high"),
        "Trainings": rows["trainings"],
        "Pooled Dice": _numbers(rows["pooled_dice"]),
        "Pooled IoU": _numbers(rows["pooled_iou"]),
        f"HD95 ({unit})": _numbers(rows["hd95"], ".1f"),
        f"ASSD ({unit})": _numbers(rows["assd"], ".2f"),
        "NSD": _numbers(rows["nsd"]),
        "Missed": _numbers(rows["missed"].round(1), "g"),
        "Invented": _numbers(rows["invented"].round(1), "g"),
    }
    if set(recipes.values()) == {DEFAULT_RECIPE}:
        del cells["Recipe"]
    if rows["seeds"].max() > 1:
        cells["Seeds (worst to best Dice)"] = [
            f"{row.seeds} ({row.worst_seed:.3f} to {row.best_seed:.3f})" for row in rows.itertuples()
        ]
    note = (
        f"Means over cases, each the mean of its labels. Pooled scores count all cases' pixels together. NSD is at "
        f"{tolerance:g} {unit}. A missed or invented structure has Dice 0 and the image's diagonal as its distance. "
        f"{TRAININGS_NOTE}"
    )
    of_label = f" of {analysis.labels[0]}" if len(analysis.labels) == 1 else ""
    return Table(f"{analysis.case_set.title}: scores{of_label}", pd.DataFrame(cells), note)


def differences_tables(analysis: Analysis) -> list[Table]:
    """In the deciding metric: of the mean, then of each label, as far as there are any."""
    tables = []
    for per_label, rows in analysis.differences.groupby(analysis.differences["label"] != EVERY):
        title = f"{analysis.case_set.title}: paired differences{' by label' if per_label else ''}"
        family = SECONDARY_FAMILY if per_label else "this table's rows"
        tables.append(differences_table(title, rows, family, "p_holm"))
    return tables


def differences_table(title: str, rows: pd.DataFrame, family: str, p_column: str) -> Table:
    """Of rows of paired tests, which were corrected over the `family`."""
    metrics = rows["metric"].map(JUDGED)
    one_metric = rows["metric"].nunique() == 1
    name = metrics.iloc[0].title if one_metric else "Score"
    pairs = zip(metrics, rows["score"], rows["baseline_score"], strict=True)
    cells = {
        "Method": rows["method"],
        "Against": rows["baseline"],
        **({} if one_metric else {"Metric": [metric.title for metric in metrics]}),
        **({"Label": rows["label"].replace(EVERY, ALL_LABELS)} if (rows["label"] != EVERY).any() else {}),
        "Cases": rows["cases"],
        name: [f"{metric.text(own)} against {metric.text(other)}" for metric, own, other in pairs],
        f"{name} difference [95% interval]": [_difference_cell(row) for row in rows.itertuples()],
        "p (corrected)": [UNKNOWN if pd.isna(p) else p_text(p) for p in rows[p_column]],
        "n": rows["groups"],
        "Trainings": rows["trainings"],
    }
    if rows["folds"].max() > 1:
        cells["Better in folds"] = [f"{row.folds_better} of {row.folds}" for row in rows.itertuples()]
    note = (
        "Means over the cases that both have, from n patients or videos, subtracted before rounding. The p-values "
        f"and the intervals are corrected over {family}. {TRAININGS_NOTE}"
    )
    return Table(title, pd.DataFrame(cells), note)


def fold_tables(analysis: Analysis) -> list[Table]:
    """Dice by fold, if there are several."""
    rows = analysis.summary[(analysis.summary["fold"] != EVERY) & (analysis.summary["label"] == EVERY)]
    if rows["fold"].nunique() < 2:
        return []
    rows = rows.assign(shown=_intervals(rows, "dice", "dice_low", "dice_high"))
    cells = rows.pivot(index="fold", columns="method", values="shown").reindex(sorted(rows["fold"].unique(), key=int))
    cells = cells.reindex(columns=rows["method"].unique()).fillna(UNKNOWN).rename_axis("Fold")
    note = "With one seed, a fold's interval is about its trained model, not about the method."
    return [Table(f"{analysis.case_set.title}: Dice by fold", cells.reset_index(), note)]


def cost_table(costs: Mapping[Method, Cost]) -> Table:
    rows = [
        {
            "Method": method.name,
            "Recipe": cost.recipe,
            "Optimiser": cost.optimizer or UNKNOWN,
            "Parameters (M)": _number(cost.parameters and cost.parameters / 1e6, ".2f"),
            "GMACs": _number(cost.macs and cost.macs / 1e9, ".3g"),
            "Patch": cost.patch,
            "Steps": _number(cost.steps, ","),
            "Samples seen": _number(cost.samples, ","),
            "Training time": UNKNOWN if cost.hours is None else duration_text(3600 * cost.hours),
            "Pretraining": cost.pretraining,
            "Mirroring": {True: "yes", False: "no", None: UNKNOWN}[cost.mirroring],
        }
        for method, cost in costs.items()
        if not method.postprocessed
    ]
    note = (
        "For one fold. Parameters and MACs are those of predicting one patch once, without mirroring. "
        "The training time counts every epoch as long as the median one, which leaves out pauses."
    )
    return Table("Cost", pd.DataFrame(rows), note)


def _number(value: Any, form: str) -> str:
    return UNKNOWN if pd.isna(value) else format(value, form)


def _numbers(values: pd.Series, form: str = ".3f") -> list[str]:
    return [_number(value, form) for value in values]


def _intervals(rows: pd.DataFrame, value: str, low: str, high: str) -> list[str]:
    return [
        f"{mean:.3f}" + ("" if pd.isna(start) else f" [{start:.3f}, {end:.3f}]")
        for mean, start, end in rows[[value, low, high]].to_numpy()
    ]


def _difference_cell(row: Any) -> str:
    if pd.isna(row.low):
        return signed_text(row.difference)
    return f"{signed_text(row.difference)} [{signed_text(row.low)}, {signed_text(row.high)}]"
