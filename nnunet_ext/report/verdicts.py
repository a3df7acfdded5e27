"""What the numbers support, in plain sentences."""

from collections.abc import Iterator, Sequence

from nnunet_ext.comparison.analysis import EVERY, Analysis
from nnunet_ext.comparison.further import Further
from nnunet_ext.comparison.judged import JUDGED
from nnunet_ext.comparison.methods import Method
from nnunet_ext.comparison.notices import listed
from nnunet_ext.comparison.statistics import ALPHA, FEWEST_GROUPS, MIN_TRAINING_COUNT
from nnunet_ext.report.cautions import Caution, Pair

_DECIMALS = range(3, 10)
_LOW_POWER_TRAINING_COUNT = 4
"""Up to this count, the t quantile exceeds the normal one by more than 60%."""


def verdicts(further: Further, cautions: Sequence[Caution]) -> Iterator[str]:
    """A paragraph for each method but the baseline, and then one for each subgroup that a method fails."""
    yield from _against_baselines(further, cautions)
    metric = further.analysis.metric
    failed = further.failed_subgroups()
    has_fixed_models = failed["test_trainings"] < MIN_TRAINING_COUNT
    for (column, value, is_about_models), rows in failed.groupby(["column", "value", has_fixed_models], sort=False):
        scores = [
            f"{row.method} {metric.text(row.mean)} against {metric.text(row.rest)} (n = {row.groups})"
            for row in rows.itertuples()
        ]
        claim = f"Where {column} is {value}, {metric.title} is worse than in the other cases: {'; '.join(scores)}."
        if is_about_models:
            claim += (
                " This is about these trained models only. A claim about the methods needs the subgroup and the other "
                "cases in at least two folds or seeds."
            )
        yield claim


def _against_baselines(further: Further, cautions: Sequence[Caution]) -> Iterator[str]:
    analysis, metric = further.analysis, further.analysis.metric
    if not analysis.baselines:
        yield f"Only {analysis.case_set.methods[0].name} has results, so there is nothing to compare it with."
    overall = analysis.differences[analysis.differences["label"] == EVERY].set_index("method")
    for method, baseline in analysis.baselines.items():
        if reason := analysis.why_unpaired(method):
            yield f"{method.name} can't be compared with {baseline.name}: {reason}."
            continue
        row = overall.loc[method.name]
        shown, difference = row["p_holm"] < ALPHA, f"{metric.title} {signed_text(row['difference'])}"
        is_better = metric.is_gain(row["difference"]) if shown else None
        if shown:
            better, worse = ("better", "worse") if metric.is_distance else ("higher", "lower")
            claim = f"{method.name} scores {better if is_better else worse} than {baseline.name}"
        else:
            claim = f"{method.name} against {baseline.name}: no difference shown"
        if row["trainings"] < MIN_TRAINING_COUNT:
            claim = f"Of these trained models, {claim}"
        if row["groups"] < FEWEST_GROUPS:
            claim += f" ({difference}). A test needs {FEWEST_GROUPS} patients or videos, and there are {row['groups']}."
        else:
            trainings = f", {row['trainings']} trainings" if row["trainings"] >= MIN_TRAINING_COUNT else ""
            claim += (
                f" ({difference}, 95% interval {signed_text(row['low'])} to {signed_text(row['high'])}, "
                f"Holm-corrected p {p_text(row['p_holm'], '= ')}, n = {row['groups']}{trainings})."
            )
        if (analysis.overall().loc[[method.name, baseline.name], "cases"] > row["cases"]).any():
            claim += (
                f" This is on the {row['cases']} cases that both have, where {metric.title} is "
                f"{metric.text(row['score'])} against {metric.text(row['baseline_score'])}."
            )
        if dissent := list(_dissent(further, method, is_better)):
            claim += f" But {'; '.join(dissent)}."
        if row["trainings"] < MIN_TRAINING_COUNT:
            claim += f" {_describe_method_requirement(analysis, method)}"
        elif row["trainings"] <= _LOW_POWER_TRAINING_COUNT and not shown:
            claim += " With so few independent trainings the test has low power: train more folds or seeds."
        pair = Pair(analysis.case_set.title, method, baseline)
        numbers = [str(number) for number, caution in enumerate(cautions, 1) if pair in caution.pairs]
        yield f"{claim} Mind caution{'s' if len(numbers) > 1 else ''} {listed(numbers)}." if numbers else claim


def _describe_method_requirement(analysis: Analysis, method: Method) -> str:
    """Return what a claim about `method` and its baseline needs, if they share only one independent training."""
    requirement = "a cross-validation of both" if analysis.case_set.test_folds else "at least two folds of both"
    if not method.is_ensemble and not analysis.baselines[method].is_ensemble:  # an ensemble has no seeds of its own
        requirement += ", or at least two seeds of each (`cv --seeds`)"
    return f"The variance between trainings can't be estimated here: a claim about the methods needs {requirement}."


def _dissent(further: Further, method: Method, is_better: bool | None) -> Iterator[str]:
    """The other metrics that point against a verdict or, where that shows no difference (None), do show one."""
    rows = further.differences
    for row in rows[(rows["method"] == method.name) & (rows["label"] == EVERY)].itertuples():
        metric, shown = JUDGED[row.metric], row.p_corrected < ALPHA
        gain, own, other = metric.is_gain(row.difference), metric.text(row.score), metric.text(row.baseline_score)
        if gain != is_better and own != other and (shown or is_better is not None):
            certainty = f"p {p_text(row.p_corrected, '= ')}" if shown else "which may be chance"
            yield f"its {metric.title} is {'better' if gain else 'worse'} ({own} against {other}, {certainty})"


def p_text(p: float, equals: str = "") -> str:
    return "< 0.001" if p < 0.001 else f"{equals}{p:.{_decimals(p, ALPHA)}f}"


def signed_text(value: float) -> str:
    """A difference, or an end of its interval."""
    return f"{value:+.{_decimals(value, 0)}f}"


def _decimals(value: float, threshold: float) -> int:
    """Three, or as many more as it takes to show on which side of the threshold the value lies."""
    for decimals in _DECIMALS:
        if round(value, decimals) != threshold:
            return decimals
    return _DECIMALS[0]
