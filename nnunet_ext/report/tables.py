"""Tables to read, and their form in LaTeX, in which the names that users chose stay text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pandas as pd

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*-,!?"},  # arguments of \\, and ligatures
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\textquotedbl{}",
        "`": r"\textasciigrave{}",
        **dict.fromkeys(map(chr, range(32)), " "),
    }
)
_ROWS_ON_A_PAGE = 36
_NOT_IN_PDFLATEX = r"[^\x00-\x7e¡-ÿĀ-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-ž]"


@dataclass(frozen=True)
class Table:
    """Cells as they are shown."""

    title: str
    cells: pd.DataFrame
    note: str = ""


def latex_document(tables: Iterable[Table], paragraphs: Iterable[str]) -> str:
    """A document that compiles as it is, and whose tables need only `booktabs` and `graphicx` in another."""
    floats = [_latex_table(part) for table in tables for part in _page_by_page(table)]
    body = "\n\n".join([*(text.translate(_LATEX) for text in paragraphs), *floats])
    unprintable = sorted({ord(character) for character in re.findall(_NOT_IN_PDFLATEX, body)})
    preamble = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx,iftex}",
        r"\ifPDFTeX\usepackage[T1]{fontenc}",
        *(rf"\DeclareUnicodeCharacter{{{code:04X}}}{{(U+{code:04X})}}" for code in unprintable),
        r"\fi",
        rf"\extrafloats{{{len(floats)}}}",
    ]
    return "\n".join([*preamble, r"\begin{document}", body, r"\end{document}", ""])


def _page_by_page(table: Table) -> Iterator[Table]:
    """LaTeX would print the end of a long table below the paper's edge."""
    yield Table(table.title, table.cells[:_ROWS_ON_A_PAGE], table.note)
    for start in range(_ROWS_ON_A_PAGE, len(table.cells), _ROWS_ON_A_PAGE):
        yield Table(f"{table.title}, continued", table.cells[start : start + _ROWS_ON_A_PAGE])


def _latex_table(table: Table) -> str:
    header, *rows = (
        " & ".join(str(cell).translate(_LATEX) for cell in row) + r" \\"
        for row in [table.cells.columns, *table.cells.to_numpy()]
    )
    return "\n".join(
        [
            r"\begin{table}[htbp]\centering",
            rf"\caption{{{f'{table.title}. {table.note}'.strip().translate(_LATEX)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (table.cells.shape[1] - 1)}}}\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule\end{tabular}}",
            r"\end{table}",
        ]
    )


def duration_text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
