"""Try a decode step of fixed shape under torch.compile, beside the step that votive runs.

    python -m benchmarks.local_compile [--rows 3] [--repeats 5]

Both use the same packed weights, and decode the same tokens. The matmuls alone are timed too, as no
compiler can make a step faster than they are. An empty TORCHINDUCTOR_CACHE_DIR gives a cold start.
"""

import argparse
import statistics
import time

import torch
from torch.nn import functional

from benchmarks.local_workloads import SCENARIOS, TEXT_MODEL
from votive import HuggingFaceBackend
from votive.backends.huggingface.prompting import encode

STEPS = 128
LINEARS = []

# The compiler cannot trace a packed weight, so it sees each matmul as an operator with a number.
library = torch.library.Library("trial", "DEF")
library.define("linear(Tensor rows, int number) -> Tensor")
library.impl("linear", lambda rows, number: LINEARS[number].forward(rows), "CPU")
torch.library.register_fake(
    "trial::linear", lambda rows, number: rows.new_empty(len(rows), LINEARS[number].out_features)
)


class FixedStep:
    """A Llama step whose shapes never change: each row has a whole cache, and a mask."""

    def __init__(self, model, layout, rows, length):
        self.model, self.layout = model.model, layout
        for layer in self.model.layers:
            attention, mlp = layer.self_attn, layer.mlp
            LINEARS.extend((attention.joined, attention.o_proj, mlp.joined, mlp.down_proj))
        LINEARS.append(model.lm_head)
        shape = (rows, layout.heads, length, layout.width)
        self.caches = [(torch.zeros(shape), torch.zeros(shape)) for _ in self.model.layers]

    def start(self, prompt):
        for cache, stored in zip(self.caches, prompt.spans[0].segment.data, strict=True):
            for half, values in zip(cache, stored, strict=True):
                half[:, :, : values.shape[1]] = values

    def __call__(self, tokens, position):
        linear, layout, rows = torch.ops.trial.linear, self.layout, len(tokens)
        hidden = self.model.embed_tokens(tokens)
        angles = position * self.model.rotary_emb.inv_freq
        cos, sin = angles.cos().repeat(2), torch.cat((-angles.sin(), angles.sin()))
        seen = torch.arange(self.caches[0][0].shape[2])[None] <= position
        for at, (layer, (keys, values)) in enumerate(
            zip(self.model.layers, self.caches, strict=True)
        ):
            heads = linear(layer.input_layernorm(hidden), 4 * at).view(rows, -1, layout.width)
            query, key, value = heads.split((layout.query_heads, layout.heads, layout.heads), 1)
            query, key = (x * cos + x.roll(layout.width // 2, -1) * sin for x in (query, key))
            keys[:, :, position], values[:, :, position] = key[:, :, None], value[:, :, None]
            query = query.view(rows, layout.heads, -1, layout.width)
            attended = functional.scaled_dot_product_attention(query, keys, values, seen)
            hidden = hidden + linear(attended.reshape(rows, -1), 4 * at + 1)
            gate, up = linear(layer.post_attention_layernorm(hidden), 4 * at + 2).chunk(2, -1)
            hidden = hidden + linear(functional.silu(gate) * up, 4 * at + 3)
        return linear(self.model.norm(hidden), len(LINEARS) - 1)


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    backend = HuggingFaceBackend(TEXT_MODEL, device="cpu")
    runner = backend._load().runner
    prompt = runner.open(encode(backend._read(), SCENARIOS["short-3"].request(0)), STEPS)
    runner.batched.prefill([prompt])
    length = len(prompt.tokens)
    replies = torch.randint(100, 20_000, (STEPS, args.rows), generator=torch.manual_seed(0))
    fixed = FixedStep(runner.model, runner.batched.layout, args.rows, length + STEPS)
    fixed.start(prompt)
    step = torch.compile(fixed, fullgraph=True, dynamic=False)
    inputs = [torch.ones(args.rows, linear.in_features) for linear in LINEARS]

    def votive():
        rows = runner.rows(prompt, STEPS, args.rows)
        for at, tokens in enumerate(replies):
            logits = rows.step(range(args.rows) if at else [prompt] * args.rows, tokens)
        return logits

    def compiled():
        for at, tokens in enumerate(replies):
            logits = step(tokens, torch.tensor([length + at]))
        return logits

    def matmuls():
        for _ in replies:
            for linear, rows in zip(LINEARS, inputs, strict=True):
                linear.forward(rows)

    start_up = seconds(lambda: step(replies[0], torch.tensor([length])))
    print(f"largest difference in a logit: {(votive() - compiled()).abs().max():.1e}")
    methods = (votive, compiled, matmuls)
    turns = [[seconds(method) / STEPS for method in methods] for _ in range(args.repeats)]
    ours, theirs, floor = map(statistics.median, zip(*turns, strict=True))
    for method, taken in zip(methods, (ours, theirs, floor), strict=True):
        print(f"{method.__name__:10}{1000 * taken:6.2f} ms a step, speed {ours / taken:.2f}")
    repaid = f"after {start_up / (ours - theirs):,.0f} steps" if theirs < ours else "never"
    print(f"compiling this one shape took {start_up:.0f} s, which is repaid {repaid}")


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
