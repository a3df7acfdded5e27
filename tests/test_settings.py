import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnunet_ext.errors import InputError
from nnunet_ext.settings import PLANS_KEY, Settings, as_text, fields, parse_assignments


def parse(*words):
    return Settings().updated(parse_assignments(words))


def test_text_becomes_typed_values_and_only_those_are_stored():
    settings = parse("epochs=10", "patch_size=40,56", "edldnet.noisy_decoder=False", "edldnet.encoder_weights=None")
    assert settings.block() == {
        "schema": 1,
        "epochs": 10,
        "patch_size": [40, 56],
        "edldnet": {"noisy_decoder": False, "encoder_weights": "none"},
    }
    assert Settings.of({PLANS_KEY: settings.block()}) == settings


def test_every_default_can_be_typed_as_it_is_shown():
    defaults = {key: as_text(field.default) for key, field in fields().items() if field.default is not None}
    assert Settings().updated(defaults).model_dump() == Settings().model_dump()


def test_default_takes_a_value_back():
    assert parse("epochs=3", "seed=1").updated({"epochs": "default"}).values() == {"seed": 1}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["epoch=3"], "Unknown setting 'epoch'. Did you mean epochs"),
        (["width=16"], "Did you mean xccnet.width"),
        (["edldnet=3"], "Unknown setting 'edldnet'"),
        (["epochs.x=3"], "Unknown setting"),
        (["epochs=0"], "Bad value '0' for epochs"),
        (["epochs=2.5"], "valid integer"),
        (["epochs="], "Bad value '' for epochs"),
        (["schedule=cosine"], "'poly_by_step' or 'constant'"),
        (["edldnet.learning_rate=nan"], "finite"),
        (["patch_size=64"], "as `64,64`"),
        (["patch_size=64,64,64"], "as `64,64`"),
        (["xccnet.betas=0.99,1"], "less than 1"),
        (["xccnet.width=20"], "multiple of 8"),
        (["size=100000"], "2048"),
        (["size=64", "patch_size=64,64"], "one of them"),
        (["epochs"], "Expected KEY=VALUE"),
        (["epochs=1", "epochs=2"], "set twice"),
    ],
)
def test_a_mistake_is_named(words, message):
    with pytest.raises(InputError, match=message):
        parse(*words)


def test_resolving_fixes_every_value_of_one_network():
    resolved = parse("seed=4", "xccnet.width=8").resolved({"epochs": 300, "seed": 9}, "edldnet").values()
    assert resolved.keys() == {key for key in fields() if not key.startswith(("xccnet.", "smp."))}
    assert (resolved["epochs"], resolved["seed"], resolved["test_time_mirroring"]) == (300, 4, True)


def test_a_network_that_saw_no_mirrored_images_isnt_tested_on_them():
    assert parse("augmentation=none").resolved({}, None).test_time_mirroring is False
    assert parse("augmentation=none", "test_time_mirroring=true").resolved({}, None).test_time_mirroring is True


def test_settings_of_a_newer_release_are_refused():
    with pytest.raises(InputError, match="Upgrade"):
        Settings.of({PLANS_KEY: {"schema": 2}})


CHANGES = st.fixed_dictionaries(
    {},
    optional={
        "epochs": st.integers(1, 10**6),
        "patch_size": st.lists(st.integers(16, 2048), min_size=2, max_size=2),
        "test_time_mirroring": st.booleans(),
        "augmentation": st.sampled_from(["nnunet", "none", "edldnet", "xccnet"]),
        "edldnet.learning_rate": st.floats(1e-12, 10),
        "edldnet.noisy_decoder": st.booleans(),
        "xccnet.betas": st.lists(st.floats(0, 1, exclude_max=True), min_size=2, max_size=2),
    },
)


@given(CHANGES)
def test_values_survive_being_typed_and_stored(changes):
    settings = parse(*(f"{key}={as_text(value)}" for key, value in changes.items()))
    assert settings.values() == changes
    assert Settings.of(json.loads(json.dumps({PLANS_KEY: settings.block()}))) == settings


@given(CHANGES, CHANGES)
def test_the_later_change_wins_and_resolving_keeps_it(first, second):
    settings = Settings().updated(first).updated(second)
    assert settings.values() == first | second
    resolved = settings.resolved({"epochs": 7}, "edldnet")
    assert {
        key: value for key, value in (first | second).items() if "xccnet" not in key
    }.items() <= resolved.values().items()
    assert resolved.resolved({"epochs": 9}, "edldnet") == resolved


@given(st.sampled_from(list(fields())), st.text(max_size=8))
def test_any_text_is_a_value_or_gets_a_message_that_names_its_setting(key, text):
    try:
        assert Settings().updated({key: text}).values().keys() <= {key}
    except InputError as error:
        assert key in str(error)
