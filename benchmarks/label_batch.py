"""Kill `votive label --batch` twice, and count what it loses, pays for twice, and waits for.

    python -m benchmarks.label_batch --rows 1000 10000

The loopback server shuffles each batch's results, lets 5% of the lines expire and fails 3%. Three
rows in ten have a close vote. The first kill comes while the first batch's results are being
recorded, and the second after the server has created the third batch but before it has said so.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.label_scale import make_table
from benchmarks.loopback import print_table
from tests.support.batch_server import BatchServer

TEAMS = ["Billing", "Login", "Other"]


def reply(body, index):
    number = int(re.search(r"Order (\d+)", body["messages"][-1]["content"])[1])
    dissent = number % 10 < 3 and index % 5 < 2
    return f"It is about an order.\nAnswer: {TEAMS[(number + dissent) % 3]}"


def run(command, should_kill):
    """Return a run's CPU seconds, its peak megabytes, and its report if it was not killed."""
    job = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    seconds = peak = 0
    with job, suppress(psutil.NoSuchProcess):
        while job.poll() is None:
            seconds, peak = sum(job.cpu_times()[:2]), max(peak, job.memory_info().rss)
            if should_kill():
                job.kill()
            time.sleep(0.02)
        return seconds, peak / 1e6, json.loads(job.stdout.read() or "null")


def measure(count):
    created, killed = threading.Event(), threading.Event()

    def hold_the_third(event, batch):
        if event == "create" and batch["id"] == "batch_2":
            created.set()
            killed.wait()

    server = BatchServer(reply, expire=0.05, fail=0.03, on=hold_the_third)
    with tempfile.TemporaryDirectory() as folder, server:
        table, output = Path(folder, "tickets.csv"), Path(folder, "out.csv")
        recording = output.with_suffix(".recording.jsonl")
        make_table(table, count)
        command = [sys.executable, "-m", "votive", "label", table, "-o", output, "--json"]
        flags = ["--text", "Subject", "--text", "Description", "--batch", "--price", "1,4"]
        flags += ["-m", "openai:m", "--base-url", server.url]
        flags += [word for team in TEAMS for word in ("--choice", team)]

        def half_recorded():
            begun = server.batches and server.batches[0]["polls"] > 1
            return begun and recording.read_bytes().count(b'"type": "samples"') > count / 2

        runs = [run(command + flags, half_recorded), run(command, created.is_set)]
        killed.set()
        runs.append(run(command, bool))
        with output.open(newline="") as file:
            labels = [row["label"] for row in csv.DictReader(file)]
        recorded = recording.read_bytes().count(b'"type": "samples"')
    assert [report is None for _, _, report in runs] == [True, True, False]
    billed, seconds = server.billed, sum(each[0] for each in runs)
    full_price = (billed.input_tokens + 4 * billed.output_tokens) / 1e6
    return (
        f"{count:,}",
        f"{sum(label == TEAMS[n % 3] for n, label in enumerate(labels)):,}",
        f"{billed.requests:,}",
        str(billed.requests - recorded),
        "; ".join(f"{batch['request_counts']['total']:,}" for batch in server.batches),
        f"{len(server.direct):,}",
        f"{runs[-1][2]['cost'] / full_price:.1%}",
        f"{seconds / count * 1000:.1f}",
        f"{max(each[1] for each in runs):.0f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000])
    headings = ["Rows", "Right labels", "Requests billed", "Billed twice", "Lines in each batch"]
    headings += ["Direct requests", "Share of full price", "CPU ms a row", "Peak MB"]
    print_table(headings, map(measure, parser.parse_args().rows))
