"""Run comparisons in worker processes, because only a process can be stopped mid-calculation.

They are plain subprocesses that exchange JSON lines. `multiprocessing` would run the user's script
again, or fork a program that has threads, and refuses to start from its own pool's workers.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from votive.answers.math.process import serve; serve()"
)
_START_SECONDS = 120
_MEMORY_BYTES = 2 << 30
# More than one, so that a question that hangs does not hold up the others.
_MAX_WORKERS = max(2, min(4, os.cpu_count() or 1))


class Report(NamedTuple):
    equal: list[int] | None
    """The indexes of the equal expressions; None if the worker had to be stopped."""
    too_large: bool
    seconds: float


class _Worker:
    """One process, which starts when it is first needed, and again after it has been stopped."""

    _process: subprocess.Popen[bytes] | None = None

    def compare(self, latex: str, others: Sequence[str], seconds: float) -> Report | str:
        reply = None
        try:
            if self._process is None or self._process.poll() is not None:
                self._start()
            start = time.monotonic()
            reply = self._exchange({"latex": latex, "others": others, "seconds": seconds}, seconds)
        except OSError as error:
            return f"The process that compares expressions could not start ({error})"
        finally:
            if reply is None:
                self.stop()
        spent = time.monotonic() - start
        return Report(**(reply or {"equal": None, "too_large": False}), seconds=spent)

    def _start(self) -> None:
        self.stop()
        path = json.dumps([entry for entry in sys.path if isinstance(entry, str)])
        # Unbuffered pipes have no locks, so that a forked child can always close them.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, path],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C in a notebook or a shell is not meant for it
        )
        ready = self._exchange(None, _START_SECONDS)
        if ready is None or ready["error"]:
            raise OSError(ready["error"] if ready else "it did not respond")

    def _exchange(self, request: object, seconds: float) -> dict[str, Any] | None:
        """Send `request`, if any, and return the worker's next message, or None on a timeout."""
        process = self._process
        assert process and process.stdin and process.stdout
        timer = threading.Timer(seconds, process.kill)
        timer.daemon = True
        timer.start()
        try:
            unsent = b"" if request is None else json.dumps(request).encode() + b"\n"
            while unsent:
                unsent = unsent[process.stdin.write(unsent) :]
            # A sitecustomize module may print before the worker has taken over the stream.
            for line in process.stdout:
                if line.startswith(b'{"votive"'):
                    return dict(json.loads(line)["votive"])
        except (OSError, ValueError):
            pass
        finally:
            timer.cancel()
        return None

    def stop(self, *, inherited: bool = False) -> None:
        """End the process. One that a forked child `inherited` is only let go of."""
        process, self._process = self._process, None
        if process is not None:
            with process:  # which closes the pipes, and waits unless there is a return code
                if inherited:
                    process.returncode = 0
                else:
                    process.kill()


class _Pool:
    def __init__(self) -> None:
        self._workers = [_Worker() for _ in range(_MAX_WORKERS)]
        self.reset()

    def compare(self, latex: str, others: Sequence[str], seconds: float) -> Report | str:
        """Report which of `others` equal `latex`, or return a message if no worker could start."""
        worker = self._idle.get()
        try:
            return worker.compare(latex, others, seconds)
        finally:
            self._idle.put(worker)

    def reset(self, *, inherited: bool = False) -> None:
        """Stop every worker. In a forked child, release them, so that they exit with the parent."""
        # The last one used is taken first, so a second process starts only if that one is busy.
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in self._workers:
            worker.stop(inherited=inherited)
            self._idle.put(worker)


_pool = _Pool()
compare = _pool.compare
atexit.register(_pool.reset)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.reset(inherited=True))


def serve() -> None:
    """Run in a worker: read a request, compare and reply, until the pipe closes."""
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
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    reply(error=None)
    for line in sys.stdin:
        request = json.loads(line)
        # The parent stops a slow worker, unless it has been killed itself. This watchdog is a C
        # thread, so it fires even while one huge multiplication holds the interpreter.
        faulthandler.dump_traceback_later(request["seconds"] + 1, exit=True)
        equal, too_large = equality.compare(request["latex"], request["others"])
        faulthandler.cancel_dump_traceback_later()
        reply(equal=equal, too_large=too_large)
