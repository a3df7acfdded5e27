from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from nnunet_ext.datasets.description import Case
from nnunet_ext.datasets.splits import divided_groups, hold_out, make_folds


@st.composite
def case_lists(draw):
    sizes = draw(st.lists(st.integers(1, 12), min_size=5, max_size=25))
    strata = draw(st.integers(1, 3))
    return [
        Case(f"{group}-{number}", Path(), Path(), str(group), str(group % strata))
        for group, size in enumerate(sizes)
        for number in range(size)
    ]


@given(case_lists(), st.randoms(use_true_random=False))
def test_every_case_is_validated_once_with_its_whole_group_in_any_order(cases, generator):
    folds = make_folds(cases)
    names, group_of = sorted(case.name for case in cases), {case.name: case.group for case in cases}
    assert sorted(name for fold in folds for name in fold["val"]) == names
    for fold in folds:
        assert fold["val"] and sorted(fold["train"] + fold["val"]) == names
        assert set(map(group_of.get, fold["train"])).isdisjoint(map(group_of.get, fold["val"]))
    assert make_folds(generator.sample(cases, len(cases))) == folds


@given(case_lists(), st.floats(0.05, 0.5))
def test_a_held_out_set_has_whole_groups_of_every_stratum(cases, share):
    divided = hold_out(cases, share, "test")
    assert not divided_groups(divided)
    assert {case.stratum for case in divided if case.role == "test"} == {case.stratum for case in cases}
