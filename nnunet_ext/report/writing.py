"""Writes a comparison as HTML, LaTeX, CSV and figure files."""

import base64
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path

import jinja2
import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure
from tqdm import tqdm

from nnunet_ext._utils.csv_files import write_csv
from nnunet_ext.comparison.further import Further
from nnunet_ext.comparison.gathering import Comparison
from nnunet_ext.comparison.volumes import volume_agreement
from nnunet_ext.report import figures, further_tables, presentation
from nnunet_ext.report.cautions import find_cautions
from nnunet_ext.report.contours import contours
from nnunet_ext.report.folder import REPORT_FILE, PathFor, ReportFolder
from nnunet_ext.report.tables import Table, latex_document
from nnunet_ext.report.verdicts import verdicts

_CAPTIONS = {
    "differences": "Each point is a patient or video. The bar is the 95% interval of the mean over all cases.",
    "distributions": "Each point is a case. Boxes show the median and the quartiles.",
    "subgroups": "Each subgroup's mean, with its 95% interval if it has five patients or videos.",
    "volumes": "Each point is a case. Solid lines are the bias, and dashed ones the limits of agreement.",
    "confidence": "Dotted lines show the best possible: sending the cases with the lowest Dice.",
    "contours": "The same cases for every method, ranked by the methods' mean Dice. Of a volume, the fullest slice.",
    "macs": "Dice, with its 95% interval, against the cost of one forward pass.",
    "learning": "The mean of the folds, within their range. A curve that still rises was stopped early.",
}


@dataclass(frozen=True)
class ReportSection:
    title: str
    verdicts: list[str]
    tables: list[Table]
    details: list[Table]
    pictures: list[tuple[str, str]]
    """Each one's PNG in base 64, and its caption."""


@dataclass(frozen=True)
class Report:
    path: Path
    cautions: list[str]
    sections: list[ReportSection]


def write_report(comparison: Comparison, folder: ReportFolder) -> Report:
    """Write the report with its tables and figures: all of it, or nothing."""
    with folder.writing() as path_for:
        return Report(folder.path / REPORT_FILE, *_write(comparison, path_for))


def _write(comparison: Comparison, path_for: PathFor) -> tuple[list[str], list[ReportSection]]:
    cautions = find_cautions(comparison)
    all_cautions = [f"Caution {number}. {caution.text}" for number, caution in enumerate(cautions, 1)]
    findings = [Further(analysis) for analysis in comparison.analyses]
    styles = figures.styles_of(list(comparison.costs))
    with tqdm(desc="Drawing", total=(len(_CAPTIONS) - 1) * len(findings) + 1, unit="figure") as bar:

        def draw(prefix: str, **drawings: Callable[[], Figure | None]) -> list[tuple[str, str]]:
            pictures = []
            for name, drawing in drawings.items():
                pictures += [(png, _CAPTIONS[name]) for png in _save(drawing, f"figures/{prefix}{name}", path_for)]
                bar.update()
            return pictures

        def section(further: Further) -> ReportSection:
            analysis = further.analysis
            paired = presentation.differences_tables(analysis)
            pictures = draw(
                re.sub(r"\W+", "-", f"{analysis.case_set.title.lower()} "),
                differences=lambda: figures.differences(analysis, styles),
                distributions=lambda: figures.distributions(analysis, styles),
                subgroups=lambda: figures.subgroups(further, styles),
                volumes=lambda: figures.bland_altman(analysis, styles),
                confidence=lambda: figures.review_curves(further.trust, styles),
                contours=lambda: contours(analysis),
                macs=lambda: figures.dice_against_macs(analysis, comparison.costs, styles),
            )
            tables = [presentation.scores_table(analysis, comparison.costs, comparison.tolerance), *paired[:1]]
            tables += further_tables.subgroup_tables(further)
            details = [*paired[1:], *further_tables.metric_tables(further), further_tables.volume_table(analysis)]
            details += [*further_tables.confidence_tables(further.trust), *presentation.fold_tables(analysis)]
            return ReportSection(analysis.case_set.title, list(verdicts(further, cautions)), tables, details, pictures)

        sections = [section(further) for further in findings]
        curves = draw("", learning=lambda: figures.learning_curves(comparison.costs, styles))
    sections.append(ReportSection("Training", [], [presentation.cost_table(comparison.costs)], [], curves))

    _write_csv_files(comparison, findings, path_for)
    tables = [table for section in sections for table in (*section.tables, *section.details)]
    paragraphs = [*all_cautions, *(f"{s.title}: {verdict}" for s in sections for verdict in s.verdicts)]
    path_for("tables.tex").write_text(latex_document(tables, paragraphs), encoding="utf-8")
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template(REPORT_FILE).render(
        comparison=comparison,
        cautions=cautions,
        sections=sections,
        version=version("nnunet-ext"),
        today=date.today(),
    )
    path_for(REPORT_FILE).write_text(page, encoding="utf-8")
    return all_cautions, sections


def _save(drawing: Callable[[], Figure | None], name: str, path_for: PathFor) -> Iterator[str]:
    """Write the figure, if there is one, as PDF and PNG, and yield the latter in base 64."""
    with matplotlib.style.context(["default", figures.RC]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = drawing()
        if figure is None:
            return
        png, pdf = path_for(f"{name}.png"), path_for(f"{name}.pdf")
        figure.savefig(png, dpi=200)
        figure.set_layout_engine("none")
        figure.savefig(pdf, dpi=300)
    yield base64.b64encode(png.read_bytes()).decode()


def _write_csv_files(comparison: Comparison, findings: list[Further], path_for: PathFor) -> None:
    costs = pd.DataFrame(
        {
            "method": method.name,
            **method.columns(),
            **asdict(cost),
            "samples": cost.samples,
        }
        for method, cost in comparison.costs.items()
    )
    write_csv(costs, path_for("cost.csv"))
    runs = costs[["method", "trainer", "plans", "configuration", "postprocessed"]]
    sets = {further.analysis.case_set.title: _csv_tables(further, runs) for further in findings}
    for name in next(iter(sets.values())):
        is_optional = name in ("subgroups", "confidence")
        frames = {title: tables[name] for title, tables in sets.items() if len(tables[name]) or not is_optional}
        if frames:
            write_csv(pd.concat(frames, names=["set"]).reset_index("set"), path_for(f"{name}.csv"))


def _csv_tables(further: Further, runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """One set's part of each file, by the file's stem."""
    analysis = further.analysis
    cases = analysis.scores.assign(group=analysis.scores["case"].map(analysis.subject_ids))
    confidences = further.trust.cases.set_index(["run", "case"])["confidence"].rename("case_confidence")
    cases = cases.join(confidences, on=["run", "case"])
    taken = {name: f"{name}_column" for name in ("set", *cases.columns)}
    return {
        "cases": cases.join(analysis.columns.rename(columns=taken), on="case"),
        "summary": analysis.summary.merge(runs),
        "differences": analysis.differences,
        "metrics": further.metrics,
        "other_differences": further.differences,
        "subgroups": further.subgroups,
        "volumes": volume_agreement(analysis),
        "confidence": further.trust.curves,
    }
