"""LCTSC: thoracic CT as DICOM, with RTSTRUCT contours. The patient's id tells the site and the official split."""

import re
from dataclasses import replace
from pathlib import Path

from nnunet_ext.datasets.description import Dataset, Role
from nnunet_ext.datasets.sources import SEEDED, SplitName, dicom
from nnunet_ext.datasets.splits import hold_out

_STRUCTURES = ("Esophagus", "SpinalCord", "Heart", "Lung_L", "Lung_R")


def describe(source: Path, split: SplitName) -> Dataset:
    found = dicom.describe(source, name="LCTSC", labels={name: [name] for name in _STRUCTURES}, modality="CT")
    cases, problems = [], list(found.problems)
    for case in found.cases:
        match = re.fullmatch(r"LCTSC-(Train|Test)-(S\d)-\d+", case.group, re.IGNORECASE)
        if match:
            role: Role = "test" if match[1].lower() == "test" else "train"
            cases.append(replace(case, name=case.group, stratum=match[2], role=role))
        else:
            problems.append(f"{case.mask}: the patient {case.group!r} isn't named like LCTSC-Train-S1-001.")

    paper = split == "paper"
    if paper:
        official_test = [case for case in cases if case.role == "test"]
        cases = [case for case in cases if case.role == "train"] + hold_out(official_test, 12 / 24, "validation")
    return replace(
        found,
        cases=cases,
        citation="Lung CT Segmentation Challenge 2017, The Cancer Imaging Archive, doi 10.7937/K9/TCIA.2017.3R3FVZ08.",
        terms="Citation required. See the collection's page at The Cancer Imaging Archive.",
        paper="lctsc" if paper else None,
        notes=[*found.notes, SEEDED] if paper else found.notes,
        complete=60,
        problems=problems,
    )
