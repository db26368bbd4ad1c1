"""Reading, changing and writing model.toml, with messages for people who type it by hand."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.layers import LAYER_TYPES
from bangforbuck.engine.spec import FORMAT, Spec
from bangforbuck.engine.versions import refuse_newer

MAX_BYTES = 1_000_000
Key = str | int


def read_spec(path: Path) -> Spec:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES:,} bytes; is it a model's spec?")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}; correct that place") from None
    refuse_newer(path, table.get("format"), FORMAT)
    return parse_spec(table, str(path))


def parse_spec(table: Mapping[str, Any], origin: str = "the spec") -> Spec:
    try:
        spec = msgspec.convert(table, Spec)
        Graph(spec)
    except msgspec.ValidationError as error:
        raise UserError(f"{origin}, {_explain(str(error), table)}") from None
    except UserError as error:
        raise UserError(f"{origin}, {error}") from None
    return spec


def as_table(spec: Spec) -> dict[str, Any]:
    """Only what differs from the defaults, and always the format."""
    return {"format": spec.format, **msgspec.json.decode(msgspec.json.encode(spec))}


def as_toml(spec: Spec) -> bytes:
    import tomli_w

    return tomli_w.dumps(as_table(spec)).encode()


def with_settings(spec: Spec, settings: Iterable[str]) -> Spec:
    """Apply `KEY=VALUE` texts, such as `train.rate=0.1` or, counting from 1, `layers.3.size=5`."""
    table = as_table(spec)
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        *parents, last = key.split(".")
        target: Any = table
        for part in parents:
            if isinstance(target, dict):
                target = target.setdefault(part, {})
            elif isinstance(target, list) and part.isdecimal() and 0 < int(part) <= len(target):
                target = target[int(part) - 1]
            else:
                target = None
        if not equals or not isinstance(target, dict):
            raise UserError(
                f"--set {setting} names no setting; write it like train.rate=0.01, or "
                f"layers.1.filters=32 with a layer from 1 to {len(spec.layers)}"
            )
        try:
            target[last] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            target[last] = text  # a word whose quotes the shell took
    return parse_spec(table, "--set")


def _explain(message: str, table: Mapping[str, Any]) -> str:
    """Turn msgspec's message into the place, the cause and the remedy."""
    cause, _, path = message.partition(" - at `$")
    keys: list[Key] = [name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)", path)]
    value: Any = table
    wanted: inspect.Type = inspect.type_info(Spec)
    place = []
    for key in keys:
        value, wanted = value[key], _inside(wanted, key, value[key])
        if isinstance(key, str):
            place.append(key)
        elif place == ["layers"]:
            kind = f" ({wanted.tag})" if isinstance(wanted, inspect.StructType) else ""
            place = [f"layer {key + 1}{kind}"]
    where = (", " if keys[:1] == ["layers"] else ".").join(place) or "top level"

    if unknown := re.match(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        assert isinstance(wanted, inspect.StructType)
        known = [field.name for field in wanted.fields]
        return f"{where}: unknown key {unknown[1]!r}; {_suggest(unknown[1], known)}"
    if missing := re.match(r"Object missing required field `(.*)`", cause):
        return f"{where}: {missing[1]!r} is missing; add it, as {_wording(wanted, missing[1])}"
    if keys[-1:] == ["type"]:
        return f"{where}: unknown type {value!r}; {_suggest(str(value), list(LAYER_TYPES))}"
    if cause.startswith(("Expected", "Invalid", "Number")):
        found = "this" if isinstance(value, dict | list) else repr(value)
        return f"{where}: {found} will not do; give {_wording(wanted)}"
    return f"{where}: {cause}"


def _inside(outer: inspect.Type, key: Key, value: object = None) -> inspect.Type:
    if isinstance(outer, inspect.UnionType):
        outer = outer.types[0]
    if isinstance(outer, inspect.VarTupleType):
        tag = value.get("type") if isinstance(value, dict) else None
        known = isinstance(tag, str) and tag in LAYER_TYPES
        return inspect.type_info(LAYER_TYPES[str(tag)]) if known else outer.item_type
    assert isinstance(outer, inspect.StructType)
    fields = {field.name: field.type for field in outer.fields}
    return fields.get(str(key), inspect.LiteralType(tuple(LAYER_TYPES)))


def _suggest(typed: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(typed.lower(), known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"use one of {', '.join(known)}"


def _wording(wanted: inspect.Type, key: str | None = None) -> str:
    match wanted if key is None else _inside(wanted, key):
        case inspect.UnionType(types=options):
            words = [_wording(each) for each in options if not isinstance(each, inspect.NoneType)]
            return " or ".join(dict.fromkeys(words))
        case inspect.LiteralType(values=values):
            return " or ".join(msgspec.json.encode(value).decode() for value in values)
        case inspect.IntType() | inspect.FloatType() as number:
            kind = "a whole number" if isinstance(number, inspect.IntType) else "a number"
            bounds = {"from": number.ge, "above": number.gt, "up to": number.le, "under": number.lt}
            limits = [f"{word} {bound:,.0f}" for word, bound in bounds.items() if bound is not None]
            return " ".join([kind, *limits])
        case inspect.BoolType():
            return "true or false"
        case inspect.StrType():
            return "text in quotes"
        case inspect.VarTupleType(max_length=most):
            return "a list" + (f" of 1 to {most:,} tables" if most else "")
    return "a table"
