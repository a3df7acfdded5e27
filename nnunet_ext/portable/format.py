"""The files of a portable model. docs/sharing.md describes them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from torch import Tensor, nn

from nnunet_ext import registry
from nnunet_ext._utils.arguments import PathLike
from nnunet_ext._utils.storage import PARTIAL, file_digest, read_json, write_json
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.orientation import Layout
from nnunet_ext.imaging.originals import ORIGINAL_LABELS
from nnunet_ext.inference.model import Model, build_network
from nnunet_ext.portable.allowed import check_names
from nnunet_ext.settings import PLANS_KEY, Settings, flatten
from nnunet_ext.trust.calibration import Calibration
from nnunet_ext.trust.familiarity import Familiar
from nnunet_ext.workspace.labels import FILES_PER_CASE, READS_STORED_VALUES, channel_names

FORMAT = 1
DESCRIPTION, CARD, CHECKSUMS = "model.json", "README.md", "SHA256SUMS"
_OF_PLANS = (
    "dataset_name",
    "plans_name",
    "transpose_forward",
    "transpose_backward",
    "image_reader_writer",
    "label_manager",
    "foreground_intensity_properties_per_channel",
)
_OF_DATASET = ("labels", "regions_class_order", "file_ending", ORIGINAL_LABELS, READS_STORED_VALUES)
"""The other keys may name cases and paths."""


def portable(model: Model) -> Model:
    """The model with only what prediction needs: no part that only trains, no other configuration, no path."""
    configuration = {key: value for key, value in model.configuration.configuration.items() if key != "inherits_from"}
    if configuration.get("previous_stage"):
        raise InputError("A cascade can't be exported, since it needs a second model.")
    configuration[PLANS_KEY] = _prediction_settings(model).block()
    plans = {key: model.plans.plans[key] for key in _OF_PLANS} | {
        "configurations": {model.configuration_name: configuration}
    }
    dataset_json: dict[str, Any] = {"channel_names": channel_names(model.dataset_json)}
    dataset_json |= {key: model.dataset_json[key] for key in _OF_DATASET if key in model.dataset_json}
    if model.files_per_case:
        dataset_json[FILES_PER_CASE] = model.files_per_case
    description = _description(model) | {"plans": plans, "dataset": dataset_json}

    def weights(number: int, own: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        trained = model.networks[number].state_dict()
        return {key: trained[key] for key in own}

    return _build(description, weights)


def _prediction_settings(model: Model) -> Settings:
    network = registry.find_network(model.trainer)
    if network is None:
        raise InputError(f"{model.trainer} isn't a registered network. docs/adding-a-network.md shows how to add it.")
    settings = Settings.of(model.configuration.configuration).for_section(network.section)
    if network.section is None:
        return settings
    return settings.updated(flatten({network.section: settings.section(network.section).for_prediction()}))


@contextmanager
def writing(model: Model, output: Path) -> Iterator[Path]:
    """Write a `portable` model to the new folder `output`: all of it, with what the block adds, or nothing."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output.parent, prefix=PARTIAL) as temporary:
        stage = Path(temporary, "model")
        stage.mkdir()
        write_json(stage / DESCRIPTION, _description(model))
        for number, network in enumerate(model.networks):
            tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in _tensors(network).items()}
            (stage / _weights_file(number)).write_bytes(safetensors.torch.save(tensors))
        yield stage
        lines = [f"{file_digest(path)}  {path.name}\n" for path in sorted(stage.iterdir()) if path.name != CARD]
        (stage / CHECKSUMS).write_text("".join(lines), encoding="ascii")
        stage.rename(output)


def check_new(output: Path) -> None:
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise InputError(f"{output} exists. A model is written to a new folder: choose another.")


def load_model(folder: PathLike) -> Model:
    """Load a portable model, for a `Predictor`. Nothing in it is unpickled, and no code in it runs.

    Args:
        folder: What `export` or `import_edldnet` wrote.

    Example:
        >>> nnunet_ext.load_model("for_a_colleague").trainer
        'nnUNetTrainerEDLDNet'
    """
    folder = Path(folder)
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} has no {DESCRIPTION}. A model is the folder that `export` wrote, unpacked.")
    try:
        description = read_json(folder / DESCRIPTION)
        if description["format"] > FORMAT:
            raise InputError(
                f"it has format {description['format']}, and this release reads {FORMAT}. Upgrade nnunet-ext."
            )
        checksums = {name: digest for digest, name in map(str.split, (folder / CHECKSUMS).read_text().splitlines())}
        _check_whole(folder / DESCRIPTION, checksums)

        def weights(number: int, _: Any) -> Mapping[str, Tensor]:
            _check_whole(folder / _weights_file(number), checksums)
            return safetensors.torch.load_file(folder / _weights_file(number))

        return _build(description, weights)
    except InputError as error:
        raise InputError(f"The model {folder} can't be used: {error}") from None
    except Exception as error:  # whatever is missing or malformed
        raise InputError(f"The model {folder} is damaged ({type(error).__name__}: {error}). Copy it again.") from error


def _description(model: Model) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "trainer": model.trainer,
        "configuration": model.configuration_name,
        "networks": len(model.networks),
        "mirror_axes": model.mirror_axes,
        "keep_largest": model.keep_largest,
        "layout": model.layout.name if model.layout else None,
        "familiar": asdict(model.familiar) if model.familiar else None,
        "calibration": asdict(model.calibration) if model.calibration else None,
        "dataset": model.dataset_json,
        "plans": model.plans.plans,
    }


def _build(
    description: Mapping[str, Any], weights: Callable[[int, Mapping[str, Tensor]], Mapping[str, Tensor]]
) -> Model:
    trainer, name, dataset_json = (description[key] for key in ("trainer", "configuration", "dataset"))
    check_names(trainer, description["plans"], name)
    plans = PlansManager(description["plans"])
    template, _ = build_network(trainer, plans, name, dataset_json)
    networks = []
    for number in range(description["networks"]):
        networks.append(deepcopy(template))
        own = _tensors(networks[-1])
        given = weights(number, own)
        if {key: tensor.shape for key, tensor in given.items()} != {key: tensor.shape for key, tensor in own.items()}:
            raise InputError(f"{_weights_file(number)} doesn't fit the network that the plans describe.")
        with torch.no_grad():
            for key, tensor in own.items():
                tensor.copy_(given[key])
    if not networks:
        raise InputError("it has no network.")
    axes = tuple(description["mirror_axes"] or ()) or None
    layout = Layout.named(description.get("layout") or "")
    return Model(
        trainer,
        plans,
        name,
        dataset_json,
        networks,
        axes,
        description["keep_largest"],
        layout,
        dataset_json.get(FILES_PER_CASE),
        Familiar(**description["familiar"]) if description.get("familiar") else None,
        Calibration.from_json(description["calibration"]) if description.get("calibration") else None,
    )


def _tensors(network: nn.Module) -> dict[str, Tensor]:
    """The state dict, with each tensor once. That of nnU-Net's U-Net lists most of them four times."""
    stored = network.state_dict()
    return {key: tensor for key, tensor in (*network.named_parameters(), *network.named_buffers()) if key in stored}


def _weights_file(number: int) -> str:
    return f"weights_{number}.safetensors"


def _check_whole(path: Path, checksums: Mapping[str, str]) -> None:
    if not path.is_file() or file_digest(path) != checksums.get(path.name):
        raise InputError(f"{path.name} is missing or damaged: it doesn't match {CHECKSUMS}. Copy the model again.")
