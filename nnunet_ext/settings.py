"""Every setting, once: the source for `configure --set`, its help and the docs.

Settings live under `PLANS_KEY` in a configuration of nnU-Net's plans. The plans in `nnUNet_preprocessed` hold only what
the user set. A trained model holds every value that its trainer used, so a later change of default can't alter it.
A setting added later must default to the behaviour of the models that lack it.
"""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo

from nnunet_ext import registry
from nnunet_ext.errors import InputError
from nnunet_ext.registry.record import FROM_TEXT, Section

PLANS_KEY = "nnunet_ext"
SCHEMA = 1
RESET = "default"
"""As a value, takes a setting back to its default."""

Paper = Literal["acdc", "synapse", "segthor", "lctsc", "isic2017", "clinicdb", "redlesion"]
Recipe = Literal["fast"]

_SHARED_OPTIMIZERS = {
    "muon": {"learning_rate": 4e-3, "weight_decay": 0.01},
    "adamw": {"learning_rate": 2e-3, "weight_decay": 0.01},
}
_OWN_NETWORK = "For a network of your own, install its package or set nnUNet_extTrainer."
BEFORE_THEY_EXISTED = {"mirroring": True}
"""What a trained model did if it lacks one of these settings, whose defaults depend on the data."""

_Edge = Annotated[int, Field(ge=16, le=2048)]


