import json
import logging
from collections import Counter

import PIL.Image
import PIL.ImageDraw
import pytest
import torch
import transformers
from scipy.stats import chisquare

from tests.support import models
from tests.support.command import run_votive
from tests.support.exactness import TOLERANCE, worst_error
from tests.support.tiny_models import draw, request
from votive import Choice, Draw, EntropySelection, MajorityVote, Message, Request, ToolCall, Voter
from votive.backends.huggingface.fast import matmul
from votive.backends.huggingface.prompting import encode

pytestmark = pytest.mark.model


def red_disc():
    picture = PIL.Image.new("RGB", (256, 256), "white")
    PIL.ImageDraw.Draw(picture).ellipse((40, 40, 216, 216), fill="red")
    return picture


@pytest.fixture(scope="module")
def stock_smollm():
    return transformers.AutoModelForCausalLM.from_pretrained(models.SMOLLM, dtype=torch.float32)


def error_of(backend, reference, images=()):
    inputs = encode(backend._read(), Request((Message("user", "Name a colour.", images),)))
    error = worst_error(
        backend._load().runner, reference, inputs, steps=4, rounds=1, every_step=False
    )
    print(f"The largest error is {error:.1e}.")
    return error


def test_smollm_gives_the_logits_of_an_uncached_pass(stock_smollm):
    assert error_of(models.smollm(), stock_smollm) < TOLERANCE


def test_flan_t5_gives_the_logits_of_an_uncached_pass():
    stock = transformers.AutoModelForSeq2SeqLM.from_pretrained(models.FLAN_T5, dtype=torch.float32)
    assert error_of(models.flan_t5(), stock) < TOLERANCE


def test_smolvlm_gives_the_logits_of_an_uncached_pass_with_an_image():
    auto = transformers.AutoModelForImageTextToText
    stock = auto.from_pretrained(models.SMOLVLM, dtype=torch.float32)
    # Only the language model is under test for each row, so the reference may see the image once.
    eyes, seen = stock.model.get_image_features, []

    def look_once(*args, **kwargs):
        if not seen:
            seen.append(eyes(*args, **kwargs))
        return seen[0]

    stock.model.get_image_features = look_once
    assert error_of(models.smolvlm(), stock, (red_disc(),)) < TOLERANCE


@pytest.mark.parametrize("temperature", [0.7, 1.5])
def test_first_tokens_follow_the_softmax(stock_smollm, temperature):
    backend, text, n = models.smollm(), "Write one random word.", 2000
    checkpoint = backend._read()
    with torch.inference_mode():
        logits = stock_smollm(**encode(checkpoint, request(text))).logits[0, -1].double()
    shares, tokens = (logits / temperature).softmax(-1).sort(descending=True)
    expected = Counter()
    spelled = checkpoint.tokenizer.backend_tokenizer.decode_batch(tokens[:, None].tolist())
    for word, share in zip(spelled, shares.tolist(), strict=True):
        expected[word.strip()] += n * share
    # The rare words are one class, which a hidden top-k would leave nearly empty.
    common = [word for word, count in expected.items() if count >= 5]

    seen = Counter(s.text for s in draw(backend, n, temperature, text=text, max_tokens=1).samples)

    observed, wanted = ([counts[word] for word in common] for counts in (seen, expected))
    assert len(common) >= 8
    assert chisquare([*observed, n - sum(observed)], [*wanted, n - sum(wanted)]).pvalue > 0.01


@pytest.mark.parametrize("backend", [models.smollm, models.flan_t5])
def test_entropy_selection_takes_probabilities_in_place_of_samples(backend):
    voter = Voter(backend(), strategy=EntropySelection(probabilities=True))
    result = voter.ask("What colour is grass?", answer=Choice(["green", "red", "blue"]))
    [sample] = result.samples
    assert (result.usage.requests, result.usage.output_tokens) == (1, 0)
    assert 0.6 < sum(sample.probabilities.values()) <= 1
    assert sample.text == max("ABC", key=sample.probabilities.get)
    assert result.answer == ["green", "red", "blue"]["ABC".index(sample.text)]


