import pytest
from drawn_results import CASES, LABELS, NAME, NETWORK, drawn
from helpers import load, plans_file, write_picture

from nnunet_ext._utils.storage import write_json
from nnunet_ext.report import writing


@pytest.fixture
def add_run(root, prepared, monkeypatch):
    """Twelve patients with two frames each, in two folds. Only the test of the files draws figures."""
    monkeypatch.setattr(writing, "_save", lambda *_: ())
    description = {"channel_names": {"0": "image"}, "labels": LABELS, "file_ending": ".png"}
    splits = [{"train": CASES[12:], "val": CASES[:12]}, {"train": CASES[:12], "val": CASES[12:]}]
    raw, preprocessed = root / "nnUNet_raw" / NAME, root / "nnUNet_preprocessed" / NAME
    for number, case in enumerate(CASES):
        write_picture(raw / f"imagesTr/{case}_0000.png", 100 * drawn(number))
        write_picture(preprocessed / f"gt_segmentations/{case}.png", drawn(number))
    write_json(raw / "cases.json", {case: {"group": f"p{number // 2}"} for number, case in enumerate(CASES)})
    write_json(preprocessed / "dataset.json", description)
    write_json(preprocessed / "splits_final.json", splits)

    def add(trainer, error, name="2d", *, folds=None, epochs=1000, masks=None, **settings):
        folder = root / "nnUNet_results" / NAME / f"{trainer}__nnUNetPlans__{name}"
        for fold, cases in (folds or {0: CASES[:12], 1: CASES[12:]}).items():
            paths = [folder / f"fold_{fold}/validation/{case}.png" for case in cases]
            for case, path in zip(cases, paths, strict=True):
                write_picture(path, (masks or {}).get(case, drawn(CASES.index(case), error)))
            summary = {"metric_per_case": [{"prediction_file": f"/elsewhere/{path.name}"} for path in paths]}
            write_json(paths[0].with_name("summary.json"), summary)
            state = {
                "num_epochs": str(epochs),
                "num_iterations_per_epoch": "250",
                "inference_allowed_mirroring_axes": "None",
                "optimizer": "Adamax (" if trainer == NETWORK else "SGD (",
            }
            write_json(folder / f"fold_{fold}/debug.json", state)
        plans = load(plans_file(prepared))
        plans["configurations"][name] = {
            **plans["configurations"]["2d"],
            "nnunet_ext": {"xccnet": {"width": 8}, **settings},
        }
        write_json(folder / "plans.json", plans)
        write_json(folder / "dataset.json", description)
        return folder

    return add
