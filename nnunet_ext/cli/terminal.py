"""Tables, reports and the status of a cross-validation as terminal text. The names that users chose stay text."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pandas as pd
import rich.box
import rich.console
import rich.table
from rich.live import Live
from rich.text import Text

from nnunet_ext.report.tables import Table
from nnunet_ext.scoring.metrics import METRICS

if TYPE_CHECKING:
    from nnunet_ext.experiments.scheduling.status import Status, Watcher
    from nnunet_ext.report.writing import Report

_SECONDS_BETWEEN_PRINTS = 300  # of a status table that can't be redrawn


def terminal_table(table: Table) -> rich.table.Table:
    shown = rich.table.Table(
        title=Text(table.title, "bold"), title_justify="left", box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False
    )
    for place, name in enumerate(table.cells.columns):
        shown.add_column(Text(name), justify="right" if place else "left", overflow="fold")
    for row in table.cells.to_numpy():
        shown.add_row(*(Text(str(cell)) for cell in row))
    return shown


def console() -> rich.console.Console:
    """For tables and plain text. In a log file, lines aren't cut to 80 columns."""
    terminal = rich.console.Console().is_terminal
    return rich.console.Console(markup=False, highlight=False, emoji=False, width=None if terminal else 200)


def print_scores(title: str, scores: pd.DataFrame) -> None:
    """The mean scores of each label, with its numbers of cases and of missed and invented structures."""
    counts = {outcome: scores["outcome"] == outcome for outcome in ("missed", "invented")}
    how = {"cases": "sum", **dict.fromkeys(METRICS, "mean"), **dict.fromkeys(counts, "sum")}
    means = scores.assign(cases=1, **counts).groupby(["label", "unit"], sort=False).agg(how).reset_index()
    console().print(
        terminal_table(Table(title, means.map(lambda cell: f"{cell:.3f}" if isinstance(cell, float) else cell)))
    )


def print_report(report: "Report") -> None:
    terminal = console()
    for caution in report.cautions:
        terminal.print(caution, style="yellow", soft_wrap=True)
    for section in report.sections:
        terminal.print("", *map(terminal_table, section.tables))
        for verdict in section.verdicts:
            terminal.print(verdict, soft_wrap=True)
    print(f"The report is {report.path}")


def print_estimate(estimate: pd.DataFrame) -> None:
    from nnunet_ext.experiments.estimate import estimate_table

    if estimate.empty:
        print("Every fold is finished.")
        return
    table = estimate_table(estimate)
    console().print(terminal_table(table))
    print(table.note)


@contextmanager
def status_display() -> Iterator["Watcher"]:
    """A watcher for `cross_validate`. On a terminal it redraws one table. In a log file it prints what changes."""
    live = Live(console=console(), auto_refresh=False)
    printed_at = -math.inf

    def watch(status: "Status") -> None:
        nonlocal printed_at
        picture = rich.console.Group(terminal_table(status.table), status.summary)
        ended = status.ended == status.folds
        if live.console.is_terminal:
            live.start()
            live.update(picture, refresh=True)
            if ended:
                live.stop()
        elif ended or time.monotonic() - printed_at > _SECONDS_BETWEEN_PRINTS:
            console().print(picture)
            printed_at = time.monotonic()
        elif status.changes:
            print(*status.changes, status.summary, flush=True)

    try:
        yield watch
    finally:
        live.stop()
