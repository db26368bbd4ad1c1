import re
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.layers import LAYER_TYPES
from bangforbuck.engine.spec import Augment, Input, Recipe, Source, Spec
from bangforbuck.engine.spec_file import as_table, as_toml, parse_spec, with_settings
from tests.commands import ROOT, engine
from tests.specs import EVERYTHING, SMALL, spec_of, write_spec


@pytest.mark.parametrize(
    ("typed", "instead", "message"),
    [
        ("filters = 5", "filter = 5", ["layer 1 (conv)", "'filter'", "did you mean 'filters'"]),
        ("filters = 5", 'filters = "five"', ["layer 1 (conv), filters", "a whole number"]),
        ("filters = 5", "filters = 0", ["layer 1 (conv), filters", "from 1"]),
        ("filters = 5, ", "", ["layer 1 (conv)", "'filters' is missing"]),
        ('"max_pool"', '"maxpool"', ["layer 2", "did you mean 'max_pool'"]),
        ('"relu"', '"ReLU"', ["layer 1 (conv), activation", '"relu"']),
        ("size = 3", "size = 13", ["layer 1 (conv)", "12×12 map to nothing", "smaller size"]),
        ("size = 3", "size = 3, groups = 2", ["layer 1 (conv)", "2 groups do not divide"]),
        ("size = 3", 'size = 3, input = "stem"', ["no earlier layer is named 'stem'"]),
        ('units = "classes"', "units = 7", ["layer 4 (dense)", 'units = "classes"']),
        ("[train]", "[training]", ["top level", "did you mean 'train'"]),
        ("rate = 0.01", 'rate = "0.01"', ["train.rate", "a number"]),
        ("rate = 0.01", "rate = nan", ["train.rate", "a number"]),
        ("rate = 0.01", "rate = 0,01", ["not valid TOML", "line 21"]),
        ("rate = 0.01", 'schedule = "steps"', ["train", "drops"]),
        ("width = 12", "width = 12\ncrop = 13", ["input", "larger than the image"]),
        ("height = 12", "height = 100000", ["input.height", "up to 2,048"]),
        ("format = 1", "format = 2", ["format 2", "upgrade"]),
    ],
)
def test_a_mistake_names_the_file_the_place_and_the_remedy(tmp_path, typed, instead, message):
    folder = write_spec(tmp_path, SMALL.replace(typed, instead))
    error = engine("show", folder).error
    for part in [str(folder / "model.toml"), *message]:
        assert part in error


@pytest.mark.parametrize(
    "content",
    [
        SMALL.replace("\n", "\r\n").encode(),
        SMALL.encode("utf-8-sig"),
        SMALL.replace("    ", "\t").rstrip().encode(),
        ("# für Vögel\n" + SMALL).encode(),
    ],
)
def test_the_way_it_is_saved_changes_nothing(tmp_path, content):
    clean = engine("show", write_spec(tmp_path), "--json").json
    (tmp_path / "model.toml").write_bytes(content)
    assert engine("show", tmp_path, "--json").json == clean


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SMALL.encode("utf-16"), "save it as UTF-8"),
        (b"#" * 2_000_000, "over the limit"),
        (b"layers = " + b"[" * 100_000, "not valid TOML"),
        (b"", "'layers' is missing"),
    ],
    ids=["utf-16", "huge", "deep", "empty"],
)
def test_a_file_that_is_no_spec_is_refused(tmp_path, content, cause):
    (tmp_path / "model.toml").write_bytes(content)
    assert cause in engine("show", tmp_path).error


def test_a_network_too_large_to_hold_is_refused(tmp_path):
    text = SMALL.replace('"dropout", rate = 0.1', '"dense", units = 65536').replace("12", "512")
    assert "500,000,000" in engine("show", write_spec(tmp_path, text)).error


@pytest.mark.parametrize("text", [SMALL, EVERYTHING], ids=["small", "everything"])
def test_a_written_spec_reads_back_the_same(text):
    spec = spec_of(text)
    assert parse_spec(tomllib.loads(as_toml(spec).decode())) == spec


def test_settings_reach_tables_and_layers():
    spec = spec_of(SMALL, "train.optimizer=sgd", "layers.1.filters = 7", "augment.mirror=true")
    assert (spec.train.optimizer, spec.layers[0].filters, spec.augment.mirror) == ("sgd", 7, True)


@pytest.mark.parametrize("setting", ["rate=1", "train.rate", "layers.0.size=1", "layers.9.size=1"])
def test_a_setting_that_names_nothing_is_refused(setting):
    with pytest.raises(UserError, match="--set"):
        with_settings(spec_of(SMALL), [setting])


def _places(table):
    for key, value in table.items() if isinstance(table, dict) else enumerate(table):
        yield table, key
        if isinstance(value, dict | list):
            yield from _places(value)


WORDS = st.sampled_from(["same", "classes", "conv", "add", "stem", "input", "type", "size", ""])
VALUES = st.recursive(
    st.integers(-2, 20) | st.integers() | st.floats() | st.booleans() | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=300)
@given(st.data(), VALUES)
def test_any_wrong_value_gives_a_spec_or_a_message(data, value):
    table = as_table(spec_of(EVERYTHING))
    places = list(_places(table))
    container, key = places[data.draw(st.integers(0, len(places) - 1))]
    container[key] = value
    try:
        spec = parse_spec(table, "model.toml")
    except UserError as error:
        assert str(error).startswith("model.toml, ")
        assert ";" in str(error)  # the remedy follows the cause
    else:
        assert parse_spec(as_table(spec)) == spec


def test_the_manual_has_a_working_example_and_every_key():
    manual = (ROOT / "docs/models.md").read_text(encoding="utf-8")
    assert len(spec_of(manual.split("```toml")[1].split("```")[0]).layers) == 6
    tables = [Spec, Input, Augment, Recipe, Source, *LAYER_TYPES.values()]
    keys = {key for table in tables for key in table.__struct_fields__} | set(LAYER_TYPES)
    assert {key for key in keys if not re.search(rf"`\[?{key}\b", manual)} == set()
