"""List the public names, their arguments and the command line's flags as plain data."""

import dataclasses
import importlib
import inspect
import re

import typer
from pydantic import BaseModel

from votive.cli.app import app

MODULES = [
    "votive",
    "votive.adapters",
    "votive.analysis",
    "votive.events",
    "langchain_votive",
    "llama_index.evaluation.votive",
    "llama_index.llms.votive",
    "llama_index.query_engine.votive",
    "llama_index.response_synthesizers.votive",
    "llama_index.tools.votive",
]


def public():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def describe(value):
    """Give the kind of a value and, if it can be called, its arguments."""
    if not callable(value):
        return {"kind": "attribute"}
    if inspect.isclass(value):
        kind = "class"
        if issubclass(value, BaseModel):
            value.model_rebuild()  # a model that is not yet built shows no fields in its signature
    else:
        kind = "async function" if inspect.iscoroutinefunction(value) else "function"
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # an exception without a constructor of its own
        parameters = []
    return {"kind": kind, "arguments": {p.name: _argument(p, i) for i, p in enumerate(parameters)}}


def _argument(parameter, position):
    by_position = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    open_ended = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    facts = {
        "kind": parameter.kind.name.lower(),
        "position": position if by_position else None,
    }
    facts |= _optional(parameter.default is not parameter.empty or open_ended)
    if isinstance(parameter.default, str | int | float | None):
        facts["default"] = parameter.default
    return facts


def _optional(optional):
    # What was required may become optional, so only that it is optional is kept.
    return {"optional": True} if optional else {}


def members(cls):
    """Describe the fields of a class, and whatever else can be reached on it."""
    found = {name: describe(getattr(cls, name, None)) for name in dir(cls) if name[0] != "_"}
    if issubclass(cls, BaseModel):
        found |= {name: {"kind": "attribute"} for name in cls.model_fields}
    elif dataclasses.is_dataclass(cls):
        found |= {field.name: {"kind": "attribute"} for field in dataclasses.fields(cls)}
    return found


def names(reference=None):
    """Describe each public name. With an API reference, keep only the members that it names."""
    found = {}
    for name, value in public():
        found[name] = describe(value)
        if inspect.isclass(value):
            if reference and ".analysis." in name and f"`{value.__name__}(" not in reference:
                # Only votive builds this value, so its fields are promised but not their defaults.
                found[name]["arguments"] = {field: {} for field in found[name]["arguments"]}
            for member, facts in members(value).items():
                if reference is None or re.search(rf"`{value.__name__}\.{member}\b", reference):
                    found[f"{name}.{member}"] = facts
    return found


def commands():
    root = typer.main.get_command(app)
    return {name: _flags(command) for name, command in {"votive": root, **root.commands}.items()}


def _flags(command):
    positional = [p for p in command.params if p.param_type_name == "argument"]
    found = {f"argument {i}": _optional(not p.required) for i, p in enumerate(positional, 1)}
    for option in command.params:
        if option not in positional:
            facts = {
                **_optional(not option.required),
                "takes_value": not option.is_flag,
                "repeatable": option.multiple,
            }
            found |= dict.fromkeys([*option.opts, *option.secondary_opts], facts)
    return found
