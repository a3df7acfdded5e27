"""ACDC: cardiac cine MRI, labelled at end-diastole and end-systole."""

import re
from pathlib import Path

from nnunet_ext.datasets.description import Case, Dataset, Role
from nnunet_ext.datasets.sources import SplitName
from nnunet_ext.imaging.finding import find_pairs
from nnunet_ext.imaging.formats import NIFTI

_FRAME = r"(patient\d+_frame\d+)"
_PAPER_VALIDATION = (19, 21, 29, 33, 41, 50, 61, 71, 76, 80)
_PAPER_TEST = (2, 3, 8, 9, 12, 14, 17, 24, 42, 48, 49, 53, 55, 64, 67, 79, 81, 88, 92, 95)
_PAPER: dict[int, Role] = {**dict.fromkeys(_PAPER_VALIDATION, "validation"), **dict.fromkeys(_PAPER_TEST, "test")}


def describe(source: Path, split: SplitName) -> Dataset:
    example = "training/patient001/patient001_frame01.nii.gz"
    pairs, problems = find_pairs(source, image=_FRAME + NIFTI, mask=f"{_FRAME}_gt{NIFTI}", example=example)
    cases, notes = [], []
    for name, (image, mask) in pairs.items():
        patient = name.partition("_")[0]
        number = int(patient.removeprefix("patient"))
        official_test = number > 100 or image.absolute().parent.parent.name.lower() == "testing"
        if official_test and split == "paper":
            notes = ["The paper uses only the 100 training patients, so the official test set is left out."]
            continue
        info = _read_info(image.parent)
        if "group" not in info:
            problems.append(f"{image.parent / 'Info.cfg'}: is missing, or lacks the diagnosis (`Group: DCM`).")
        phases = {f"{patient}_frame{info[phase]:0>2}": phase.upper() for phase in ("ed", "es") if phase in info}
        for frame in phases:
            if not any(path.name.lower().startswith(frame) for path in image.parent.iterdir()):
                problems.append(f"{image.parent}: lacks {frame}, which its Info.cfg names.")
        role = "test" if official_test else _PAPER.get(number, "train") if split == "paper" else "train"
        diagnosis = info.get("group", "").upper()
        columns = {"diagnosis": diagnosis, "phase": phases.get(name, "")}
        cases.append(Case(name, image, mask, patient, diagnosis, role, columns=columns))
    return Dataset(
        name="ACDC",
        source=source,
        cases=cases,
        labels={"RV": [1], "myocardium": [2], "LV": [3]},
        modality="cineMRI",
        citation="Bernard et al., IEEE Transactions on Medical Imaging 37(11), 2018.",
        terms="Citation required. Treat as non-commercial.",
        paper="acdc" if split == "paper" else None,
        notes=notes,
        complete=200 if split == "paper" or all(case.role != "test" for case in cases) else 300,
        problems=list(dict.fromkeys(problems)),
    )


def _read_info(patient: Path) -> dict[str, str]:
    files = [path for path in patient.iterdir() if path.name.lower() == "info.cfg"]
    text = files[0].read_text(encoding="utf-8-sig", errors="replace") if files else ""
    return dict(re.findall(r"(\w+)[ \t]*:[ \t]*(\w+)", text.lower()))
