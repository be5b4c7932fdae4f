"""What every backend must do. Subclass it, and give one fixture:

    class TestMine(BackendConformance):
        @pytest.fixture
        def backend(self):
            return MyBackend(...)

Every test asks QUESTION, at TEMPERATURE, for at most SAMPLES samples of MAX_TOKENS tokens, so a
recording of that much is enough. Nothing is asserted about what the replies say.
"""

import asyncio
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import pytest

from votive import Backend, Batch, Draw, MajorityVote, Question, Result, Sample, Voter, VotiveError
from votive.backends.base import Feature

QUESTION = Question("What is the capital of France?", id="conformance")
TEMPERATURE = 0.7
SAMPLES = 3
MAX_TOKENS = 4

_PIXEL = b"GIF89a\x01\x00\x01\x00\x80\x00\x00\x00\x00\x00\xff\xff\xff,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"  # noqa: E501
_TOOL = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}


class BackendConformance:
    pickles = True
    """Set it to False where the backend wraps a user's object that cannot be pickled."""
    takes_seed = False
    """Set it to True where the same seed gives the same replies."""

    @pytest.fixture
    def voter(self, backend):
        strategy = MajorityVote(SAMPLES, temperature=TEMPERATURE)
        return Voter(backend, strategy=strategy, max_tokens=MAX_TOKENS)

    def test_describes_itself(self, backend):
        assert isinstance(backend, Backend)
        assert backend.name.strip()
        assert type(backend).__name__ in repr(backend)
        assert backend.supports <= set(get_args(Feature))
        for limit in (backend.max_n, backend.concurrency, backend.context_window):
            assert limit is None or limit >= 1

    def test_counts_more_tokens_in_a_longer_text(self, backend):
        assert 0 < backend.count_tokens("Paris") < backend.count_tokens("Paris, France. " * 20)

    def test_a_draw_gives_at_most_n_samples_at_the_asked_temperature(self, backend, voter):
        draw = Draw(min(2, backend.max_n or 2), TEMPERATURE)
        opened = backend.open(voter.request(QUESTION))
        batch = backend.draw(opened, draw)
        if not batch.samples:  # It has corrected itself, and must do better now.
            batch = backend.draw(opened, draw)
        backend.close(opened)

        assert isinstance(batch, Batch)
        assert 1 <= len(batch.samples) <= draw.n
        for sample in batch.samples:
            assert isinstance(sample, Sample)
            assert sample.temperature == TEMPERATURE

    def test_a_question_may_close_without_a_draw(self, backend, voter):
        backend.close(backend.open(voter.request(QUESTION)))
        _check(voter.ask(QUESTION), backend)

    def test_a_result_survives_json(self, voter):
        result = voter.ask(QUESTION)
        assert Result.model_validate_json(result.model_dump_json()) == result

    def test_serves_successive_event_loops(self, backend, voter):
        for _ in range(2):
            _check(asyncio.run(voter.aask(QUESTION)), backend)

    def test_serves_a_blocking_call_inside_a_running_loop(self, backend, voter):
        async def notebook_cell():
            return voter.ask(QUESTION)

        _check(asyncio.run(notebook_cell()), backend)

    def test_serves_threads_at_once(self, backend, voter):
        with ThreadPoolExecutor(3) as pool:
            for result in pool.map(voter.ask, [QUESTION] * 3):
                _check(result, backend)

    def test_serves_tasks_at_once(self, backend, voter):
        for result in asyncio.run(voter.aask_many([QUESTION] * 2, concurrency=2)):
            _check(result, backend)

    def test_still_works_after_a_cancelled_question(self, backend, voter):
        async def cancel_then_ask():
            task = asyncio.create_task(voter.aask(QUESTION))
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            return await voter.aask(QUESTION)

        _check(asyncio.run(cancel_then_ask()), backend)

    def test_keeps_nothing_of_a_finished_question(self, backend, voter):
        request = voter.request(QUESTION)
        opened = backend.open(request)
        backend.draw(opened, Draw(1, TEMPERATURE))
        backend.close(opened)
        alive = weakref.ref(request)
        del request, opened
        if alive() is not None:
            gc.collect()
        assert alive() is None

    def test_a_seed_is_accepted_and_repeats_a_run_where_it_can(self, backend, voter):
        first = voter.replace(seed=7).ask(QUESTION)
        _check(first, backend)
        if self.takes_seed:
            again = voter.replace(seed=7).ask(QUESTION)
            assert [s.text for s in again.samples] == [s.text for s in first.samples]

    def test_what_it_does_not_support_is_refused_by_name(self, backend, voter):
        questions = {
            "images": Question(QUESTION.prompt, id=QUESTION.id, images=[_PIXEL]),
            "tools": Question(QUESTION.prompt, id=QUESTION.id, tools=[_TOOL]),
        }
        for feature, question in questions.items():
            if feature in backend.supports:
                backend.close(backend.open(voter.request(question)))
            else:
                with pytest.raises(VotiveError, match=feature):
                    voter.ask(question)

    def test_a_pickled_voter_still_answers(self, backend, voter):
        if not self.pickles:
            pytest.skip("it wraps an object that cannot be pickled")
        voter.ask(QUESTION)
        data = pickle.dumps(voter)
        assert len(data) < 100_000, "a pickle carries settings, not weights"
        _check(pickle.loads(data).ask(QUESTION), backend)


def _check(result, backend):
    assert [(s.model, s.temperature) for s in result.samples] == [
        (backend.name, TEMPERATURE)
    ] * SAMPLES
    assert not {"samples_lost", "model_down"} & {warning.code for warning in result.warnings}
    assert 0 <= result.confidence <= 1
