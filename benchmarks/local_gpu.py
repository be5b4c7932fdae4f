"""Check and time the GPU path on a Llama of a real shape with random weights. Needs no download.

    python -m benchmarks.local_gpu [--shape 1b|8b|tiny] [--device cuda]

It fails if the logits differ from an uncached pass, or if decoding makes the host wait for CUDA.
"""

import argparse
import copy
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
import transformers

from benchmarks.local_speed import generate_batch, measure, sampling
from tests.support import tiny_models as tiny
from tests.support.exactness import TOLERANCE, worst_error, worst_mixed_error
from votive import HuggingFaceBackend
from votive.backends.huggingface.checkpoint import default_dtype
from votive.backends.huggingface.prompting import encode
from votive.backends.huggingface.runner import Runner

# Those of Llama 3.2 1B and Llama 3.1 8B: width, inner width, layers, heads, key heads, vocabulary.
SHAPES = {
    "1b": (2048, 8192, 16, 32, 8, 128_256),
    "8b": (4096, 14_336, 32, 32, 8, 128_256),
    "tiny": (32, 64, 2, 4, 2, tiny.VOCABULARY),
}
# Two float32 copies of a whole model may not fit, and more layers would run no other code.
CHECKED_LAYERS = 2
SAMPLES = 4
TEMPERATURE = 0.7


def random_model(shape, device, dtype, most_layers=None):
    width, inner, layers, heads, key_heads, vocabulary = SHAPES[shape]
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=most_layers or layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        vocab_size=vocabulary,
        max_position_embeddings=8192,
        pad_token_id=tiny.PAD,
        eos_token_id=tiny.END,
    )
    torch.manual_seed(0)
    with device:
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def check_logits(shape, device):
    tokens = torch.randint(4, 250, (1, 300), generator=torch.Generator().manual_seed(0))
    prompts = [tokens[:, :200], torch.cat((tokens[:, :100], tokens[:, 250:]), 1), tokens[:, 290:]]
    questions = [{"input_ids": prompt} for prompt in prompts]
    reference = random_model(shape, device, torch.float32, CHECKED_LAYERS)
    for dtype in dict.fromkeys((torch.float32, default_dtype(device))):
        model, limit = copy.deepcopy(reference).to(dtype), TOLERANCE
        if dtype != torch.float32:
            with torch.inference_mode():
                exact, rounded = (m(prompts[0].to(device)).logits for m in (reference, model))
            limit = 2 * (exact - rounded).abs().max().item()  # twice transformers' own error
        runner = Runner(model, owned=True)
        errors = (
            worst_error(runner, reference, questions[2]),
            worst_mixed_error(runner, reference, questions),
        )
        print(f"{dtype}: logits differ by {errors[0]:.1e} alone, {errors[1]:.1e} in a mixed batch")
        if not all(error < limit for error in errors):
            sys.exit(f"FAILED: the limit is {limit:.1e}.")


def check_waits(backend):
    def waits(steps):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                tiny.draw(backend, SAMPLES, text=f"{steps} steps", max_tokens=steps)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchroniz" in str(warning.message) for warning in caught)

    short, long = waits(4), waits(64)
    print(f"The host waited for CUDA {short} times in 4 steps, and {long} times in 64.")
    if long > short:
        sys.exit("FAILED: decoding synchronises with the device.")


def by_votive(backend, texts, limit, seed):
    def ask(text):
        batch = tiny.draw(backend, SAMPLES, TEMPERATURE, seed, text=text, max_tokens=limit)
        return batch.usage.output_tokens

    with ThreadPoolExecutor(len(texts)) as pool:
        return sum(pool.map(ask, texts))


def by_generate(model, prompts, limit, seed):
    torch.manual_seed(seed)
    tokens = torch.tensor(prompts, device=model.device)
    settings = sampling(limit, TEMPERATURE)
    rows = model.generate(
        tokens, attention_mask=torch.ones_like(tokens), num_return_sequences=SAMPLES, **settings
    )
    return int((rows[:, tokens.shape[1] :] != tiny.PAD).sum())


def compare(backend, model, count, length, limit):
    print(f"\nquestions: {count}, with {SAMPLES} samples of {limit} tokens each")
    speeds = {}
    # The first turn warms up. Each prompt begins differently, so no prefix is shared.
    for turn in range(2):
        texts = [f"{turn}{i:03} ".ljust(length, "x") for i in range(count)]
        encoded = (encode(backend._read(), tiny.request(text)) for text in texts)
        prompts = [inputs["input_ids"][0].tolist() for inputs in encoded]
        steps = limit if turn else 2
        methods = {
            "votive": partial(by_votive, backend, texts, steps),
            "generate": partial(by_generate, model, prompts, steps),
            "generate_batch": partial(generate_batch, model, prompts * SAMPLES, steps, TEMPERATURE),
        }
        for method, work in methods.items():
            seconds, tokens, memory = measure(work, turn, str(model.device))
            speeds[method] = tokens / seconds, memory
    for method, (speed, memory) in speeds.items():
        ratio = speeds["votive"][0] / speed
        print(f"  {method:15}{speed:9.0f} tokens/s{memory:8.0f} extra MB   votive: {ratio:.2f}x")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", choices=SHAPES, default="1b")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--questions", type=int, default=64)
    parser.add_argument("--prompt-tokens", type=int, default=256)
    parser.add_argument("--new-tokens", type=int, default=128)
    args = parser.parse_args(arguments)
    device = args.device
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA GPU. Try --device mps, or --device cpu --shape tiny.")
    check_logits(args.shape, device)
    model = random_model(args.shape, device, default_dtype(device))
    with tempfile.TemporaryDirectory() as folder:
        backend = HuggingFaceBackend(tiny.saved(folder, model), device=device)
        backend.load()
        for count in (1, args.questions):
            compare(backend, model, count, args.prompt_tokens, args.new_tokens)
        if device.type == "cuda":
            check_waits(backend)


if __name__ == "__main__":
    main()
