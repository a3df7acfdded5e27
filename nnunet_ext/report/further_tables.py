"""The tables beyond the verdict: every metric by label, the subgroups, the volumes, and the confidence."""

from typing import Any

import pandas as pd

from nnunet_ext.comparison.analysis import EVERY, Analysis
from nnunet_ext.comparison.confidence import REVIEWED, Trust
from nnunet_ext.comparison.further import Further
from nnunet_ext.comparison.judged import DICE, HD95, JUDGED
from nnunet_ext.comparison.volumes import volume_agreement
from nnunet_ext.report.presentation import ALL_LABELS, SECONDARY_FAMILY, TRAININGS_NOTE, UNKNOWN, differences_table
from nnunet_ext.report.tables import Table


def metric_tables(further: Further) -> list[Table]:
    """One for each metric, and then the tests of those that don't decide."""
    analysis, tables = further.analysis, []
    title, unit = analysis.case_set.title, analysis.scores["unit"].iloc[0]
    rows = further.metrics if len(analysis.labels) > 1 else further.metrics[further.metrics["label"] != EVERY]
    for column, own in rows.groupby("metric", sort=False):
        metric = JUDGED[column]
        cells = {
            "Method": own["method"],
            "Label": own["label"].replace(EVERY, ALL_LABELS),
            "Cases": own["cases"],
            "Mean [95% interval]": [_mean_cell(row) for row in own.itertuples()],
            "Trainings": own["trainings"],
            "Median": own["median"].map(metric.text),
            "SD": own["sd"].map(metric.text, na_action="ignore").fillna(UNKNOWN),
        }
        name = f"{metric.title} ({unit})" if metric.is_distance else metric.title
        tables.append(Table(f"{title}: {name} by label", pd.DataFrame(cells), TRAININGS_NOTE))
    if len(further.differences):
        title = f"{title}: paired differences in the other metrics"
        tables.append(differences_table(title, further.differences, SECONDARY_FAMILY, "p_corrected"))
    return tables


def subgroup_tables(further: Further) -> list[Table]:
    """For each column, a row for each subgroup and method: the deciding metric, and one of the other kind."""
    analysis, tables = further.analysis, []
    metrics = analysis.metric, DICE if analysis.metric.is_distance else HD95
    failed = further.failed_subgroups().index
    for column, rows in further.subgroups.groupby("column", sort=False):
        rows = rows.sort_values("value", kind="stable")
        deciding, other = (rows[rows["metric"] == metric.column] for metric in metrics)
        cells = {
            "Subgroup": deciding["value"],
            "Method": deciding["method"],
            "Cases": deciding["cases"],
            "n": deciding["groups"],
            "Trainings": deciding["trainings"],
            f"{metrics[0].title} [95% interval]": [_mean_cell(row) for row in deciding.itertuples()],
            f"{metrics[1].title} [95% interval]": [_mean_cell(row) for row in other.itertuples()],
            f"{metrics[0].title} against the other cases": [_finding(row, failed) for row in deciding.itertuples()],
        }
        if rows["empty"].any():
            cells["Invented in empty cases"] = [f"{row.invented:.3g} of {row.empty}" for row in deciding.itertuples()]
        note = (
            "Scores are of the cases whose reference isn't empty. n counts patients or videos. An interval needs five, "
            f"and a test five on each side. {TRAININGS_NOTE}"
        )
        tables.append(Table(f"{analysis.case_set.title}: by {column}", pd.DataFrame(cells), note))
    return tables


def volume_table(analysis: Analysis) -> Table:
    rows = volume_agreement(analysis)
    cells = {
        "Method": rows["method"],
        "Label": rows["label"],
        "Cases": rows["cases"],
        "Unit": rows["volume_unit"],
        "Mean reference": rows["reference"].map(_volume),
        "Bias": rows["bias"].map(_volume),
        "Limits of agreement": [
            UNKNOWN if pd.isna(row.sd) else f"{_volume(row.low)} to {_volume(row.high)}" for row in rows.itertuples()
        ],
    }
    note = (
        "Where the reference has the structure. The bias is the mean of predicted minus reference, and the limits lie "
        "1.96 standard deviations around it."
    )
    return Table(f"{analysis.case_set.title}: agreement in size", pd.DataFrame(cells), note)


def confidence_tables(trust: Trust) -> list[Table]:
    """One, if any method has a confidence."""
    if trust.curves.empty:
        return []
    before, after = (trust.curves[trust.curves["reviewed"] == share].set_index("method") for share in (0, REVIEWED))
    cells = {
        "Method": after.index,
        "Cases": after["cases"].map("{:.0f}".format),
        "Rank correlation with Dice": after["spearman"].map("{:.2f}".format, na_action="ignore").fillna(UNKNOWN),
        "Worst tenth caught": after["worst_caught"].map("{:.0%}".format),
        "Dice of all": before["dice_of_rest"].map(DICE.text),
        "Of the rest": after["dice_of_rest"].map(DICE.text),
        "Of the rest, at best": after["ideal_dice_of_rest"].map(DICE.text),
    }
    note = (
        "If the least confident fifth of the cases is sent for review. A useless confidence has a correlation near 0, "
        "and catches 20%."
    )
    methods = [own for own in trust.analysis.case_set.methods if not own.postprocessed and not own.is_ensemble]
    if lacking := [method.name for method in methods if method.name not in set(trust.cases["method"])]:
        remedy = (
            "A new `test` has it" if trust.analysis.case_set.test_folds else "`calibrate` adds it, but for a cascade"
        )
        note += f" No confidence is recorded for {', '.join(lacking)}. {remedy}."
    return [Table(f"{trust.analysis.case_set.title}: can the confidence be trusted?", pd.DataFrame(cells), note)]


def _volume(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _mean_cell(row: Any) -> str:
    if pd.isna(row.mean):
        return UNKNOWN
    text = JUDGED[row.metric].text
    return (
        text(row.mean) if pd.isna(row.mean_low) else f"{text(row.mean)} [{text(row.mean_low)}, {text(row.mean_high)}]"
    )


def _finding(row: Any, failed: pd.Index) -> str:
    if pd.isna(row.p_corrected):
        return "not tested"
    return "worse" if row.Index in failed else "not shown worse"
