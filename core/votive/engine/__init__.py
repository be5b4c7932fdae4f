"""Run one question or many. This is the only package that calls a backend.

`loop` holds the path of one question. `rounds` steps through its strategy, and `dispatch` turns a
round into requests; none of them does I/O. `drivers` and `batching` make the requests.
They and `bulk` have the entry points.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from votive.engine import bulk as bulk
    from votive.engine import claim_check as claim_check
    from votive.engine import drivers as drivers
    from votive.engine import loop as loop
else:

    def __getattr__(name: str) -> Any:
        """Load the entry points at the first question, so that importing Voter stays quick."""
        if name not in ("bulk", "claim_check", "drivers", "loop"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
