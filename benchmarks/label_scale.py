"""Measure how the CPU time and the memory of `votive label` grow with the number of rows.

    python -m benchmarks.label_scale --rows 10000 100000 --formats csv xlsx parquet

Each size is labelled once against a loopback server, and then resumed from its recording into each
format. The command runs in a process of its own, so the server's work is not counted.

With `--limit 200`, only so many rows are voted on, and the recording is padded to the size of a
whole run's. That quickly measures all but the votes: reading, indexing and writing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.loopback import print_table
from tests.support.openai_server import OpenAIServer, Response
from votive.tables.files import write_table
from votive.tables.table import DataTable


def make_table(path, count):
    body = "I was charged for order {} twice, and would like one of the payments back. Thank you."
    rows = [[f"{n:07}", f"Order {n}", body.format(n)] for n in range(count)]
    table = DataTable(["Ticket", "Subject", "Description"], rows, range(count))
    write_table(path, table, {"Priority": [n % 4 for n in range(count)]})


def label(server, table, record, limit):
    """Run the command, and return its CPU seconds, peak megabytes and requests."""
    flags = ["--text", "Subject", "--text", "Description", "--record", record]
    flags += ["--choice", "Billing", "--choice", "Login", "--strategy", "majority", "-n", "2"]
    flags += [
        "--model",
        "openai:m",
        "--base-url",
        server.url,
        "--no-reasoning",
        "--review-below",
        "0.7",
    ]
    flags += ["--limit", str(limit)] if limit else []
    before = len(server.requests)
    command = [sys.executable, "-m", "votive", "label", table, *flags]
    job = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    assert status == 0
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return usage.ru_utime + usage.ru_stime, megabytes, len(server.requests) - before


class Server(OpenAIServer):
    """Gives one reply, and keeps no log: a child's peak memory starts from that of its parent."""

    def respond(self, path, headers, body):
        with self._lock:
            self.requests.append(None)
        message = {"role": "assistant", "content": "A"}
        choices = [{"index": i, "message": message, "finish_reason": "stop"} for i in range(2)]
        usage = {"prompt_tokens": 60, "completion_tokens": 2, "total_tokens": 62}
        return Response(200, {"choices": choices, "usage": usage})


def pad(record, count):
    """Repeat a recording's last question under `count` other ids."""
    lines = [line for line in map(json.loads, record.read_text().splitlines()) if "id" in line]
    last = [line for line in lines if line["id"] == lines[-1]["id"]]
    with record.open("a") as file:
        for number in range(count):
            file.writelines(json.dumps(line | {"id": f"r-{number:016}"}) + "\n" for line in last)


def measurements(sizes, formats, limit):
    for count in sizes:
        with tempfile.TemporaryDirectory() as folder, Server() as server:
            record = Path(folder, "recording.jsonl")
            runs = [("label", formats[0]), *(("resume", kind) for kind in formats)]
            for run, kind in runs:
                table = Path(folder, f"tickets-{kind}.{kind}")
                make = [sys.executable, "-m", __spec__.name, "--make", table, "--rows", str(count)]
                if not table.exists():
                    subprocess.run(make, check=True)
                seconds, megabytes, requests = label(server, table, record, limit)
                if limit and run == "label":
                    pad(record, count - limit)
                    continue
                yield (
                    *(f"{count:,}", f"{run}, {kind}", f"{requests:,}", f"{seconds:.0f}"),
                    *(f"{seconds / count * 1000:.2f}", f"{megabytes:.0f}"),
                    f"{record.stat().st_size / 1e6:.0f}",
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--formats", nargs="+", default=["csv"])
    parser.add_argument("--limit", type=int, help="vote on only this many rows")
    parser.add_argument("--make", type=Path, help="only write the table to this file")
    args = parser.parse_args()
    if args.make:
        make_table(args.make, args.rows[0])
    else:
        headings = ["Rows", "Run", "Requests", "CPU s", "CPU ms a row", "Peak MB", "Recording MB"]
        print_table(headings, measurements(args.rows, args.formats, args.limit))
