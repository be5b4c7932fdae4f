"""HuggingFaceBackend against llama.cpp, against an earlier release, and against itself in 8 bits.

    python -m benchmarks.local_compare [WORKLOAD ...] [--llama-cpp BUILD] [--release CHECKOUT]

The methods take turns. Each votive has its own process, which stays loaded between its turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path

import psutil

from benchmarks.local_workloads import QUESTIONS, SCENARIOS, TEXT_MODEL

NAMES = (*SCENARIOS, "many", "labels")
IN_LLAMA_CPP = ("long", "long-5", "short", "short-3", "many")
# No two turns may have the same prompt, which votive would still hold.
_NUMBERS = count(1)
THREADS = os.environ.get("OMP_NUM_THREADS") or str(psutil.cpu_count(logical=False))


def votive(stack, dtype="float32", checkout=None):
    """Start a process, and return a function that times a workload in it."""
    environment = {**os.environ, "OMP_NUM_THREADS": THREADS}
    if checkout:
        environment["PYTHONPATH"] = str(checkout / "core")
    command = [sys.executable, "-m", "benchmarks.local_workloads", dtype]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))

    def run(name, number):
        print(name, number, file=process.stdin, flush=True)
        return json.loads(process.stdout.readline() or sys.exit(f"The workload {name} failed."))

    return run


class LlamaCpp:
    """Times llama-batched-bench, which feeds random tokens and does not sample."""

    def __init__(self, build, folder, kind):
        from tests.support.smollm_to_gguf import convert

        self._program = build / "bin" / "llama-batched-bench"
        self._model = str(Path(folder) / f"{kind}.gguf")
        convert(TEXT_MODEL, self._model, kind)
        self._settings = {}

    def same_work(self, name, ours):
        """Time the prompt tokens and the reply tokens that votive has just counted."""
        steps = round(ours["tokens"] / ours["samples"]) - 1  # the prompt gives the first token
        if name in SCENARIOS:
            shared = self._best(name, ours["prompt"], steps, ours["samples"], "-pps", "-kvu")
            return {"tokens": (steps + 1) * ours["samples"], "seconds": shared["t"]}
        # It has no rounds, so its batch is always as large as votive's ever is.
        length, rows = round(ours["prompt"] / QUESTIONS), min(128, ours["samples"])
        prompts = self._best("prompts", length, 1, QUESTIONS)
        replies = self._best(name, length, steps, rows, "-pps", "-kvu")
        seconds = prompts["t_pp"] + (ours["tokens"] - ours["samples"]) / replies["speed_tg"]
        return {"tokens": ours["tokens"], "seconds": seconds}

    def _best(self, name, *arguments):
        """Run with and without flash attention the first time, and then with the faster."""
        choices = self._settings.get(name, ("on", "off"))
        runs = {flash: self._bench(flash, *arguments) for flash in choices}
        best = min(runs, key=lambda flash: runs[flash]["t"])
        self._settings[name] = (best,)
        return runs[best]

    def _bench(self, flash, prompt, steps, rows, *flags):
        context = (1 if flags else rows) * prompt + rows * steps + 256
        sizes = {"-npp": prompt, "-ntg": steps, "-npl": rows, "-c": context, "-t": THREADS}
        command = [self._program, "-m", self._model, "-fa", flash, "--output-format", "jsonl"]
        command += [*flags, *(str(word) for pair in sizes.items() for word in pair)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return json.loads(next(line for line in output.splitlines() if line.startswith("{")))


def compare(name, repeats, processes, llama_cpp):
    runs = {}
    for number in islice(_NUMBERS, repeats):
        turn = {method: run(name, number) for method, run in processes.items()}
        if name == "many":
            turn["loop"] = processes["votive"]("loop", number)
        for kind, program in llama_cpp.items() if name in IN_LLAMA_CPP else ():
            turn[f"llama.cpp {kind}"] = program.same_work(name, turn["votive"])
        for method, run in turn.items():
            done = QUESTIONS if name == "labels" else run["tokens"]
            runs.setdefault(method, []).append(done / run["seconds"])
    unit = "questions" if name == "labels" else "tokens"
    counts = ", ".join(
        f"{k} {turn['votive'][k]}" for k in ("prompt", "tokens", "samples", "rounds")
    )
    print(f"\n{name}: {counts}\n{'':16}{unit + '/s':>12}  votive against it  each run")
    ours = statistics.median(runs["votive"])
    for method, speeds in runs.items():
        speed, each = statistics.median(speeds), " ".join(f"{s:.1f}" for s in speeds)
        print(f"{method:16}{speed:12.2f}{ours / speed:19.2f}  {each}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(NAMES)}; by default all")
    parser.add_argument("--llama-cpp", type=Path, help="a build with bin/llama-batched-bench")
    parser.add_argument("--gguf", nargs="+", choices=["Q8_0", "F16"], default=["Q8_0"])
    parser.add_argument("--release", type=Path, help="a checkout of an earlier votive")
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(NAMES):
        parser.error(f"no such workload: {', '.join(unknown)}")
    for given, part in ((args.llama_cpp, "bin/llama-batched-bench"), (args.release, "core/votive")):
        if given and not (given / part).exists():
            parser.error(f"{given} holds no {part}")
    with ExitStack() as stack:
        processes = {"votive": votive(stack), "votive int8": votive(stack, "int8")}
        if args.release:
            processes["release"] = votive(stack, checkout=args.release)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        kinds = args.gguf if args.llama_cpp else ()
        llama_cpp = {kind: LlamaCpp(args.llama_cpp, folder, kind) for kind in kinds}
        for name in args.workloads or NAMES:
            compare(name, args.repeats, processes, llama_cpp)


if __name__ == "__main__":
    main()
