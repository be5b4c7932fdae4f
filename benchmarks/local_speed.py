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
from dataclasses import dataclass
from functools import cached_property

import PIL.Image
import PIL.ImageDraw
import psutil
import torch
import transformers

from votive import Draw, HuggingFaceBackend, Message, Request
from votive.backends.huggingface.prompting import encode

SAMPLES = 16
TEMPERATURE = 0.7
TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@dataclass(frozen=True)
class Scenario:
    model: str
    message: Message
    max_tokens: int
    rounds: tuple = ((SAMPLES, TEMPERATURE),)
    extras: tuple = ()
    """Methods that are run once, beside the two that are repeated."""


def mill_report():
    goods = ["rye", "oats", "barley", "wheat", "spelt"]
    troubles = ["a spring flood", "a cracked millstone", "a long frost", "a fire in the loft"]
    years = [
        f"In {1841 + i} the mill ground {310 + 17 * i} sacks of {goods[i % 5]}, and stood idle "
        f"for {3 + i % 9} days after {troubles[i % 4]}."
        for i in range(22)
    ]
    return " ".join(years) + "\n\nDescribe in detail how the mill fared over these years."


def shapes():
    picture = PIL.Image.new("RGB", (512, 512), "white")
    pen = PIL.ImageDraw.Draw(picture)
    pen.ellipse((40, 150, 240, 350), fill="red")
    pen.rectangle((290, 160, 470, 340), fill="blue")
    return picture


def scenarios():
    report = Message("user", mill_report())
    problem = Message(
        "user",
        "A baker fills 7 trays with 12 rolls each. She sells 31 rolls in the morning and 24 in the "
        "afternoon. How many rolls are left? Think step by step.",
    )
    picture = Message("user", "Describe this image in detail.", (shapes(),))
    return {
        "long": Scenario(TEXT_MODEL, report, 32, extras=("floor", "generate_batch")),
        "short": Scenario(TEXT_MODEL, problem, 128, extras=("floor", "generate_batch")),
        "image": Scenario(VISION_MODEL, picture, 32, extras=("floor",)),
        "phases": Scenario(TEXT_MODEL, report, 32, rounds=((6, 0.7), (5, 0.8), (5, 0.9))),
    }


class Contest:
    """Each method gives the number of tokens that it wrote."""

    def __init__(self, scenario, device):
        self.scenario = scenario
        self.backend = HuggingFaceBackend(scenario.model, device=device)
        self.request = Request((scenario.message,), max_tokens=scenario.max_tokens)
        ours = self.backend._load().runner.model
        auto = "AutoModelForImageTextToText" if scenario.message.images else "AutoModelForCausalLM"
        self.model = getattr(transformers, auto).from_pretrained(scenario.model, dtype=ours.dtype)
        self.model.to(device)
        inputs = encode(self.backend._read(), self.request)
        self.inputs = {name: value.to(device) for name, value in inputs.items()}
        self.end = self.model.generation_config.eos_token_id
        self.lengths = []

    def warm_up(self):
        hello = Request((Message("user", "Tell me a story."),), max_tokens=3)
        self.backend.draw(self.backend.open(hello), Draw(4, 1.0))
        self.model.generate(self.inputs["input_ids"][:, :3], max_new_tokens=3)

    def votive(self, seed):
        opened, self.lengths = self.backend.open(self.request), []
        for number, (n, temperature) in enumerate(self.scenario.rounds):
            batch = self.backend.draw(opened, Draw(n, temperature, seed * 10 + number))
            self.lengths += [sample.output_tokens for sample in batch.samples]
        self.backend.close(opened)
        return sum(self.lengths)

    def generate(self, seed):
        torch.manual_seed(seed)
        replies = []
        for n, temperature in self.scenario.rounds:
            settings = self._sampling(temperature)
            rows = self.model.generate(**self.inputs, num_return_sequences=n, **settings)
            replies += rows[:, len(self.prompt) :].tolist()
        return sum(row.index(self.end) + 1 if self.end in row else len(row) for row in replies)

    def generate_batch(self, seed):
        torch.manual_seed(seed)
        settings = transformers.GenerationConfig(
            **self._sampling(TEMPERATURE), eos_token_id=self.end, pad_token_id=self.end
        )
        pages = SAMPLES * ((len(self.prompt) + self.scenario.max_tokens) // 256 + 2)
        results = self.model.generate_batch(
            [self.prompt] * SAMPLES,
            generation_config=settings,
            continuous_batching_config=transformers.ContinuousBatchingConfig(
                num_blocks=pages, max_batch_tokens=1024
            ),
            progress_bar=False,
        )
        if len(results) < SAMPLES or any(result.error for result in results.values()):
            raise RuntimeError(f"generate_batch failed: {[r.error for r in results.values()]}")
        return sum(len(result.generated_tokens) for result in results.values())

    @torch.inference_mode()
    def floor(self, seed):
        """One stock prefill, and only the stock matrix products for votive's latest replies."""
        self.model(**self.inputs, logits_to_keep=1)
        decoding = [*self.model.get_decoder().modules(), self.model.get_output_embeddings()]
        layers = [layer for layer in decoding if isinstance(layer, torch.nn.Linear)]
        for step in range(1, max(self.lengths)):
            rows = sum(length > step for length in self.lengths)
            for layer in layers:
                layer(layer.weight.new_ones(rows, layer.in_features))
        return sum(self.lengths)

    @cached_property
    def prompt(self):
        return self.inputs["input_ids"][0].tolist()

    def _sampling(self, temperature):
        limit = self.scenario.max_tokens
        return {"do_sample": True, "temperature": temperature, "top_k": 0, "max_new_tokens": limit}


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
    print(f"\n{name}: {len(contest.prompt)} prompt tokens, up to {scenario.max_tokens} new")
    turns = [(method, seed) for seed in range(repeats) for method in ("generate", "votive")]
    runs = {}
    for method, seed in [*turns, *((method, 0) for method in scenario.extras)]:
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
    known = scenarios()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if unknown := set(args.scenarios) - set(known):
        parser.error(f"no such scenario: {', '.join(unknown)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in args.scenarios or known:
        run(name, known[name], args.repeats, args.device)


if __name__ == "__main__":
    main()
