import asyncio
import itertools
import threading

import pytest

from votive import (
    BackendError,
    BatchError,
    FunctionBackend,
    MajorityVote,
    Number,
    Question,
    Voter,
    VotiveError,
)


def echo(messages, temperature):
    number = messages[0]["content"].split()[0]
    if number == "13":
        raise BackendError("Unlucky.")
    return f"Answer: {number}"


def voter_of(fn=echo):
    return Voter(FunctionBackend(fn), answer=Number(), strategy=MajorityVote(2))


@pytest.fixture(params=["sync", "async"])
def ask_many(request):
    def ask_many(voter, items, **options):
        if request.param == "sync":
            return voter.ask_many(items, **options)
        return asyncio.run(voter.aask_many(items, **options))

    return ask_many


def test_results_keep_the_order_when_the_first_question_ends_last(ask_many):
    last_seen = threading.Event()

    def first_is_slow(messages, temperature):
        if messages[0]["content"].startswith("9"):
            last_seen.set()
        elif messages[0]["content"].startswith("0"):
            assert last_seen.wait(20)
        return echo(messages, temperature)

    items = [Question(str(n), id=f"q{n}") for n in range(10)]
    results = ask_many(voter_of(first_is_slow), items, concurrency=3)
    assert [(r.id, r.answer) for r in results] == [(f"q{n}", n) for n in range(10)]


def test_a_bad_question_can_be_returned_in_its_place(ask_many):
    results = ask_many(voter_of(), ["1", "", "13", "4"], return_exceptions=True)
    assert [type(r).__name__ for r in results] == [
        "Result",
        "InputError",
        "BackendError",
        "Result",
    ]


def test_the_error_for_a_bad_question_holds_the_good_results(ask_many):
    with pytest.raises(BatchError, match=r"1 of 3 .* index 1: .*Unlucky") as caught:
        ask_many(voter_of(), ["1", "13", "3"])
    assert [caught.value.results[i].answer for i in (0, 2)] == [1, 3]


def test_ctrl_c_hands_over_the_questions_that_had_finished_in_any_order():
    release = threading.Event()

    def first_hangs(messages, temperature):
        if messages[0]["content"].startswith("0"):
            assert release.wait(20)
        return echo(messages, temperature)

    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        voter_of(first_hangs).ask_many(list("0123"), concurrency=2, progress=interrupt)
    release.set()
    assert [result and result.answer for result in caught.value.results] == [None, 1, 2, None]
    assert caught.value.__notes__[0].startswith("2 of 4 questions had finished")


def test_progress_goes_to_a_function_or_to_standard_error(ask_many, capsys):
    seen = []
    ask_many(voter_of(), ["1", "2"], progress=lambda done, total: seen.append((done, total)))
    assert seen == [(1, 2), (2, 2)]
    ask_many(voter_of(), ["1", "2"], progress=True)
    printed = capsys.readouterr()
    assert ("2/2" in printed.err, printed.out) == (True, "")


def test_the_iterator_form_reads_an_endless_source_lazily():
    results = voter_of().ask_each((str(n) for n in itertools.count(20)), concurrency=4)
    assert [r.answer for r in itertools.islice(results, 5)] == [20, 21, 22, 23, 24]
    results.close()


def test_one_string_is_not_taken_for_a_list_of_letters(ask_many):
    with pytest.raises(VotiveError, match="list of prompts"):
        ask_many(voter_of(), "How many?")


def test_a_table_is_not_taken_for_its_column_names(ask_many):
    class Table:
        columns = ("question", "gold")

        def __iter__(self):
            return iter(self.columns)

    with pytest.raises(VotiveError, match="one column"):
        ask_many(voter_of(), Table())


def failing_source():
    yield from ("1", "2", "3")
    raise OSError("The disk is gone.")


def test_a_source_that_fails_halfway_does_so_before_anything_is_spent(ask_many):
    asked = []
    with pytest.raises(OSError, match="disk"):
        ask_many(voter_of(lambda messages, temperature: asked.append(messages)), failing_source())
    assert asked == []


async def test_the_iterator_form_hands_over_what_it_started_before_its_source_failed():
    answers = []
    with pytest.raises(OSError, match="disk"):
        for result in voter_of().ask_each(failing_source()):
            answers.append(result.answer)
    with pytest.raises(OSError, match="disk"):
        async for result in voter_of().aask_each(failing_source()):
            answers.append(result.answer)
    assert answers == [1, 2, 3] * 2
