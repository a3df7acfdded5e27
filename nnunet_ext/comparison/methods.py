"""Finds a data set's runs, sorts them into methods, and chooses what each is compared with."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnunet_ext import registry
from nnunet_ext.workspace.definition import definition
from nnunet_ext.workspace.derived import find_derived
from nnunet_ext.workspace.folders import DEFAULT_PLANS
from nnunet_ext.workspace.runs import Run, find_runs, select_runs, unseeded

BASELINES = {registry.BASELINE.trainer: "Baseline", registry.STOCK.trainer: "nnU-Net"}
_POSTPROCESSED = " post-processed"
_MOST_NAMED_MEMBERS = 3


@dataclass(frozen=True)
class Method:
    """Runs that differ only in their seeds."""

    name: str
    runs: tuple[Run, ...]
    seeds: tuple[int | None, ...]
    """The setting `seed` of each run."""

    @property
    def trainer(self) -> str:
        return self.runs[0].trainer

    @property
    def configuration(self) -> str:
        return unseeded(self.runs[0].configuration)

    @property
    def postprocessed(self) -> bool:
        return self.runs[0].postprocessed

    @property
    def is_ensemble(self) -> bool:
        return len(self.runs[0].members) > 1

    @property
    def trained_name(self) -> str:
        """The name of the row that it post-processes, or else its own."""
        return self.name.removesuffix(_POSTPROCESSED)

    def columns(self) -> dict[str, Any]:
        """Its trainer, plans and configuration, and whether it is post-processed."""
        return self.runs[0].columns() | ({} if self.is_ensemble else {"configuration": self.configuration})

    def name_of(self, run: Run) -> str:
        """The method's name, with the seed if it has several."""
        return self.name if len(self.runs) == 1 else _name(run, run.configuration)


def find_methods(dataset: str, *, refined: bool = True, **wanted: Sequence[str]) -> list[Method]:
    """The baselines first, then others' trainers such as `nnUNetTrainer_50epochs`, then our networks, then ensembles.

    `wanted` chooses runs as for `select_runs`. With `refined`, what `refine` made of them comes too.
    """
    started = [run for run in find_runs(dataset) if run.started]
    chosen = select_runs(started, f"{dataset} has no result", **wanted)
    groups = _runs_by_method([*chosen, *(find_derived(dataset, chosen) if refined else ())])
    short_names = [_name(runs[0], unseeded(runs[0].configuration)) for runs in groups]
    methods = []
    for name, runs in zip(short_names, groups, strict=True):
        unique_name = name if short_names.count(name) == 1 else _name(runs[0], runs[0].configuration)
        methods.append(Method(unique_name, tuple(runs), tuple(map(_read_seed, runs))))
    return sorted(methods, key=lambda method: (method.is_ensemble, _rank(method.trainer), method.name))


def _read_seed(run: Run) -> int | None:
    return definition(run.stored_plans(), run.configuration)["seed"]


def _runs_by_method(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs are one method if only their seeds differ. Where seeds repeat, the configurations' names decide."""
    seeds_of_alike: dict[str, dict[Run, int | None]] = defaultdict(dict)
    for run in runs:
        values = definition(run.stored_plans(), run.configuration)
        seed = values.pop("seed")
        derivation = run.name if len(run.members) > 1 else run.postprocessed
        seeds_of_alike[repr((run.trainer, run.plans, sorted(values.items()), derivation))][run] = seed
    groups: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for key, seeds in seeds_of_alike.items():
        seeds_differ = len(set(seeds.values())) == len(seeds)
        for run in seeds:
            groups[key, "" if seeds_differ else unseeded(run.configuration)].append(run)
    return list(groups.values())


def _rank(trainer: str) -> int:
    if trainer in BASELINES:
        return list(BASELINES).index(trainer)
    return len(BASELINES) + (trainer in registry.TRAINERS)


def choose_baselines(methods: Sequence[Method], chosen: str | None) -> dict[Method, Method]:
    """What each method is paired with: by default the baseline of its own configuration, or else the first.

    A post-processed method gets a post-processed baseline if there is one, and that baseline gets its own source.
    """
    named = [method for method in methods if chosen and is_named(method, chosen)]
    usual = [method for method in methods if method.trainer in BASELINES and not method.is_ensemble]
    candidates = named or usual or list(methods[:1])
    pairs = {}
    for method in methods:
        if method in candidates:
            fitting = [other for other in candidates if method.postprocessed and other.name == method.trained_name]
        else:
            beside = [other for other in candidates if other.configuration == method.configuration] or candidates
            fitting = [other for other in beside if other.postprocessed == method.postprocessed] or beside
        baseline = (fitting or candidates)[0]
        if baseline != method:
            pairs[method] = baseline
    return pairs


def is_named(method: Method, name: str) -> bool:
    return name in (method.name, method.columns()["trainer"], *(run.name for run in method.runs))


def _name(run: Run, configuration: str) -> str:
    if len(run.members) > _MOST_NAMED_MEMBERS:
        name = f"{len(run.members)} runs ({run.name.partition('__')[0]})"
    elif len(run.members) > 1:
        name = " + ".join(_name(member, member.configuration) for member in run.members)
    else:
        trainer = BASELINES.get(run.trainer) or run.trainer.removeprefix("nnUNetTrainer").lstrip("_")
        name = f"{trainer} ({configuration}{'' if run.plans == DEFAULT_PLANS else f', {run.plans}'})"
    return name + _POSTPROCESSED if run.postprocessed else name
