"""The scores of a run's predictions of held-out cases."""

import pandas as pd

from nnunet_ext.imaging.finding import case_key, images_in
from nnunet_ext.scoring.labelling import Labelling
from nnunet_ext.scoring.metrics import NSD_TOLERANCE
from nnunet_ext.scoring.pairs import score_pairs
from nnunet_ext.workspace.held_out import HeldOut


def labelling_of(test: HeldOut) -> Labelling:
    return Labelling.of_model(test.run.labels(), test.raw.labels())


def score_test(test: HeldOut) -> pd.DataFrame:
    """A row for each case and label, against today's references."""
    references = images_in(test.references)
    pairs = [(references[case_key(path)], path) for path in test.predictions()]
    return score_pairs(pairs, labelling_of(test), NSD_TOLERANCE)
