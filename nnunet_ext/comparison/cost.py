"""What a run cost, and what its network costs to run."""

import contextlib
import io
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from torch.utils.flop_counter import FlopCounterMode

from nnunet_ext.comparison.cache import Cache, key_of
from nnunet_ext.settings import Settings
from nnunet_ext.workspace.history import read_epochs, trainer_state, usual_seconds
from nnunet_ext.workspace.record import pretraining, read_record
from nnunet_ext.workspace.runs import Run

DEFAULT_RECIPE = "default"


@dataclass(frozen=True)
class Cost:
    """Of one fold. None is unknown."""

    parameters: int | None
    """Those that prediction uses."""
    macs: int | None
    """Multiply-accumulates for one patch."""
    patch: str
    batch: int
    steps: int | None
    recipe: str
    """What `configure --recipe` or `--paper` applied, or `DEFAULT_RECIPE`."""
    default_steps: int
    """What the trainer does without settings."""
    recipe_steps: int
    """The same, except under `--recipe`, which plans a length for each data set."""
    hours: float | None
    pretraining: str
    mirroring: bool | None
    optimizer: str

    @property
    def samples(self) -> int | None:
        return None if self.steps is None else self.steps * self.batch


def cost_of(run: Run, cache: Cache) -> Cost:
    """An ensemble costs what its members do together."""
    costs = [_cost_of_training(member, cache) for member in run.members]
    if len(costs) == 1:
        return costs[0]

    def total(name: str) -> Any:
        values = [getattr(cost, name) for cost in costs]
        return None if None in values else sum(values)

    def distinct(name: str) -> str:
        return " + ".join(dict.fromkeys(getattr(cost, name) for cost in costs))

    return Cost(
        **{name: total(name) for name in ("parameters", "steps", "default_steps", "recipe_steps", "hours")},
        macs=total("macs") if distinct("patch") == costs[0].patch else None,
        patch=distinct("patch"),
        batch=round(total("samples") / total("steps")) if total("steps") else costs[0].batch,
        recipe=distinct("recipe"),
        pretraining=distinct("pretraining"),
        mirroring=costs[0].mirroring if len({cost.mirroring for cost in costs}) == 1 else None,
        optimizer=distinct("optimizer"),
    )


def _cost_of_training(run: Run, cache: Cache) -> Cost:
    plans, dataset_json = run.stored_plans(), run.description()
    configuration = PlansManager(plans).get_configuration(run.configuration)
    key = key_of(run.trainer, configuration.configuration, dataset_json)
    parameters, macs, default_epochs = cache.get(key) or _network_cost(run, plans, dataset_json)
    if parameters is not None:  # a missing trainer may be there next time
        cache[key] = parameters, macs, default_epochs
    folds = [fold for fold in run.folds() if fold.trained or fold.summary()]
    state = next(filter(None, map(trainer_state, folds)), {})
    seconds = [len(epochs) * usual_seconds(epochs) for epochs in map(read_epochs, folds) if epochs]
    settings = Settings()  # a stock trainer ignores ours, and keeps no record
    if any(map(read_record, folds)):
        settings = Settings.of(configuration.configuration, allow_absent_networks=True)
    default_steps = default_epochs * Settings().iterations_per_epoch
    return Cost(
        parameters,
        macs,
        patch="x".join(map(str, configuration.patch_size)),
        batch=configuration.batch_size,
        steps=int(state["num_epochs"]) * int(state["num_iterations_per_epoch"]) if state else None,
        recipe=settings.recipe or (f"paper {settings.paper}" if settings.paper else DEFAULT_RECIPE),
        default_steps=default_steps,
        recipe_steps=settings.epochs * settings.iterations_per_epoch if settings.recipe else default_steps,
        hours=fmean(seconds) / 3600 if seconds else None,
        pretraining=pretraining(folds),
        mirroring=state["inference_allowed_mirroring_axes"] != "None" if state else None,
        optimizer=state.get("optimizer", "").partition(" ")[0],
    )


def _network_cost(run: Run, plans: dict[str, Any], dataset_json: dict[str, Any]) -> tuple[int | None, int | None, int]:
    """Parameters, MACs and the trainer's default epochs."""
    from nnunet_ext.inference.model import build_network
    from nnunet_ext.registry import find_trainer

    epochs = Settings().epochs
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            epochs = getattr(find_trainer(run.trainer), "recipe", {}).get("epochs", epochs)
            network, shape = build_network(run.trainer, PlansManager(plans), run.configuration, dataset_json)
        used: set[torch.nn.Parameter] = set()
        for module in network.to("meta").eval().modules():
            module.register_forward_pre_hook(lambda module, _: used.update(module.parameters(recurse=False)))
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            network(torch.empty(1, *shape, device="meta"))
    except Exception:  # someone else's trainer, which may be absent or fail in any way: its scores still count
        return None, None, epochs
    return sum(parameter.numel() for parameter in used), counter.get_total_flops() // 2, epochs
