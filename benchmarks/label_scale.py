"""Measure how the CPU time and the memory of `votive label` grow with the number of rows.

    python -m benchmarks.label_scale --rows 10000 100000 --formats csv xlsx parquet

Each size is labelled once against a loopback server, and then resumed from its recording into each
format. The command runs in a process of its own, so the server's work is not counted.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.loopback import print_table
from tests.support.openai_server import OpenAIServer
from votive.tables.files import write_table
from votive.tables.table import DataTable

REASONING = "The customer writes about a charge, and says nothing of a password. " * 6


def make_table(path, count):
    body = "I was charged for order {} twice, and would like one of the payments back. Thank you."
    rows = [[f"{n:07}", f"Order {n}", body.format(n)] for n in range(count)]
    table = DataTable(["Ticket", "Subject", "Description"], rows, range(count))
    write_table(path, table, {"Priority": [n % 4 for n in range(count)]})


def label(server, table, record):
    """Run the command, and return its CPU seconds, peak megabytes and requests."""
    flags = ["--text", "Subject", "--text", "Description", "--record", record]
    flags += ["--choice", "Billing", "--choice", "Login", "--strategy", "majority", "-n", "4"]
    flags += ["--model", "openai:m", "--base-url", server.url]
    before = server.billed.requests
    command = [sys.executable, "-m", "votive", "label", table, *flags]
    job = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    assert status == 0
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return usage.ru_utime + usage.ru_stime, megabytes, server.billed.requests - before


def reply(body, index):
    return f"{REASONING}\nAnswer: {'B' if index % 40 == 0 else 'A'}"


def forgetful(server):
    """Keep the server small: a child's peak memory starts from that of its parent."""

    def forget(body, number):
        for log in (server.requests, server.headers, server.paths, server.times):
            log.clear()

    return forget


def measurements(sizes, formats):
    for count in sizes:
        with tempfile.TemporaryDirectory() as folder, OpenAIServer(reply) as server:
            server.fault = forgetful(server)
            record = Path(folder, "recording.jsonl")
            runs = [("label", formats[0]), *(("resume", kind) for kind in formats)]
            for run, kind in runs:
                table = Path(folder, f"tickets-{kind}.{kind}")
                make = [sys.executable, "-m", __spec__.name, "--make", table, "--rows", str(count)]
                subprocess.run(make, check=True)
                seconds, megabytes, requests = label(server, table, record)
                yield (
                    *(f"{count:,}", f"{run}, {kind}", f"{requests:,}", f"{seconds:.0f}"),
                    *(f"{seconds / count * 1000:.2f}", f"{megabytes:.0f}"),
                    f"{record.stat().st_size / 1e6:.0f}",
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--formats", nargs="+", default=["csv"])
    parser.add_argument("--make", type=Path, help="only write the table to this file")
    args = parser.parse_args()
    if args.make:
        make_table(args.make, args.rows[0])
    else:
        headings = ["Rows", "Run", "Requests", "CPU s", "CPU ms a row", "Peak MB", "Recording MB"]
        print_table(headings, measurements(args.rows, args.formats))
