"""Reads nnU-Net's `summary.json`, which names a label by its value and a region by a tuple."""

import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from nnunet_ext.imaging.formats import stem
from nnunet_ext.workspace.fold import Fold
from nnunet_ext.workspace.labels import Labels


def by_name(scores: Mapping[str, Any], labels: Labels) -> dict[str, Any]:
    """One case's scores, or their means, by the structures' names."""
    by_values = {frozenset(map(int, re.findall(r"\d+", key))): own for key, own in scores.items()}
    named = {}
    for name, values in labels.structures.items():
        if frozenset(values) in by_values:
            named[name] = by_values[frozenset(values)]
    return named


def scores_by_case(fold: Fold, labels: Labels) -> dict[str, dict[str, Any]]:
    """The scores of a fold's final validation, by case and then by the structure's name."""
    cases = (fold.summary() or {}).get("metric_per_case", [])
    return {
        stem(PureWindowsPath(case["prediction_file"]).name): by_name(case.get("metrics", {}), labels) for case in cases
    }
