"""Keeping a chat model's keys out of pickles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel

from langchain_votive.tuning import BoundModel
from votive.backends.pickling import public_settings


def portable(bound: BoundModel) -> tuple[type[BaseChatModel], dict[str, Any], dict[str, Any]]:
    """Return the model's class, constructor arguments and bound arguments, without keys."""
    model = bound.model
    fields = type(model).model_fields
    given = {
        name: getattr(model, name)
        for name in sorted(model.model_fields_set & fields.keys() - model.lc_secrets.keys())
        if not fields[name].exclude
        and ("client" not in name or isinstance(getattr(model, name), Mapping))
    }
    public = public_settings(given, type(model).__name__)
    settings = {fields[name].alias or name: value for name, value in public.items()}
    return type(model), settings, public_settings(bound.arguments, "bind()")
