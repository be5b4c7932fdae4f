"""Run a worker process: read a request, compare and reply, until the pipe closes."""

from __future__ import annotations

import contextlib
import faulthandler
import json
import sys

_MEMORY_BYTES = 2 << 30


def serve() -> None:
    pipe, sys.stdout = sys.stdout, sys.stderr

    def reply(**fields: object) -> None:
        print("\n" + json.dumps({"votive": fields}), file=pipe, flush=True)

    try:
        from votive.answers.math import equality

        # The parser builds its tables on first use, which must not count towards a timeout.
        equality.compare(r"\frac{\sqrt{2}}{2}x^{2}", [r"(x+1)^{2}", r"\frac{x x}{\sqrt{2}}"])
    except Exception as error:
        reply(error=f"{type(error).__name__}: {error}")
        return
    _limit_memory()
    reply(error=None)
    for line in sys.stdin:
        request = json.loads(line)
        # The parent stops a slow worker, unless it has been killed itself. This watchdog is a C
        # thread, so it fires even while one huge multiplication holds the interpreter.
        faulthandler.dump_traceback_later(request["seconds"] + 1, exit=True)
        equal, too_large = equality.compare(request["latex"], request["others"])
        faulthandler.cancel_dump_traceback_later()
        reply(equal=equal, too_large=too_large)


def _limit_memory() -> None:
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
