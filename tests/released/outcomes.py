"""Turn results into plain data, and compare today's with the release's."""

import json
from pathlib import Path

import pytest

DATA = Path(__file__).parent / "data"
LATEST = "0.2.0"


def stored(name, version=LATEST):
    return json.loads((DATA / version / name).read_text("utf-8"))


def plain(result):
    """Give every field of a Result but the messages of its warnings, which may be reworded."""
    fields = json.loads(result.model_dump_json())
    del fields["format_version"]
    return fields | {"warnings": [warning.code for warning in result.warnings]}


def vote(result):
    """Give the outcome of a vote, without the requests that it took."""
    fields = plain(result)
    names = ("answer", "confidence", "calibrated", "candidates", "strategy", "stop_reason", "cost")
    return {name: fields[name] for name in names}


def assert_holds(today, released, where="result"):
    """Check that `today` has all that `released` has. It may have further fields."""
    if isinstance(released, dict):
        assert isinstance(today, dict), where
        assert not released.keys() - today.keys(), where
        for name, value in released.items():
            assert_holds(today[name], value, f"{where}.{name}")
    elif isinstance(released, list):
        assert len(today) == len(released), f"{where}: {today!r:.200}, not {released!r:.200}"
        for index, value in enumerate(released):
            assert_holds(today[index], value, f"{where}[{index}]")
    elif isinstance(released, float):
        assert today == pytest.approx(released, rel=1e-6, abs=1e-9), where
    else:
        assert today == released, f"{where}: {today!r}, not {released!r}"
