"""What a conversion shows at its end: figures, a preview, and what to run next."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageDraw

from nnunet_ext import registry
from nnunet_ext.datasets.description import Dataset
from nnunet_ext.imaging.classes import Classes
from nnunet_ext.imaging.io import read_image
from nnunet_ext.imaging.overlay import overlay
from nnunet_ext.workspace.dataset import RawDataset

_TILE, _CAPTION, _COLUMNS, _ROWS = 256, 16, 4, 3


@dataclass(frozen=True)
class Conversion:
    """A converted data set. As text, it is the summary that `nnunet-ext convert` prints."""

    dataset: Dataset
    dataset_id: int
    folder: Path
    classes: Classes
    pixels: Sequence[int]
    """By label value."""
    pictures: bool

    def __str__(self) -> str:
        dataset = self.dataset
        roles = Counter[str](case.role for case in dataset.cases)
        parts = {"train": "in the folds", "validation": "as fold 0", "test": "for testing"}
        lines = [
            f"Wrote {self.folder}",
            f"{len(dataset.cases)} cases in {len({case.group for case in dataset.cases})} groups: "
            + ", ".join(f"{roles[role]} {where}" for role, where in parts.items() if roles[role]),
            "",
        ]
        width = max(map(len, self.classes.names))
        for value, name in enumerate(self.classes.names):
            share = self.pixels[value] / sum(self.pixels)
            sources = dataset.structures.get(name, ["the rest"]) if dataset.structures else self.classes.words(value)
            lines.append(f"{value:>4}  {name:<{width}}  {share:8.3%} of pixels, from {', '.join(sources)}")
        lines += ["", f"Look at the preview: {RawDataset(self.folder).preview_file}"]
        notes = [*dataset.notes]
        if given := sorted({case.fold for case in dataset.cases if case.fold is not None}):
            notes.append(f"The table's folds {', '.join(map(str, given))} are nnU-Net's folds 0 to {len(given) - 1}.")
        notes += [
            f"No mask has the class {name}."
            for name, count in zip(self.classes.names, self.pixels, strict=True)
            if not count
        ]
        if dataset.complete not in (None, len(dataset.cases)):
            notes.append(
                f"The whole download has {dataset.complete} cases, so scores won't compare with published ones."
            )
        lines += [f"Note: {note}" for note in notes]
        lines += [f"{title}: {text}" for title, text in (("Cite", dataset.citation), ("Terms", dataset.terms)) if text]
        return "\n".join([*lines, "", "Next:", *(f"  {command}" for command in self.next_commands())])

    def next_commands(self) -> list[str]:
        dataset, number = self.dataset, self.dataset_id
        roles = {case.role for case in dataset.cases}
        if roles == {"test"}:
            return [f"nnunet-ext test TRAINED_ID --on {number}"]
        if dataset.paper:
            name, prepare = "paper", f"nnunet-ext configure {number} --name paper --paper {dataset.paper}"
        elif self.pictures:
            name, prepare = "2d_256", f"nnunet-ext configure {number} --name 2d_256 --size 256"
        else:
            name, prepare = "2d", f"nnUNetv2_plan_and_preprocess -d {number} -c 2d"
        trainer = (registry.network_of_paper(dataset.paper) if dataset.paper else registry.RECOMMENDED).trainer
        return [
            f"nnunet-ext configure {number} --name fast --recipe fast",
            f"nnUNetv2_train {number} fast {dataset.first_fold} -tr {registry.RECOMMENDED.trainer}",
            "# Or at full length, which takes hours on a GPU:",
            prepare,
            f"nnUNetv2_train {number} {name} {dataset.first_fold} -tr {trainer}",
        ]


def write_preview(cases: Sequence[tuple[str, Path, Path]], path: Path) -> None:
    """Draw the labels over the images of some evenly spread cases, given as (name, image file, label file)."""
    chosen = np.unique(np.linspace(0, len(cases) - 1, _COLUMNS * _ROWS).round().astype(int))
    sheet = PIL.Image.new("RGB", (_COLUMNS * _TILE, -(-len(chosen) // _COLUMNS) * (_TILE + _CAPTION)))
    for place, index in enumerate(chosen):
        name, image_file, label_file = cases[index]
        left, top = place % _COLUMNS * _TILE, place // _COLUMNS * (_TILE + _CAPTION)
        ImageDraw.Draw(sheet).text((left + 2, top + 2), name[:40], font_size=11)
        tile = overlay(read_image(image_file).pixels, read_image(label_file).pixels, _TILE - 2)
        sheet.paste(tile, (left, top + _CAPTION))
    sheet.save(path, compress_level=1)
