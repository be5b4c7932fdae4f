import asyncio
import json
import subprocess
import sys
import time
from contextlib import closing
from enum import Enum
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.support.openai_server import OpenAIServer
from tests.support.quiz import Adder
from tests.support.scripted import Scripted
from votive import (
    BackendError,
    Choice,
    FunctionBackend,
    HuggingFaceBackend,
    MajorityVote,
    Number,
    OpenAIBackend,
    Question,
    Sample,
    Semantic,
    Structured,
    Voter,
    VotiveError,
)
from votive.analysis import Example, diagnose, evaluate, plan, replay
from votive.storage.journal import Journal
from votive.storage.recording import Recording

PROMPTS = [f"What is {n} + 1?" for n in range(4)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def adding(model, **settings):
    return Voter(model, **{"answer": Number(), "strategy": MajorityVote(4)} | settings)


@pytest.mark.parametrize("shape", [{}, {"max_n": 1, "concurrency": 4}])
def test_recording_changes_no_result_and_a_second_run_is_free(path, shape):
    plain = Voter(Adder(**shape), answer=Number()).ask_many(PROMPTS)
    first, second = Adder(**shape), Adder(**shape)
    assert Voter(first, answer=Number()).ask_many(PROMPTS, record=path) == plain
    assert asyncio.run(Voter(second, answer=Number()).aask_many(PROMPTS, record=path)) == plain
    assert first.paid
    assert not second.paid


def test_a_file_cut_at_any_point_resumes_and_pays_only_for_what_it_lost(path):
    expected = adding(Adder(max_n=2)).ask_many(PROMPTS[:2], record=path, concurrency=1)
    whole = path.read_bytes()
    ends = [at for at, byte in enumerate(whole) if byte == ord("\n")]
    for cut in sorted({0, 1, 9, *ends, *(at + 1 for at in ends), *(at - 7 for at in ends)}):
        path.write_bytes(whole[:cut])
        lines = [line for line in whole.splitlines() if b'"position"' in line]
        kept = sum(line in whole[:cut] for line in lines)
        model = Adder(max_n=2)
        assert adding(model).ask_many(PROMPTS[:2], record=path) == expected
        assert len(model.paid) == 8 - 2 * kept
        assert len([json.loads(line) for line in path.read_bytes().splitlines()]) == len(ends)


def run_script(path, setup, fail="None"):
    script = f"""
import os, resource, signal
from tests.support.quiz import Adder
from votive import MajorityVote, Number, Voter
{setup}
model = Adder(max_n=1, fail=lambda number, draw: {fail})
voter = Voter(model, answer=Number(), strategy=MajorityVote(4))
outcomes = voter.ask_many({PROMPTS}, record={str(path)!r}, concurrency=1, return_exceptions=True)
print(len(model.paid), outcomes[-1])
"""
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, "-Bc", script], capture_output=True, text=True, cwd=root)


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
def test_a_killed_process_loses_nothing_that_it_paid_for(path):
    kill = "(number, draw.position) == (2, 1) and os.kill(os.getpid(), signal.SIGKILL)"
    assert run_script(path, "", kill).returncode == -9
    model = Adder(max_n=1)
    adding(model).ask_many(PROMPTS, record=path)
    assert len(model.paid) == 16 - 9


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX limits")
def test_a_full_disk_stops_the_spending_and_the_run_resumes(path):
    run = run_script(path, "resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))")
    paid, _, message = run.stdout.partition(" ")
    assert "Cannot write to the recording" in message
    assert int(paid) < 8
    model = Adder(max_n=1)
    adding(model).ask_many(PROMPTS, record=path)
    assert 16 <= int(paid) + len(model.paid) <= 17  # the line that was torn is drawn again


def test_a_lost_sample_is_the_only_one_drawn_on_resuming(path):
    def fail(number, draw):
        if draw.position == 1:
            raise BackendError("lost")

    adding(Adder(max_n=1, fail=fail)).ask_many(PROMPTS[:1], record=path)
    model = Adder()
    (result,) = adding(model).ask_many(PROMPTS[:1], record=path)
    assert [position for _, _, position in model.paid] == [1]
    assert len(result.samples) == 4


def test_a_reply_cut_short_by_the_deadline_is_not_kept(path):
    def slow(opened, draw):
        while not draw.cancelled():
            time.sleep(0.005)
        return Scripted(["1", Sample(text="It is", cut_off=True)]).draw(opened, draw)

    model = Scripted([], remote=False, draw=slow)
    adding(model, timeout=0.2).ask_many(PROMPTS[:1], record=path)
    assert "2 samples" in repr(Recording.load(path))
    assert "It is" not in path.read_text()


