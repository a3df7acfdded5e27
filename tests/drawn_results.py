"""Results folders whose masks are drawn rather than predicted, and what `compare` says of them."""

import html
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
from helpers import disc

from nnunet_ext import compare

NAME = "Dataset009_Drawn"
CASES = ["<b>", "=1+1", "a_b%", "$x^$", *(f"case{number}" for number in range(4, 24))]
LABELS = {"background": 0, "<b>&=": 1, "=a_b% 肝 $\\x": 2}
BASELINE, NETWORK = "nnUNetTrainerExtBaseline", "nnUNetTrainerXCCNetLite"


def write_log(folder, seconds):
    """nnU-Net's log of a fold whose epochs took so long."""
    epoch = ["Epoch {0} ", "train_loss 1", "Pseudo dice [np.float32(0.5), nan] ", "Epoch time: {1} s "]
    lines = [line.format(*numbered) for numbered in enumerate(seconds) for line in epoch] + [f"Epoch {len(seconds)} "]
    (folder / "training_log_1.txt").write_text("".join(f"2027-01-01 10:00:00.1: {line}\n" for line in lines))


def drawn(number, error=0):
    return (disc(number, radius=16 - error * (1 + number % 3)).astype(np.uint8) + disc(number, radius=6)).astype(
        np.uint8
    )


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.links = "", set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href", "srcset")]

    def handle_data(self, data):
        self.text += data


def compared(root, **options):
    """The report's text, and the overall rows of its summary and differences."""
    text = Page(compare(9, root / "out", **options)).text
    summary, differences = (pd.read_csv(root / f"out/{name}.csv") for name in ("summary", "differences"))
    overall = summary[summary["label"].isna() & summary["fold"].isna()].set_index("method")
    return text, overall, differences[differences["label"].isna()].set_index("method")


def minded(root):
    """The cautions to which the last report's verdicts refer, as one text."""
    page = (root / "out/report.html").read_text(encoding="utf-8")
    cautions = re.findall(r"<li>(.*?)</li>", page)
    numbers = re.findall(r"\d+", " ".join(re.findall(r"Mind cautions? ([^.]*)", page)))
    return html.unescape(" ".join(cautions[number - 1] for number in sorted(set(map(int, numbers)))))
