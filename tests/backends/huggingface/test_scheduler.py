"""Questions share a batch, and each gets what it would have got alone."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import tiny_models as tiny
from votive import BackendError, Draw, HuggingFaceBackend, MajorityVote, Voter
from votive.backends.huggingface import batch, devices
from votive.engine.bulk import checked_concurrency

INSTRUCTION = "Sort the message into one of the many categories that are described here. "
# No other prompt of these tests holds this character.
BAD = tiny.tokenizer().encode("~")[0]


@pytest.fixture(params=[False, True], ids=["as on a CPU", "as on a GPU"], autouse=True)
def runs_ahead(request, monkeypatch):
    monkeypatch.setattr(batch, "runs_ahead", lambda device: request.param)


def watched(model=None, **settings):
    """A backend, and the shape of each pass of its model."""
    model, shapes = model or tiny.causal(), []
    model.register_forward_pre_hook(
        lambda _, args, kwargs: shapes.append(tuple(kwargs["input_ids"].shape)), with_kwargs=True
    )
    return tiny.backend(model, **settings), shapes


def together(backend, *questions):
    """Draw for all questions at once. Each is the arguments of `tiny.draw`; errors are returned."""
    scheduler = backend._load()
    step = scheduler._step

    def wait_for_all(leader):
        limit = time.monotonic() + 30
        while len(scheduler._jobs) < len(questions) and time.monotonic() < limit:
            time.sleep(0.001)
        del scheduler._step
        step(leader)

    scheduler._step = wait_for_all
    with ThreadPoolExecutor(len(questions)) as pool:
        futures = []
        for question in questions:
            futures.append(pool.submit(tiny.draw, backend, **question))
            while "_step" in vars(scheduler) and len(scheduler._jobs) < len(futures):
                if futures[-1].done():
                    break
                time.sleep(0.001)
    return [future.exception() or future.result() for future in futures]


def questions(count=3, prefix=""):
    return [
        {"text": f"{prefix}{i} is it" + "?" * i, "seed": i, "n": 2 + i, "max_tokens": 6 + 2 * i}
        for i in range(count)
    ]


def as_alone(asked, batches, model=None):
    alone = [tiny.draw(tiny.backend(model), **question) for question in asked]
    assert [(tiny.texts(b), b.usage) for b in batches] == [(tiny.texts(b), b.usage) for b in alone]
    for mixed, own in zip(batches, alone, strict=True):
        assert [s.logprob for s in mixed.samples] == pytest.approx(
            [s.logprob for s in own.samples], abs=1e-4
        )


def test_questions_of_any_length_and_temperature_are_decoded_together():
    asked = [q | {"temperature": t} for q, t in zip(questions(), (1.5, 0, 1), strict=True)]
    backend, shapes = watched()
    as_alone(asked, together(backend, *asked))
    assert len(shapes) == 10, "one pass for the prompts, and nine for the longest reply"


def test_draws_with_the_same_prompt_keep_their_own_temperatures():
    asked = [{"temperature": 0, "n": 1}, {"temperature": 0.5, "n": 20}, {"temperature": 0, "n": 1}]
    as_alone(asked, together(tiny.backend(), *asked))


def test_a_question_joins_as_soon_as_there_is_room():
    backend, shapes = watched(batch_size=4)
    asked = questions(4)
    as_alone(asked, together(backend, *asked))
    assert max(rows for rows, _ in shapes) == 4


def prompt_tokens_computed(shapes):
    return sum(length for _, length in shapes if length > 1)


def test_a_common_prefix_is_computed_once():
    backend, shapes = watched()
    asked = questions(prefix=INSTRUCTION)
    batches = together(backend, *asked)
    as_alone(asked, batches)
    common = len("<user\n" + INSTRUCTION)
    assert prompt_tokens_computed(shapes) == sum(b.usage.input_tokens for b in batches) - 2 * common


def test_a_prefix_outlives_its_question_only_on_a_model_that_votive_loaded(tmp_path):
    for model, kept in ((tiny.saved(tmp_path), True), (tiny.causal(), False)):
        backend, shapes = HuggingFaceBackend(model, tokenizer=tiny.tokenizer()), []
        backend._load().runner.batched.decoder.register_forward_hook(
            lambda _, args, kwargs, out, shapes=shapes: shapes.append(kwargs["input_ids"].shape),
            with_kwargs=True,
        )
        asked = questions(prefix=INSTRUCTION)
        batches = [tiny.draw(backend, **question) for question in asked]
        as_alone(asked, batches)
        saved = sum(b.usage.input_tokens for b in batches) - prompt_tokens_computed(shapes)
        assert saved == (2 * len("<user\n" + INSTRUCTION) if kept else 0)


def test_only_a_few_finished_prompts_are_kept(tmp_path):
    backend = HuggingFaceBackend(tiny.saved(tmp_path))
    held = []
    for letter in "abcdefghijkl":
        tiny.draw(backend, text=letter * 100, max_tokens=2)
        held.append(backend._load().runner.batched.prompts.nbytes)
    assert held[3] == held[-1] <= 4 * 128 * 256


@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize("fault", ["prefill", "overflow", "memory"])
def test_a_prompt_that_fails_leaves_the_others_alone(fault, place):
    model = tiny.causal()

    def fail(module, args, output):
        if args[0].shape[1] == 1 or BAD not in args[0]:
            return
        if fault == "overflow":
            output[args[0] == BAD] = math.nan
        else:
            raise IndexError("no such token") if fault == "prefill" else MemoryError()

    model.get_input_embeddings().register_forward_hook(fail)
    good = questions(prefix=INSTRUCTION)
    asked = [*good[:place], {"text": INSTRUCTION + "~"}, *good[place:]]
    batches = together(tiny.backend(model), *asked)
    said = {"prefill": "no such token", "overflow": "not numbers", "memory": "out of memory"}
    assert said[fault] in str(batches.pop(place))
    assert [tiny.texts(b) for b in batches] == [
        tiny.texts(tiny.draw(tiny.backend(), **question)) for question in good
    ]


def test_a_reply_that_fails_leaves_the_others_alone():
    model = tiny.causal()

    def fail(module, args, kwargs):
        if kwargs["input_ids"].shape[1] == 1 and kwargs["position_ids"].max() > 100:
            raise IndexError("no such position")

    model.register_forward_pre_hook(fail, with_kwargs=True)
    failed, *batches = together(tiny.backend(model), {"text": "x" * 80}, *questions())
    assert isinstance(failed, IndexError)
    assert [tiny.texts(b) for b in batches] == [
        tiny.texts(tiny.draw(tiny.backend(), **question)) for question in questions()
    ]


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("passes", [1, 3])
def test_a_cancelled_question_leaves_the_others_alone(place, passes):
    backend, shapes = watched()
    good = questions(prefix=INSTRUCTION)
    doomed = {"text": INSTRUCTION * 2, "max_tokens": 50, "cancelled": lambda: len(shapes) >= passes}
    batches = together(backend, *good[:place], doomed, *good[place:])
    assert not batches.pop(place).samples
    as_alone(good, batches)
    assert len(shapes) < 15


def test_ctrl_c_in_one_thread_leaves_the_others_alone():
    model, passes = tiny.causal(), []

    def interrupt(*_):
        passes.append(1)
        if len(passes) == 3:
            raise KeyboardInterrupt

    model.model.layers[1].register_forward_hook(interrupt)
    interrupted, *batches = together(tiny.backend(model), {}, *questions())
    assert isinstance(interrupted, KeyboardInterrupt)
    assert [tiny.texts(b) for b in batches] == [
        tiny.texts(tiny.draw(tiny.backend(), **question)) for question in questions()
    ]


def test_the_keys_and_values_stay_within_the_free_memory(monkeypatch):
    free = 400_000  # a token takes 256 bytes, so these questions would need over 800,000 at once
    backend, sizes = tiny.backend(), []
    scheduler = backend._load()
    prompts = scheduler.runner.batched.prompts
    monkeypatch.setattr(devices, "free_bytes", lambda device: free - prompts.nbytes)

    def measure(*_):
        rows = scheduler._batch._rows._rows if scheduler._batch else []
        slabs = {segment.slab for segment in [*prompts._segments, *rows]}
        sizes.append((sum(slab.data.nbytes for slab in slabs), len(rows)))

    scheduler.runner.batched.decoder.register_forward_hook(measure)
    asked = [{"text": c * 100, "n": 5, "max_tokens": 34} for c in "abcdefgh"]
    batches = together(backend, *asked)
    assert [len(b.samples) for b in batches] == [5] * 8
    assert max(size for size, _ in sizes) < free
    assert max(rows for _, rows in sizes) > 5
    assert prompts.nbytes == 0


def test_a_prompt_that_was_dropped_for_memory_is_computed_again_but_billed_once(monkeypatch):
    backend = tiny.backend()
    opened = backend.open(tiny.request())
    first = backend.draw(opened, Draw(2, 1.0, 0))
    monkeypatch.setattr(devices, "free_bytes", lambda device: 0)
    tiny.draw(backend, text="Another")
    assert opened.session.prompt is None
    again = backend.draw(opened, Draw(2, 1.0, 0))
    assert (tiny.texts(again), again.usage.input_tokens) == (tiny.texts(first), 0)


def test_a_model_that_cannot_mix_questions_takes_them_in_turn():
    model = tiny.causal("openai-gpt")
    backend = tiny.backend(model)
    as_alone(questions(), together(backend, *questions()), model)
    assert backend.questions_at_once() == 1


@pytest.mark.parametrize("padded", [False, True])
def test_short_and_long_rotary_frequencies_are_not_mixed(padded):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    model = tiny.causal("phi3", original_max_position_embeddings=50, rope_parameters=rope)
    if padded:
        model.forward = model.forward  # as a device map leaves it
    asked = [{"text": "x" * length} for length in (5, 60, 28, 70, 6)]
    as_alone(asked, together(tiny.backend(model), *asked), model)


def test_a_bulk_job_batches_its_questions_and_a_seed_gives_the_results_of_a_loop():
    backend, shapes = watched()
    voter = Voter(backend, strategy=MajorityVote(3), max_tokens=20, seed=1, reasoning=False)
    prompts = [f"Question {i}" for i in range(8)]
    loop = [[s.text for s in voter.ask(prompt).samples] for prompt in prompts]
    for run in (voter.ask_many, lambda items: asyncio.run(voter.aask_many(items))):
        shapes.clear()
        assert [[s.text for s in result.samples] for result in run(prompts)] == loop
        assert max(rows for rows, _ in shapes) > 3


def test_questions_with_a_deadline_are_not_slowed_by_each_other():
    voter = Voter(tiny.backend())
    assert checked_concurrency(voter._config, None) == 32
    assert checked_concurrency(voter.replace(timeout=5)._config, None) == 1


def test_a_model_that_cannot_be_read_fails_in_each_question_of_a_job(tmp_path):
    outcomes = Voter(HuggingFaceBackend(tmp_path)).ask_many(["a", "b"], return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [BackendError] * 2