def test_a_larger_vote_pays_only_for_the_further_samples(path):
    adding(Adder(), strategy=MajorityVote(3)).ask_many(PROMPTS[:1], record=path)
    model = Adder()
    adding(model, strategy=MajorityVote(5)).ask_many(PROMPTS[:1], record=path)
    assert [position for _, _, position in model.paid] == [3, 4]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("system", {"system": "Be brief."}),
        ("task", {"task": "Add."}),
        ("examples", {"examples": [("What is 1 + 1?", 2)]}),
        ("reasoning", {"reasoning": False}),
        ("max_tokens", {"max_tokens": 9}),
        ("seed", {"seed": 1}),
        ("answer", {"answer": Number(instruction="Be brief.")}),
    ],
)
def test_other_settings_are_refused_and_the_file_is_untouched(path, name, change):
    voter = adding(Adder())
    voter.ask_many(PROMPTS, record=path)
    before = path.read_bytes()
    with pytest.raises(VotiveError, match=f"other settings: {name} was"):
        voter.replace(**change).ask_many(PROMPTS, record=path)
    assert path.read_bytes() == before


def test_another_extra_body_is_refused_but_a_new_key_or_server_is_not(path):
    def ask(server, **extra_body):
        model = OpenAIBackend("m", base_url=server.url, extra_body=extra_body)
        return adding(model).ask_many(PROMPTS[:1], record=path)

    with OpenAIServer() as first, OpenAIServer() as second:
        ask(first, top_p=0.9, user="private", api_key="old")
        ask(second, top_p=0.9, user="private", api_key="new")
        with pytest.raises(VotiveError, match=r"top_p of m was 0\.9, and is now None"):
            ask(second, user="private")
        with pytest.raises(VotiveError, match="user of m was"):
            ask(second, top_p=0.9, user="other")
    assert not second.requests
    assert "private" not in path.read_text()


def test_a_local_model_is_named_in_the_code_and_held_to_its_sampling(path, monkeypatch):
    monkeypatch.setattr("votive.backends.huggingface.backend.require_extra", lambda *names: None)
    monkeypatch.setattr(HuggingFaceBackend, "draw", lambda _, o, d: Adder().draw(o.request, d))
    evaluate(adding("hf:owner/small"), PROMPTS, record=path, samples=2)
    assert "'hf:owner/small'," in diagnose(path).recommendation.code
    with pytest.raises(VotiveError, match="top_k of owner/small was None, and is now 5"):
        plan(adding(HuggingFaceBackend("owner/small", top_k=5)), PROMPTS, record=path)


def test_a_file_that_does_not_say_how_its_backends_sampled_resumes(path):
    adding(Adder()).ask_many(PROMPTS, record=path)
    header, rest = path.read_text().split("\n", 1)
    assert '"sampling": {}, ' in header
    path.write_text(header.replace('"sampling": {}, ', "") + "\n" + rest)
    model = Adder()
    adding(model).ask_many(PROMPTS, record=path)
    assert not model.paid


def test_a_run_that_drew_nothing_does_not_bind_the_next(path):
    broken = Scripted([BackendError("no such model", fatal=True)], "misspelt")
    adding(broken).ask_many(PROMPTS, record=path, return_exceptions=True)
    adding(Adder()).ask_many(PROMPTS, record=path)
    assert Recording.load(path).models == ["adder"]


def test_repeated_questions_get_their_own_samples_and_keep_their_ids(path):
    items = [PROMPTS[0], PROMPTS[0], *[Question(PROMPTS[1], id="x")] * 2]
    model = Adder()
    for _ in range(2):
        results = adding(model).ask_many(iter(items), record=path)
        assert [result.id for result in results] == [None, None, "x", "x"]
        assert len(model.paid) == 16


def test_a_changed_or_bad_question_fails_alone(path):
    voter = adding(Adder())
    voter.ask_many([Question(PROMPTS[0], id="a")], record=path)
    items = [Question(PROMPTS[0], context="New.", id="a"), "", PROMPTS[1]]
    changed, empty, fine = voter.ask_many(items, record=path, return_exceptions=True)
    assert "'a' has changed" in str(changed)
    assert "empty" in str(empty)
    assert len(fine.samples) == 4


def test_two_models_of_one_name_are_kept_apart(path):
    voter = Voter([Scripted(["x"], "m"), Scripted(["y"], "m")], strategy=MajorityVote(2))
    live = voter.ask_many(["Q"], record=path)
    assert replay(path, voter.strategy).results[0].samples == live[0].samples


