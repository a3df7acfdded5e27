"""The scores of a set of cases, of which only those whose files have changed are computed again."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from nnunet_ext._utils.parallel import for_each_case
from nnunet_ext.comparison.cache import Cache, key_of
from nnunet_ext.comparison.case_sets import CaseSet
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.finding import case_key, images_in
from nnunet_ext.scoring.labelling import Labelling
from nnunet_ext.scoring.pairs import ROW_COLUMNS, score_files
from nnunet_ext.workspace.provenance import digests_of


def score_case_set(case_set: CaseSet, labelling: Labelling, tolerance: float, cache: Cache) -> pd.DataFrame:
    """A row for each run, case and label."""
    references = images_in(case_set.references)
    files = [*references.values(), *(prediction.path for prediction in case_set.predictions)]
    digests = digests_of(case_set.predictions[0].run.data).of(files)
    keys: dict[Path, str] = {}
    unscored: dict[Path, list[Path]] = defaultdict(list)  # by reference, which is then read once
    for prediction in case_set.predictions:
        reference = references.get(case_key(prediction.path))
        if reference is None:
            raise InputError(f"{prediction.path} has no reference mask in {case_set.references}.")
        keys[prediction.path] = key_of(
            reference.name, digests[reference], digests[prediction.path], labelling, tolerance, ROW_COLUMNS
        )
        if keys[prediction.path] not in cache:
            unscored[reference].append(prediction.path)

    def score(reference: Path) -> None:
        paths = unscored[reference]
        for path, rows in zip(paths, score_files(reference, paths, labelling, tolerance), strict=True):
            cache[keys[path]] = rows

    for_each_case(score, list(unscored), "Scoring")
    table = []
    for prediction in case_set.predictions:
        table += [{**row, **prediction.origin()} for row in cache[keys[prediction.path]]]
    return pd.DataFrame(table, columns=["method", "run", "fold", *ROW_COLUMNS])
