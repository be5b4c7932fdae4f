"""Run one question or many. This is the only package that calls a backend.

`run` has the entry points. `rounds` steps through a strategy, `loop` adds the reading and the
Result, and `dispatch` turns a round into requests; none of them does I/O. `blocking`,
`asynchronous` and `batching` are the drivers that make the requests.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from votive.engine import bulk as bulk
    from votive.engine import run as run
else:

    def __getattr__(name: str) -> Any:
        """Load the entry points at the first question, so that importing Voter stays quick."""
        if name not in ("bulk", "run"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