@pytest.mark.parametrize("separate", [False, True])
def test_a_judge_is_paid_once_and_replayed(path, separate):
    calls = []

    def reply(messages, temperature):
        calls.append(temperature)
        return "Groups: [A01]" if temperature == 0 else ["the car", "a red motor"][len(calls) % 2]

    answer = Semantic(FunctionBackend(reply, "judge") if separate else None)
    voter = Voter(FunctionBackend(reply), answer=answer, strategy=MajorityVote(4))
    first = voter.ask_many(["What came?"], record=path)
    paid = list(calls)
    assert 0 in paid
    assert voter.ask_many(["What came?"], record=path) == first
    assert calls == paid
    assert replay(path, MajorityVote(4)).results[0].usage == first[0].usage


def test_a_second_writer_is_refused(path):
    with closing(Journal(path)), pytest.raises(VotiveError, match="Another run"):
        adding(Adder()).ask_many(PROMPTS, record=path)


@pytest.mark.parametrize(
    "content",
    ['{"question": "Q"}\n', "question,gold", '{\n"a": 1}', "[1]", '{"format_version": 9}'],
)
def test_a_file_that_is_no_recording_is_left_alone(path, content):
    path.write_text(content)
    with pytest.raises(VotiveError, match="not a votive recording"):
        Recording.load(path)
    with pytest.raises(VotiveError, match="not a votive recording"):
        adding(Adder()).ask_many(PROMPTS, record=path)
    assert path.read_text() == content


def test_a_damaged_line_is_named_and_deleting_it_mends_the_file(path):
    adding(Adder()).ask_many(PROMPTS, record=path, concurrency=1)
    lines = path.read_text().splitlines(keepends=True)
    for index in (1, 2):
        path.write_text("".join([*lines[:index], "{oops\n", *lines[index + 1 :]]))
        with pytest.raises(VotiveError, match=f"Line {index + 1} "):
            Recording.load(path)
        path.write_text("".join([*lines[:index], *lines[index + 1 :]]))
        adding(Adder()).ask_many(PROMPTS, record=path)
        assert len(replay(path, MajorityVote(4)).results) == 4


def test_no_key_or_address_is_stored(path):
    with OpenAIServer(api_key="sk-very-secret") as server:
        model = OpenAIBackend("m", base_url=server.url, api_key="sk-very-secret")
        adding(model).ask_many(PROMPTS[:1], record=path)
    assert "Answer: 4" in path.read_text()
    assert "secret" not in path.read_text()
    assert "127.0.0.1" not in path.read_text()


def test_odd_text_survives_the_file(path):
    voter = Voter(Scripted(["a\u2028b\r\n\x00 é \ud83d"]), strategy=MajorityVote(1))
    assert voter.ask_many(["Q\u2028"], record=path) == voter.ask_many(["Q\u2028"], record=path)


def test_options_are_rebuilt_and_a_type_of_ones_own_is_asked_for(path):
    class Point(BaseModel):
        x: int

    colours = Choice(Enum("Colour", {"RED": "red", "BLUE": "blue"}))
    items = [Question("1", answer=colours), Question("2", answer=Choice({"a": "one", "b": "two"}))]
    Voter(Scripted(["B"]), strategy=MajorityVote(1)).ask_many(items, record=path)
    assert [r.answer for r in replay(path, MajorityVote(1)).results] == ["blue", "b"]

    path.unlink()
    voter = Voter(Scripted(['{"x": 1}']), answer=Structured(Point), strategy=MajorityVote(1))
    voter.ask_many(["Where?"], record=path)
    with pytest.raises(VotiveError, match="Give it again"):
        replay(path, MajorityVote(1))
    assert replay(path, MajorityVote(1), answer=voter.answer).results[0].answer == Point(x=1)


def test_stored_readings_serve_only_the_release_and_type_that_made_them(path):
    evaluate(
        Voter(Scripted(["Answer: 4"]), answer=Number()), [Example("Q", 5)], record=path, samples=1
    )
    doctored = path.read_text().replace('"answers": [4]', '"answers": [5]')

    def accuracy(text, **settings):
        path.write_text(text)
        return diagnose(path, **settings).dependency.rows[0]["vote"]

    assert accuracy(doctored) == 1
    assert accuracy(doctored, answer=Number()) == 0
    assert accuracy(doctored.replace('"by": "Number ', '"by": "Number 0.')) == 0


VERSION_1 = Path(__file__).with_name("recording-v1.jsonl")


@pytest.mark.parametrize("resaved", [False, True])
def test_a_version_1_file_opens(path, resaved):
    data = VERSION_1.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n") if resaved else data)
    results, correct = replay(path, MajorityVote(3))
    assert [(r.id, r.answer) for r in results] == [("melons", 84), ("sky", "green")]
    assert correct == [True, False]
    assert results[0].usage.total_tokens == 49


def test_a_later_version_is_refused(path):
    path.write_text(VERSION_1.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(VotiveError, match="Upgrade votive"):
        Recording.load(path)
