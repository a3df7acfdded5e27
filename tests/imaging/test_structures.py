import numpy as np
import pytest

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.classes import split_assignments
from nnunet_ext.imaging.structures import Structure, check_selection, find_class_parts, label_map, select_all


def span(name, start, stop, number=None):
    return Structure(name, lambda: (start <= np.arange(8)) & (np.arange(8) < stop), number)


def labels_of(structures, *words):
    return label_map(structures, split_assignments(words), (8,)).tolist()


def test_the_smaller_class_wins_an_overlap_in_either_order():
    structures = [span("lung", 1, 7), span("tumour", 3, 5)]
    assert labels_of(structures, "lung", "tumour") == [0, 1, 1, 2, 2, 1, 1, 0]
    assert labels_of(structures, "tumour", "lung") == [0, 2, 2, 1, 1, 2, 2, 0]


@pytest.mark.parametrize("words", [("lung=Lung_L", "lung=Lung_R"), ("lung=lung*",), ("lung=LUNG L", "lung=lung-r")])
def test_structures_merge_by_their_names_however_they_are_spelt(words):
    structures = [span("Lung_L", 0, 2), span("Heart", 2, 6), span("Lung_R", 6, 8)]
    assert labels_of(structures, *words) == [1, 1, 0, 0, 0, 0, 1, 1]


def test_an_exact_name_takes_only_its_own_structure():
    assert labels_of([span("GTV-1", 0, 1), span("GTV1", 1, 2)], "tumour=GTV1") == [0, 1, 0, 0, 0, 0, 0, 0]


def test_a_number_picks_the_structure_with_that_value():
    assert labels_of([span("a", 0, 1, 1), span("b", 1, 2, 2)], "liver=2") == [0, 1, 0, 0, 0, 0, 0, 0]


def test_a_structure_that_is_not_chosen_is_not_drawn():
    assert labels_of([span("a", 0, 8), Structure("couch", pytest.fail)], "a") == [1] * 8


def test_an_organ_that_nobody_drew_is_background_only_if_the_user_says_so():
    structures = [span("Heart", 0, 8)]
    with pytest.raises(InputError, match="no structure 'GTVn', only 'Heart'"):
        labels_of(structures, "node=GTVn", "Heart")
    assert labels_of(structures, "node=GTVn", "node=none", "Heart") == [2] * 8


def test_a_class_that_would_vanish_is_refused():
    with pytest.raises(InputError, match="cover all of 'Lungs'"):
        labels_of([span("Lungs", 0, 8), span("L", 0, 4), span("R", 4, 8)], "Lungs", "L", "R")


def test_a_misspelt_part_of_a_class_is_refused():
    with pytest.raises(InputError, match="Lnug_R"):
        check_selection(split_assignments(["lung=Lung_L", "lung=Lnug_R"]), [span("Lung_L", 0, 1), span("Lung_R", 1, 2)])


def test_without_a_selection_each_name_is_one_class():
    assert select_all(["Lung_L", "Heart", "lung l"]) == {"Lung_L": ["Lung_L"], "Heart": ["Heart"]}


def merge_in_dataset(cases, *words):
    """Return the last case's label values. A case is a list of names, and its n-th structure is the voxel n."""
    structures = [[span(name, index, index + 1) for index, name in enumerate(names)] for names in cases]
    selection = split_assignments(words)
    return label_map(structures[-1], selection, (8,), find_class_parts(selection, structures)).tolist()[:3]


@pytest.mark.parametrize("words", [("lung=Lung_L", "lung=Lung_R"), ("lung=Lung*",)])
def test_a_part_of_a_class_may_be_absent_only_if_the_user_says_so(words):
    cases = [["Lung_L", "Lung_R"], ["Lung_L", "Rt Lung"]]
    with pytest.raises(InputError, match=r"(?i)no structure 'Lung_?R', which is part of 'lung'.*Rt Lung"):
        merge_in_dataset(cases, *words)
    assert merge_in_dataset(cases, *words, "lung=Rt Lung") == [1, 1, 0]
    assert merge_in_dataset(cases, *words, "lung=none") == [1, 0, 0]


def test_synonyms_and_numbered_lesions_are_no_missing_parts():
    assert merge_in_dataset([["GTV"], ["Tumor"]], "tumor=GTV", "tumor=Tumor") == [1, 0, 0]
    assert merge_in_dataset([["GTV1", "GTV2"], ["GTV1", "Bolus"]], "tumor=GTV*") == [1, 0, 0]
    assert merge_in_dataset([["GTVp", "GTVn", "Body"], ["GTVp", "Body"]], "tumor=GTV*") == [1, 0, 0]
