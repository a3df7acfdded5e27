"""Converts the table of scores to statistical samples, and determines which trainings are independent."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from nnunet_ext.comparison.statistics import Sample, compute_cluster_differences

Seed = int | None


class SampleBuilder:
    """Indexes the predictions of one set of cases. A *selection* is an array of row indices into `predictions`.

    Args:
        predictions: A row for each run and case, with `method`, `run`, `fold` and `case`.
        scores: A row for each run, case and label that has a score.
        subject_by_case: The patient or video of each case.
        seed_by_run: The setting `seed` of each run, by the run's name.
    """

    def __init__(
        self,
        predictions: pd.DataFrame,
        scores: pd.DataFrame,
        subject_by_case: Mapping[str, str],
        seed_by_run: Mapping[str, Seed],
    ) -> None:
        methods, method_names = predictions["method"].factorize()
        runs, run_names = predictions["run"].factorize()
        self._folds, fold_names = predictions["fold"].factorize()
        self._cases, self._case_names = predictions["case"].factorize()
        self._fold_names = list(fold_names)
        self._subjects = np.unique([subject_by_case[case] for case in self._case_names], return_inverse=True)[1]
        self._subjects = self._subjects[self._cases]
        self._selection_by_method = {name: np.flatnonzero(methods == index) for index, name in enumerate(method_names)}
        self._seeds = [seed_by_run[name] for name in run_names]
        self._models = runs * len(fold_names) + self._folds  # one id for each run and fold

        # A case has the total weight 1 in its method. An empty case has a score only in the seeds with a false
        # positive: if one seed of three has one, the case has the weight 1/3.
        case_count = len(self._case_names)
        method_cases = methods * case_count + self._cases
        self._weights = 1 / np.bincount(method_cases)[method_cases]

        score_keys = run_names.get_indexer(scores["run"]) * case_count + self._case_names.get_indexer(scores["case"])
        self._prediction_by_score = pd.Index(runs * case_count + self._cases).get_indexer(score_keys)
        self._labels, label_names = scores["label"].factorize()
        self._label_names = list(label_names)
        self._scores = scores
        self._score_cache: dict[tuple[str, str], np.ndarray] = {}

    def select_predictions(self, method: str, *, fold: str = "", cases: Iterable[str] | None = None) -> np.ndarray:
        """Select a method's predictions, optionally only those of one `fold` or of some `cases`."""
        selection = self._selection_by_method[method]
        if fold:
            selection = selection[self._folds[selection] == self._fold_names.index(fold)]
        if cases is not None:
            selection = selection[self._case_names.isin(cases)[self._cases[selection]]]
        return selection

    def select_paired_predictions(self, method: str, baseline: str) -> list[np.ndarray]:
        """Select each method's predictions of the cases that both have predicted."""
        selections = [self._selection_by_method[name] for name in (method, baseline)]
        return [
            selection[np.isin(self._cases[selection], self._cases[counterpart])]
            for selection, counterpart in zip(selections, reversed(selections), strict=True)
        ]

    def keep_scored(self, selections: Sequence[np.ndarray], metric: str, label: str) -> list[np.ndarray]:
        """Remove the predictions that have no score. An empty `label` means the mean over all labels."""
        scores = self._get_scores(metric, label)
        return [selection[~np.isnan(scores[selection])] for selection in selections]

    def count_cases(self, selections: Sequence[np.ndarray]) -> int:
        return int(np.count_nonzero(np.bincount(self._cases[np.concatenate(selections)])))

    def build_samples(self, selections: Sequence[np.ndarray], metric: str, label: str) -> list[Sample]:
        """Build a sample from the scored predictions of each selection. Their training ids are consistent."""
        scores = self._get_scores(metric, label)
        samples = []
        for selection, (training_by_model, scale_by_model) in zip(
            self.keep_scored(selections, metric, label), self._assign_trainings(selections), strict=True
        ):
            models, weights = self._models[selection], self._weights[selection]
            trainings, balanced_weights = training_by_model[models], weights * scale_by_model[models]
            samples.append(Sample(scores[selection], weights, self._subjects[selection], trainings, balanced_weights))
        return samples

    def compute_fold_differences(self, samples: Sequence[Sample], scored: Sequence[np.ndarray]) -> np.ndarray:
        """Return the difference of two `samples` in each fold. `scored` are their selections after `keep_scored`."""
        return compute_cluster_differences(samples, [self._folds[selection] for selection in scored])

    def _get_scores(self, metric: str, label: str) -> np.ndarray:
        """Return each prediction's score, or NaN if it has none."""
        if (metric, label) not in self._score_cache:
            values = self._scores[metric].to_numpy(float)
            is_used = ~np.isnan(values)
            if label:
                is_used &= self._labels == self._label_names.index(label)
            indices, size = self._prediction_by_score[is_used], len(self._cases)
            with np.errstate(invalid="ignore"):
                means = np.bincount(indices, values[is_used], size) / np.bincount(indices, minlength=size)
            self._score_cache[metric, label] = means
        return self._score_cache[metric, label]

    def _assign_trainings(self, selections: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return, for each selection, two lookup tables by model id: the training id and the scale of the weights."""
        fold_count = len(self._fold_names)
        model_count = len(self._seeds) * fold_count
        tables = [(np.zeros(model_count, int), np.ones(model_count)) for _ in selections]
        seeds_by_fold: dict[int, dict[int, dict[int, Seed]]] = defaultdict(lambda: defaultdict(dict))
        for selection_index, selection in enumerate(selections):
            for model in np.flatnonzero(np.bincount(self._models[selection])).tolist():
                run, fold = divmod(model, fold_count)
                seeds_by_fold[fold][selection_index][model] = self._seeds[run]

        first_id = 0
        for seeds_by_selection in seeds_by_fold.values():
            blocks = assign_seed_blocks([list(seeds.values()) for seeds in seeds_by_selection.values()])
            for (selection_index, seed_by_model), block_by_seed in zip(seeds_by_selection.items(), blocks, strict=True):
                training_by_model, scale_by_model = tables[selection_index]
                block_sizes = Counter(block_by_seed[seed] for seed in seed_by_model.values())
                for model, seed in seed_by_model.items():
                    training_by_model[model] = first_id + block_by_seed[seed]
                    scale_by_model[model] = len(seed_by_model) / len(block_sizes) / block_sizes[block_by_seed[seed]]
            first_id += len(block_sizes)
        return tables


def assign_seed_blocks(seed_lists: Sequence[Sequence[Seed]]) -> list[dict[Seed, int]]:
    """Partition the seeds of one fold into independent blocks, each with at least one seed of every method.

    Equal seeds get the same block: their trainings draw the same batches, and a post-processed run has the very
    training of its source. The number of blocks is that of the method with the fewest distinct seeds. An ensemble is a
    single run, so a comparison with it has one block per fold, which also contains its members.

    Args:
        seed_lists: The seeds of each method's runs, for one or two methods.

    Returns:
        For each method, the block index of each seed.
    """
    distinct_seeds = [dict.fromkeys(seeds) for seeds in seed_lists]
    shared_seeds = [seed for seed in distinct_seeds[0] if all(seed in seeds for seeds in distinct_seeds)]
    block_count = min(map(len, distinct_seeds))
    return [
        {seed: index % block_count for index, seed in enumerate(dict.fromkeys([*shared_seeds, *seeds]))}
        for seeds in distinct_seeds
    ]