class Settings(Section):
    """The settings that all trainers share, with each network's own section as a further attribute.

    The defaults here are stock nnU-Net's. A trainer's recipe replaces some of them.
    """

    model_config = ConfigDict(extra="allow")  # the sections

    epochs: PositiveInt = Field(
        default=1000, description="Number of epochs. A network's trainer takes its paper's by default."
    )
    iterations_per_epoch: PositiveInt = Field(default=250, description="Training steps per epoch.")
    validation_iterations: PositiveInt = Field(default=50, description="Batches in each epoch's validation.")
    batch_size: PositiveInt | None = Field(
        default=None,
        description="Samples per step, over all GPUs. Unset: that of the network's paper, or else the plans'.",
    )
    patch_size: Annotated[tuple[_Edge, _Edge], FROM_TEXT] | None = Field(
        default=None, description="Height and width, as `64,64`, each from 16 to 2048. Unset: the plans'."
    )
    size: _Edge | None = Field(
        default=None,
        description="Resize whole images or slices to this height and width, from 16 to 2048. Unset: patches.",
    )
    normalization: Literal["nnunet", "8bit", "abdomen_window"] = Field(
        default="nnunet", description="`nnunet`, `8bit` (divide by 255) or `abdomen_window` (-125 to 275 HU as 0 to 1)."
    )
    foreground_share: Annotated[float, Field(ge=0, le=1)] | None = Field(
        default=None, description="Share of a batch that is centred on a structure. Unset: 0.33, or 0 with `size`."
    )
    optimizer: Literal["own", "muon", "adamw"] = Field(
        default="own", description="The trainer's `own`, or for all trainers alike `muon` or `adamw`."
    )
    learning_rate: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description="Of `muon` (unset: 0.004) or `adamw` (0.002)."
    )
    weight_decay: Annotated[float, Field(ge=0)] | None = Field(
        default=None, description="Of `muon` or `adamw`. Unset: 0.01."
    )
    warmup: float = Field(
        default=0.0, ge=0, lt=1, description="Share of the steps over which the learning rate rises from zero."
    )
    schedule: Literal["poly", "poly_by_step", "constant"] = Field(
        default="poly", description="Learning rate: `poly` decay after each epoch, `poly_by_step` or `constant`."
    )
    augmentation: Literal["nnunet", "none", "edldnet", "xccnet"] = Field(
        default="nnunet", description="`nnunet`, `none`, or a paper's: `edldnet` (square patches only) or `xccnet`."
    )
    mirroring: bool | None = Field(
        default=None, description="Allow mirrored images, in training and prediction. Unset: unless labels have sides."
    )
    test_time_mirroring: bool | None = Field(
        default=None, description="Average predictions over mirrored inputs. Unset: on with nnU-Net's augmentation."
    )
    seed: Annotated[int, Field(ge=0)] | None = Field(
        default=None, description="Fixes the initial weights, the samples and their augmentation. Unset: unseeded."
    )
    precision: Literal["auto", "bfloat16", "float32"] = Field(
        default="auto",
        description="Of training steps: `auto` (mixed float16 on CUDA, else float32), `bfloat16` or `float32`.",
    )
    unet_width: Annotated[int, Field(ge=4, le=128)] | None = Field(
        default=None, description="Channels of the planned U-Net's first level. Unset: the plans', which have 32."
    )
    unet_norm: Literal["instance", "batch"] | None = Field(
        default=None, description="The planned U-Net's normalisation layers. Unset: the plans', which have `instance`."
    )
    recipe: Recipe | None = Field(default=None, description="The recipe that `--recipe` last applied.")
    paper: Paper | None = Field(default=None, description="The paper's experiment that `--paper` last applied.")

    @model_validator(mode="before")
    @classmethod
    def _with_our_sections(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: section() for name, section in registry.SECTIONS.items()} | values

    def section(self, name: str | None) -> Any:
        """One network's own settings, or None for a network that has no section."""
        if name is None:
            return None
        if name in (self.model_extra or {}):
            return getattr(self, name)
        return _section_class(name)()

    @property
    def needs_square_patch(self) -> bool:
        """Whether the augmentation makes quarter turns."""
        return self.augmentation == "edldnet"

    @property
    def patch(self) -> tuple[int, int] | None:
        """The patch that the user chose, through `size` or `patch_size`."""
        return (self.size, self.size) if self.size else self.patch_size

    @property
    def changes_data(self) -> bool:
        """Whether these settings need preprocessed data of their own."""
        return self.size is not None or self.normalization != "nnunet"

    @property
    def changes_unet(self) -> bool:
        """Whether these settings alter the planned U-Net's layers."""
        return self.unet_width is not None or self.unet_norm is not None

    @classmethod
    def of(cls, configuration: Mapping[str, Any], *, allow_absent_networks: bool = False) -> "Settings":
        """Read the settings of a plans configuration whose inheritance is resolved.

        With `allow_absent_networks`, the section of a network that isn't installed is kept unchecked, so that its
        results can be read.
        """
        block = configuration.get(PLANS_KEY, {})
        if not isinstance(block, Mapping):
            raise InputError(f'"{PLANS_KEY}" in the plans must be an object such as {{"epochs": 10}}, got {block!r}.')
        if block.get("schema", SCHEMA) != SCHEMA:
            raise InputError(
                f"These settings have schema {block['schema']!r}, and this release reads schema {SCHEMA}. "
                "Upgrade nnunet-ext."
            )
        values = {key: value for key, value in block.items() if key != "schema"}
        absent = {}
        for key, value in values.items():
            if allow_absent_networks and isinstance(value, Mapping) and registry.find_section(key) is None:
                absent[key] = value
        known = {key: value for key, value in values.items() if key not in absent}
        return _validate(known).model_copy(update=absent)

    def block(self) -> dict[str, Any]:
        """What to store under `PLANS_KEY`: the values that were set, as plain JSON types."""
        return {"schema": SCHEMA, **_nested(self.values())}

    def values(self) -> dict[str, Any]:
        """The values that were set, by dotted key."""
        return flatten(self.model_dump(mode="json", exclude_unset=True))

    def updated(self, changes: Mapping[str, Any]) -> "Settings":
        """A copy with `changes`, given by dotted key, as values or as text."""
        _refuse_unknown(changes)
        values = {**self.values(), **changes}
        return _validate(_nested({key: value for key, value in values.items() if value != RESET}))

    def for_section(self, section: str | None) -> "Settings":
        """A copy without the settings of other networks."""
        kept = {key: value for key, value in self.values().items() if section_of(key) in (None, section)}
        return Settings().updated(kept)

    def resolved(self, defaults: Mapping[str, Any], section: str | None) -> "Settings":
        """A copy in which every shared value, and every value of one network's `section`, is set."""
        chosen = {key: value for key, value in self.values().items() if value is not None}
        given = {**defaults, **chosen}
        settings = Settings().updated({**_SHARED_OPTIMIZERS.get(given.get("optimizer", "own"), {}), **given})
        values = settings.model_dump(mode="json")
        if section is not None:
            values[section] = settings.section(section).model_dump(mode="json")
        if values["test_time_mirroring"] is None:  # a network that never saw mirrored images does worse on them
            values["test_time_mirroring"] = values["augmentation"] == "nnunet"
        return _validate(values).for_section(section)