def test_a_label_counts_with_and_without_a_space(stock_smollm):
    backend, asked = models.smollm(), request("Say A or B.", options=("A", "B"))
    checkpoint = backend._read()
    with torch.inference_mode():
        shares = stock_smollm(**encode(checkpoint, asked)).logits[0, -1].softmax(-1)
    bare, spaced = shares[checkpoint.tokenizer.convert_tokens_to_ids(["A", "ĠA"])].tolist()
    [sample] = backend.draw(backend.open(asked), Draw(1, 1.0)).samples
    assert sample.probabilities["A"] == pytest.approx(bare + spaced, rel=1e-3)


def test_flan_t5_answers_and_a_users_end_token_does_not_end_its_prompt():
    backend = models.flan_t5()
    [sample] = draw(backend, 1, 0, text="Tom has a red car. What colour is the car?").samples
    assert "red" in sample.text.lower()
    ids = encode(backend._read(), request("a </s> b <extra_id_0>"))["input_ids"][0].tolist()
    assert ids.count(1) == 1
    assert max(ids) < 32000


def image_tokens(backend, text, *pictures):
    checkpoint = backend._read()
    ids = encode(checkpoint, Request((Message("user", text, pictures),)))["input_ids"]
    return (ids == checkpoint.config.image_token_id).sum().item()


def test_an_image_takes_only_the_tiles_that_it_fills():
    backend = models.smolvlm()
    assert image_tokens(backend, "<image> and <image>") == 0
    assert image_tokens(backend, "<image><end_of_utterance>", red_disc(), red_disc()) == 2 * 64
    # Two tiles, and an overview.
    assert image_tokens(backend, "Hi", red_disc().resize((1000, 400))) == 3 * 64
    whole = models.HuggingFaceBackend(
        models.SMOLVLM, processor_kwargs={"do_image_splitting": False}
    )
    assert image_tokens(whole, "Hi", red_disc().resize((1000, 400))) == 64


def test_the_command_line_answers_about_a_drawn_image_and_encodes_it_once(tmp_path):
    red_disc().save(tmp_path / "disc.png")
    encoded = []

    def count(module, args, output):
        if type(module).__name__ == "Idefics3VisionTransformer":
            encoded.append(1)

    with torch.nn.modules.module.register_module_forward_hook(count):
        run = run_votive(
            *("ask", "What colour is the circle?", "--image", tmp_path / "disc.png", "--json"),
            *("--model", f"hf:{models.SMOLVLM}", "--samples", 8, "--seed", 0, "--max-tokens", 16),
        )
    assert run.code == 0, run.err
    result = json.loads(run.out)
    assert "red" in result["answer"].lower()
    assert len(result["samples"]) > 1
    assert encoded == [1]


@pytest.mark.parametrize("backend", [models.smollm, models.flan_t5])
def test_a_real_model_gives_only_options(backend):
    voter = Voter(backend(), strategy=MajorityVote(8, temperature=1.5), reasoning=False, seed=0)
    result = voter.ask("What colour is grass?", answer=Choice(["green", "red"], letters=False))
    assert {sample.answer for sample in result.samples} <= {"green", "red"}
    assert not result.warnings


def test_smollm_calls_a_required_tool():
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tool = {"type": "function", "function": {"name": "weather", "parameters": schema}}
    fields = {"tools": (tool,), "tool_choice": "required", "max_tokens": 30}
    [sample] = draw(models.smollm(), 1, 0, text="What is the weather in Oslo?", **fields).samples
    assert sample.tool_calls == (ToolCall(name="weather", arguments={"city": "Oslo"}),)


@pytest.mark.skipif(not matmul.can_pack(), reason="needs an x86 CPU")
def test_smollm_in_8_bits_stays_close_to_its_exact_distribution():
    backend = models.HuggingFaceBackend(models.SMOLLM, dtype="int8", device="cpu")
    asked = request("Is grass green (A) or red (B)?", options=("A", "B"))
    [short], [exact] = (
        b.draw(b.open(asked), Draw(1, 1.0)).samples for b in (backend, models.smollm())
    )
    assert short.probabilities == pytest.approx(exact.probabilities, abs=0.05)
    [sample] = draw(backend, 1, 0, text="What is the capital of France?", max_tokens=10).samples
    assert "Paris" in sample.text


def test_flan_t5_loads_without_a_warning(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    models.HuggingFaceBackend(models.FLAN_T5).load()
    assert not caplog.records
