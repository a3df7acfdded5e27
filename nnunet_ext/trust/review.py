"""The page on which to review predicted masks, least trusted first."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image

from nnunet_ext.imaging.overlay import COLOURS, DOUBT_COLOUR, overlay
from nnunet_ext.trust.assessment import Row, trust_in

_PANEL_EDGE = 384
_MOST_PICTURES = 500
"""They take about 100 kB each. The cases past this are listed without."""


@dataclass(frozen=True)
class AssessedCase:
    name: str
    mask: str
    """The file's name."""
    rows: Sequence[Row]
    picture: Path
    """It exists if the case was predicted for a review."""


def review_picture(pixels: np.ndarray, labels: np.ndarray, doubtful: np.ndarray) -> PIL.Image.Image:
    """The most doubtful slice, bare and with its mask, and then the fullest one. The arrays are (Z, Y, X, ...)."""
    fullest = np.count_nonzero(labels, axis=(1, 2)).argmax() if labels.any() else len(labels) // 2
    worst = np.count_nonzero(doubtful, axis=(1, 2)).argmax() if doubtful.any() else fullest
    panels = [overlay(pixels[worst], np.zeros_like(labels[worst]), _PANEL_EDGE)]
    for place in dict.fromkeys([worst, fullest]):
        panels.append(overlay(pixels[place], labels[place], _PANEL_EDGE, doubtful[place]))
    return PIL.Image.fromarray(np.hstack([np.asarray(panel) for panel in panels]))


def review_page(cases: Sequence[AssessedCase]) -> str:
    """HTML that loads nothing."""
    import jinja2

    ordered = sorted(cases, key=lambda case: trust_in(case.rows))
    pictures = {}
    for case in ordered[:_MOST_PICTURES]:
        if case.picture.is_file():
            pictures[case.name] = base64.b64encode(case.picture.read_bytes()).decode()
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("review.html").render(
        cases=ordered,
        pictures=pictures,
        flagged=sum(any(row["flag"] for row in case.rows) for case in cases),
        most_pictures=_MOST_PICTURES,
        colours=COLOURS,
        doubt_colour=DOUBT_COLOUR,
        isnan=math.isnan,
    )