def section_of(key: str) -> str | None:
    """The section of a dotted key, or None for a shared setting."""
    return key.rpartition(".")[0] or None


def fields(keys: Iterable[str] = ()) -> dict[str, FieldInfo]:
    """Every setting's definition, by dotted key: the shared ones, our networks', and those of the `keys`' sections."""
    found = dict(Settings.model_fields)
    for name in dict.fromkeys([*registry.SECTIONS, *filter(None, map(section_of, keys))]):
        if section := registry.find_section(name):
            found |= {f"{name}.{key}": definition for key, definition in section.model_fields.items()}
    return found


def as_text(value: Any) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, bool):
        return str(value).lower()
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def reference() -> str:
    """The settings as a Markdown list."""
    return "\n".join(
        f"- `{key}{'' if field.default is None else '=' + as_text(field.default)}`: {field.description}"
        for key, field in fields().items()
    )


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Turn `KEY=VALUE` words into a dictionary."""
    changes: dict[str, str] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"Expected KEY=VALUE without spaces, such as epochs=10, got {assignment!r}.")
        if changes.setdefault(key, value) != value:
            raise InputError(f"{key} is set twice, to {changes[key]!r} and to {value!r}. Keep one.")
    return changes


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values by dotted key as a mapping with one inner mapping for each section."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        if section:
            nested.setdefault(section, {})[name] = value
        else:
            nested[name] = value
    return nested


def _section_class(name: str) -> type[Section]:
    section = registry.find_section(name)
    if section is None:
        raise InputError(f"No network has the settings {name!r}. {_OWN_NETWORK}")
    if name in Settings.model_fields:
        raise InputError(f"A network's section can't be named {name!r}, which is a shared setting.")
    return section


def _refuse_unknown(keys: Collection[str]) -> None:
    known = list(fields(keys))
    sections = {section_of(name) for name in known}
    problems = []
    for key in keys:
        if key not in known:
            unprefixed = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
            nearest = unprefixed or difflib.get_close_matches(key.lower(), known, n=1, cutoff=0)
            problems.append(f"Unknown setting {key!r}. Did you mean {' or '.join(nearest)}?")
            if section_of(key) not in sections:
                problems.append(_OWN_NETWORK)
    if problems:
        raise InputError("\n".join([*dict.fromkeys(problems), "`nnunet-ext configure --help` lists the settings."]))


def _validate(values: Mapping[str, Any]) -> Settings:
    """Settings from their nested form. One error names every bad value."""
    flat = flatten(values)
    _refuse_unknown(flat)
    if any("." in key for key in values):
        raise InputError('In the plans, a network\'s settings are nested, as in {"section": {"name": 1}}.')
    problems: dict[str, str] = {}

    def parsed(kind: Any, own_values: Mapping[str, Any], prefix: str) -> Any:
        try:
            return kind.model_validate(own_values)
        except ValidationError as error:
            for detail in error.errors():
                key = prefix + ".".join(part for part in detail["loc"][:1] if isinstance(part, str))
                hint = getattr(fields(flat).get(key), "description", None)
                problems[key] = f"Bad value {flat.get(key)!r} for {key}. {detail['msg']}."
                if hint:
                    problems[key] += f" ({hint})"
        return None

    parts = dict(values)
    for name, own_values in values.items():
        if isinstance(own_values, Mapping):
            parts[name] = parsed(_section_class(name), own_values, f"{name}.")
    settings = parsed(Settings, parts, "")
    if problems:
        raise InputError("\n".join(problems.values()))
    if settings.size and settings.patch_size:
        raise InputError("size makes the whole image the patch, so it can't go with patch_size. Give one of them.")
    return settings
