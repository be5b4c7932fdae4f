"""Time and memory of 16 local samples: HuggingFaceBackend against transformers' own generation.

    python -m benchmarks.local_speed [long|short|image|phases ...] [--repeats N] [--device cuda]

The methods of a scenario take turns in one process, on the same prompt tokens, in the same dtype,
sampling from the whole distribution. Tokens are counted up to each reply's end.
"""

import argparse
import ctypes
import gc
import statistics
import sys
import threading
import time

import psutil
import torch
import transformers

from benchmarks.local_workloads import SCENARIOS, TEXT_MODEL, Scenario
from votive import HuggingFaceBackend
from votive.backends.huggingface.prompting import encode

NAMES = ("long", "short", "image", "phases")


class Contest:
    """Each method gives the number of tokens that it wrote."""

    def __init__(self, scenario, device):
        self.scenario, self.device = scenario, device
        self.backend = HuggingFaceBackend(scenario.model, device=device)
        dtype = self.backend._load().runner.model.dtype
        auto = (
            "AutoModelForCausalLM"
            if scenario.model == TEXT_MODEL
            else "AutoModelForImageTextToText"
        )
        self.model = getattr(transformers, auto).from_pretrained(scenario.model, dtype=dtype)
        self.model.to(device)

    def inputs(self, seed):
        inputs = encode(self.backend._read(), self.scenario.request(seed))
        return {name: value.to(self.device) for name, value in inputs.items()}

    def warm_up(self):
        Scenario("Tell me a story.", 3).run(self.backend, 0)
        self.model.generate(self.inputs(0)["input_ids"][:, :3], max_new_tokens=3)

    def votive(self, seed):
        return self.scenario.run(self.backend, seed)["tokens"]

    def generate(self, seed):
        torch.manual_seed(seed)
        inputs, end, replies = self.inputs(seed), self.model.generation_config.eos_token_id, []
        for n, temperature in self.scenario.rounds:
            settings = sampling(self.scenario.max_tokens, temperature)
            rows = self.model.generate(**inputs, num_return_sequences=n, **settings)
            replies += rows[:, inputs["input_ids"].shape[1] :].tolist()
        return sum(row.index(end) + 1 if end in row else len(row) for row in replies)

    def generate_batch(self, seed):
        [(n, temperature)] = self.scenario.rounds
        prompts = self.inputs(seed)["input_ids"].tolist() * n
        return generate_batch(self.model, prompts, self.scenario.max_tokens, temperature, seed)


def sampling(limit, temperature):
    return {"do_sample": True, "temperature": temperature, "top_k": 0, "max_new_tokens": limit}


def generate_batch(model, prompts, limit, temperature, seed):
    """Run transformers' continuous batching, and return the number of tokens that it wrote."""
    torch.manual_seed(seed)
    end = model.generation_config.eos_token_id
    settings = sampling(limit, temperature)
    results = model.generate_batch(
        prompts,
        generation_config=transformers.GenerationConfig(
            **settings, eos_token_id=end, pad_token_id=end
        ),
        continuous_batching_config=transformers.ContinuousBatchingConfig(
            num_blocks=sum((len(prompt) + limit) // 256 + 2 for prompt in prompts),
            max_batch_tokens=1024,
        ),
        progress_bar=False,
    )
    if len(results) < len(prompts) or any(result.error for result in results.values()):
        raise RuntimeError(f"generate_batch failed: {[r.error for r in results.values()]}")
    return sum(len(result.generated_tokens) for result in results.values())


def measure(work, seed, device):
    """Seconds, tokens, and the peak of memory above what was held at the start, in MB."""
    gc.collect()
    if device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats(device)
        held, start = torch.cuda.memory_allocated(device), time.perf_counter()
        tokens = work(seed)
        torch.cuda.synchronize(device)
        seconds = time.perf_counter() - start
        return seconds, tokens, (torch.cuda.max_memory_allocated(device) - held) / 1e6
    if sys.platform == "linux":
        # Otherwise a method would reuse the memory that the one before it freed.
        ctypes.CDLL(None).malloc_trim(0)
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.05):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        start = time.perf_counter()
        tokens = work(seed)
        return time.perf_counter() - start, tokens, (max(sizes) - sizes[0]) / 1e6
    finally:
        done.set()
        watcher.join()


def run(name, scenario, repeats, device):
    contest = Contest(scenario, device)
    contest.warm_up()
    length = contest.inputs(0)["input_ids"].shape[1]
    print(f"\n{name}: {length} prompt tokens, up to {scenario.max_tokens} new")
    turns = [(method, seed) for seed in range(repeats) for method in ("generate", "votive")]
    runs = {}
    for method, seed in turns + [("generate_batch", 0)] * (name in ("long", "short")):
        seconds, tokens, memory = measure(getattr(contest, method), seed, device)
        runs.setdefault(method, []).append((seconds, tokens, memory))
        print(f"  {method:15}{seconds:7.2f} s{tokens:6} tokens{memory:7.0f} MB", flush=True)
    means = {m: [*map(statistics.mean, zip(*rows, strict=True))] for m, rows in runs.items()}
    their_seconds, their_tokens, their_memory = means["generate"]
    print("method          seconds  tokens/s  extra MB | against generate: speed  tokens/s  memory")
    for method, (seconds, tokens, memory) in means.items():
        print(
            f"{method:15}{seconds:8.1f}{tokens / seconds:10.1f}{memory:10.0f} |"
            f"{their_seconds / seconds:23.2f}x"
            f"{tokens / seconds / (their_tokens / their_seconds):9.2f}x"
            f"{memory / max(their_memory, 1):8.2f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(NAMES)}; by default all")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if unknown := set(args.scenarios) - set(NAMES):
        parser.error(f"no such scenario: {', '.join(unknown)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in args.scenarios or NAMES:
        run(name, SCENARIOS[name], args.repeats, args.device)


if __name__ == "__main__":
    main()
