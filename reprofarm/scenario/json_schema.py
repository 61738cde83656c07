"""JSON Schemas of scenario and pool files, for editors. They follow from the types that the loaders fill.

The loaders take any scalar by its spelling, one item for a list, and a blank for a key left out. So do these.
"""

from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import inspect

from reprofarm.scenario import pool, schema
from reprofarm.scenario.key_help import KEY_HELP
from reprofarm.scenario.pool import ENGINE_OF, ENGINES
from reprofarm.vendors import VENDOR_NAMES

Schema = dict[str, Any]

_TEXT: Schema = {"type": ["string", "number", "boolean", "null"]}
_QUANTITY: Schema = {"type": ["number", "string", "null"]}
_FLAG: Schema = {"anyOf": [{"type": ["boolean", "null"]}, {"type": "string", "pattern": "^[TtFfYyNnOo]"}]}
_NOT_WRITTEN: dict[type, set[str]] = {
    schema.Scenario: {"name", "folder", "text", "setups"},
    schema.Setup: {"name", "patches"},
    schema.Change: {"keep_count"},
    schema.Reference: {"recorded", "is_being_recorded"},
    pool.RunnerConfig: {"name", "settings", *ENGINE_OF},
    pool.Stack: {"change"},
}
_REQUIRED: dict[type, list[str]] = {schema.Expect: []}  # a reduction may inherit `bug`


def scenario_schema() -> Schema:
    setup = _properties(schema.Setup) | {"snapshot": _described("snapshot", _TEXT)}
    reductions = _described("reductions", _mapping(_object(setup, ["image", "launch"])))
    expect = setup["expect"] | {"required": ["bug"]}
    keys = {**_format(schema.FORMAT), **_properties(schema.Scenario), **setup, "expect": expect}
    return _document("scenario", keys | {"reductions": reductions}, ["title", "image", "launch", "expect"])


def pool_schema() -> Schema:
    stack = _object(_properties(schema.Change) | _properties(pool.Stack))
    own = {"runners": _mapping(_runner()) | {"type": ["object", "null", "array"]}, "stacks": _mapping(stack)}
    keys = _properties(pool.Pool, without=set(own)) | {key: _described(key, each) for key, each in own.items()}
    return _document("pool", _format(pool.FORMAT) | keys, [])


def _runner() -> Schema:
    """Each engine takes the common keys and its own."""
    common, branches = _properties(pool.RunnerConfig), []
    for engine, module in ENGINES.items():
        named = {"enum": [engine, None]} if engine == "docker" else {"const": engine}
        condition = {"properties": {"engine": named}, "required": [] if engine == "docker" else ["engine"]}
        branches.append({"if": condition, "then": _object(common | _engine_keys(engine, module))})
    return {"type": ["object", "null"], "properties": {"engine": common["engine"]}, "allOf": branches}


def _engine_keys(engine: str, module: ModuleType) -> dict[str, Schema]:
    typed = _properties(module.Settings)
    older = {key: _described(key, _TEXT) for key, owner in ENGINE_OF.items() if owner == engine}
    return older | {key: typed.get(key, {}) for key in module.keys(Path())}


def _document(kind: str, keys: dict[str, Schema], required: list[str]) -> Schema:
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"A reprofarm {kind} file"}
    return about | _object(keys, required) | ({"type": "object"} if required else {})


def _format(newest: int) -> dict[str, Schema]:
    return {"format": _described("format", {"type": ["integer", "string", "null"], "minimum": 1, "maximum": newest})}


def _properties(kind: type, without: set[str] | None = None) -> dict[str, Schema]:
    left_out = _NOT_WRITTEN.get(kind, set()) | (without or set())
    fields = {field.name: field.type for field in _fields(kind) if field.name not in left_out}
    known = {"vendor": _choice(VENDOR_NAMES)} if kind is schema.Hardware else {}
    return {name: _described(name, known.get(name) or _of(each), kind) for name, each in fields.items()}


def _fields(kind: type) -> tuple[inspect.Field, ...]:
    from msgspec.structs import fields

    # Field by field: msgspec cannot describe a union of several structs, which no written key is.
    written = [each for each in fields(kind) if each.name not in {*_NOT_WRITTEN.get(kind, ()), "runners"}]
    return tuple(inspect.Field(each.name, each.name, inspect.type_info(each.type), each.required) for each in written)


def _of(kind: inspect.Type) -> Schema:
    match kind:
        case inspect.UnionType(types=types):
            options = [_of(each) for each in types if not isinstance(each, inspect.NoneType)]
            return options[0] if len(options) == 1 else {"anyOf": options}
        case inspect.StructType(cls=cls):
            required = _REQUIRED.get(cls, [field.name for field in _fields(cls) if field.required])
            return _object(_properties(cls), required)
        case inspect.CollectionType(item_type=item):
            return {"anyOf": [{"type": "array", "items": _of(item)}, _of(item)]}
        case inspect.DictType(value_type=value):
            return _mapping(_of(value))
        case inspect.LiteralType(values=values):
            return _choice(values)
    return _scalar(kind)


def _scalar(kind: inspect.Type) -> Schema:
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        return _QUANTITY
    return _FLAG if isinstance(kind, inspect.BoolType) else {} if isinstance(kind, inspect.AnyType) else _TEXT


def _choice(words: tuple[Any, ...]) -> Schema:
    """The list is what an editor offers, and the pattern lets any letter case pass."""
    scalar = ("".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in str(word)) for word in words)
    return {"anyOf": [{"enum": [*words, None]}, {"type": "string", "pattern": f"^({'|'.join(scalar)})$"}]}


def _object(keys: dict[str, Schema], required: list[str] | None = None) -> Schema:
    shape = {"type": ["object", "null"], "properties": keys, "additionalProperties": False}
    return shape | ({"required": required} if required else {})


def _mapping(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


def _described(key: str, shape: Schema, owner: type | None = None) -> Schema:
    told = KEY_HELP.get(f"{owner.__name__}.{key}" if owner else key) or (owner is not None and _shared_help(key, owner))
    return {"description": told, **shape} if told else shape


def _shared_help(key: str, owner: type) -> str | None:
    return KEY_HELP.get(key) if owner in (schema.Scenario, schema.Setup, schema.Change, pool.Pool) else None
