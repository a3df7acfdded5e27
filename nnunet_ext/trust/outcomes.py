"""What a fold's validation showed of the confidence: `confidence.json`, and with it the Dice of `summary.json`.

Four of five folds have trained on any given case. So a case counts only with the one network that hasn't seen its
patient. That is settled when the fold is recorded, since a machine that only predicts may not know the patients.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from nnunet_ext._utils.storage import read_json, write_json
from nnunet_ext.errors import InputError
from nnunet_ext.workspace.fold import Fold
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName
from nnunet_ext.workspace.summaries import by_name, scores_by_case
from nnunet_ext.workspace.training_cases import possible_cases, split_cases

_FORMAT = 1


class Outcome(NamedTuple):
    """One structure of one validation case."""

    case: str
    patient: str
    label: str
    confidence: float
    is_empty: bool
    """Nothing was predicted."""
    dice: float
    """NaN if neither mask has the structure."""
    is_unseen: bool = True
    """The network has trained on no case of this patient."""


def record_confidences(run: Run, fold: FoldName, confidences: Mapping[str, Mapping[str, float]]) -> None:
    """Store them, by case and then by label, once the fold's validation has written its summary."""
    has_raw = run.data.has_raw
    groups = run.data.raw.groups() if has_raw else {}
    trained = {groups.get(case, case) for case in (possible_cases(run, [fold]) if has_raw else split_cases(run, fold))}
    structures, cases = run.labels().structures, {}
    for case, by_label in sorted(confidences.items()):
        patient = groups.get(case, case)
        by_values = {_key(structures[label]): confidence for label, confidence in by_label.items()}
        cases[case] = {"patient": patient, "unseen": patient not in trained, "confidence": by_values}
    record = {"format": _FORMAT, "summary": run.fold(fold).summary_digest(), "had_raw": has_raw, "cases": cases}
    write_json(run.fold(fold).confidence_file, record)


def add_patients(run: Run, fold: FoldName) -> None:
    """If the fold was recorded without the raw data, which names the patients, and that is here now."""
    stored = stored_confidences(run.fold(fold))
    if stored and run.data.has_raw and not read_json(run.fold(fold).confidence_file)["had_raw"]:
        record_confidences(run, fold, {case: by_name(own["confidence"], run.labels()) for case, own in stored.items()})


def _key(values: Sequence[int]) -> str:
    """As in nnU-Net's summary, a structure goes by its values, which stay when it is renamed."""
    return ",".join(map(str, values))


def stored_confidences(fold: Fold) -> dict[str, Any]:
    """Empty unless the record is of the masks that the fold has today."""
    with suppress(FileNotFoundError, InputError):
        record = read_json(fold.confidence_file)
        if record["format"] == _FORMAT and record["summary"] == fold.summary_digest():
            return record["cases"]
    return {}


def outcomes_of(run: Run, fold: FoldName) -> list[Outcome]:
    """A post-processed run has its source's confidences, and its own Dice. An ensemble has none."""
    recorded = stored_confidences(run.members[0].fold(fold)) if len(run.members) == 1 else {}
    if not recorded:
        return []
    outcomes, labels = [], run.labels()
    for case, by_label in scores_by_case(run.fold(fold), labels).items():
        if case not in recorded:
            continue
        own = recorded[case]
        for label, confidence in by_name(own["confidence"], labels).items():
            scores = by_label[label]
            is_empty = scores["TP"] + scores["FP"] == 0 and confidence == 0  # else it lies in ignored pixels
            outcomes.append(Outcome(case, own["patient"], label, confidence, is_empty, scores["Dice"], own["unseen"]))
    return outcomes
