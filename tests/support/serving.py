"""Runs votive's HTTP server on loopback: in a thread, or as the real command."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager

from votive import Voter
from votive.server.app import create_server, listen
from votive.server.transport import ServerSettings


@contextmanager
def serving(voters, **settings):
    """Yield the base URL, without /v1."""
    voters = {"votive": voters} if isinstance(voters, Voter) else voters
    server = create_server(voters, ServerSettings(**settings))
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(30)


@contextmanager
def serve_command(*flags, env=None, python=sys.executable, cwd=None):
    """Yield the process of `votive serve` and its URL, with /v1. Its log is on `stderr`."""
    command = [python, "-m", "votive", "serve", "--port", "0", *map(str, flags)]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, cwd=cwd, env=os.environ | (env or {})
    ) as process:
        try:
            first = process.stderr.readline()
            assert first.startswith("Serving"), first + process.stderr.read()
            yield process, first.split()[-1]
        finally:
            process.kill()
