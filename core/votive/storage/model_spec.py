"""Describe a backend for a recording, to detect changed settings and to generate code."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from votive.backends.base import Backend
from votive.errors.redaction import without_secret_fields


def sampling_of(model: Backend[Any]) -> dict[str, Any]:
    """Return the backend's settings that affect a sample, by name.

    API keys are left out, as they may be rotated. Other text is hashed, as it may be secret too.
    """
    return {
        name: value if isinstance(value, int | float) else _hashed(value)
        for name, value in without_secret_fields(model.sampling, set()).items()
        if value not in (None, {}, [])
    }


def spec_of(model: Backend[Any]) -> str | None:
    """Return the string, such as "openai:NAME", that creates this backend, or None."""
    return None if sampling_of(model) else model.for_recording().spec


def _hashed(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda other: type(other).__name__)
    return f"hash {hashlib.sha256(text.encode()).hexdigest()[:8]}"
