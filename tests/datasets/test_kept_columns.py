"""`convert` keeps what else is known of a case, for subgroups."""

import numpy as np
from helpers import disc, load, photograph, write_picture

from nnunet_ext import convert_folder, convert_published
from nnunet_ext.datasets.phantom import write_phantom


def test_a_tables_other_columns_are_kept_unless_they_start_with_a_hash_or_may_be_names(root):
    for number in range(5):
        write_picture(root / f"images/{number}.png", photograph(number))
        write_picture(root / f"masks/{number}.png", disc(number).astype(np.uint8))
    rows = [f"{number},p{number},nevus,Zoë,Ode" for number in range(5)] + ["0,p0,melanoma,Zoë,Ode"]
    (root / "cases.csv").write_text("\n".join(["case,group,Finding,#who,Surname", *rows]), encoding="utf-8")
    records = load(convert_folder(root / "images", root / "masks", 1, cases=root / "cases.csv").folder / "cases.json")
    assert [records[case]["columns"] for case in "01"] == [{"Finding": "melanoma / nevus"}, {"Finding": "nevus"}]


def test_acdc_has_its_diagnosis_and_phase(root):
    write_phantom(root / "download", patients=5, shape=(1, 40, 40))
    records = load(convert_published("acdc", root / "download", 1).folder / "cases.json")
    assert records["patient001_frame01"]["columns"] == {
        "diagnosis": records["patient001_frame01"]["stratum"],
        "phase": "ED",
    }
    assert records["patient001_frame09"]["columns"]["phase"] == "ES"
