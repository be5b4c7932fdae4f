import gc
from contextlib import closing

import pytest

from tests.support.quiz import Adder
from tests.support.scripted import Scripted
from votive import FileError, MajorityVote, Number, Voter
from votive.analysis import evaluate
from votive.storage.journal import Index, Journal
from votive.storage.recorder import Recorder
from votive.storage.recording import RecordedSample
from votive.voter import config_of

PROMPTS = [f"What is {n} + 1?" for n in range(300)]


def adding(model):
    return Voter(model, answer=Number(), strategy=MajorityVote(4))


def held():
    return sum(type(each) is RecordedSample for each in gc.get_objects())


def test_resuming_holds_only_the_questions_in_flight(tmp_path):
    path, model = tmp_path / "run.jsonl", Adder()
    first = adding(Adder()).ask_many(PROMPTS, record=path)
    before = held()
    for number, result in enumerate(adding(model).ask_each(PROMPTS, record=path, concurrency=1)):
        assert result == first[number]
        if number == 150:
            assert held() - before < 4 * 50
    assert not model.paid


def test_a_damaged_sample_is_named_when_its_question_comes(tmp_path):
    path = tmp_path / "run.jsonl"
    adding(Scripted(["Answer: 1"])).ask_many(PROMPTS[:1], record=path)
    path.write_text(path.read_text().replace('"position": 0', '"position": "x"'))
    (outcome,) = adding(Scripted([])).ask_many(PROMPTS[:1], record=path, return_exceptions=True)
    with pytest.raises(FileError, match=r"line at byte \d+ .* is damaged"):
        raise outcome


def test_an_evaluation_keeps_the_batches_of_a_recording_that_has_no_sample_yet(tmp_path):
    path, voter = tmp_path / "run.jsonl", adding(Adder())
    with closing(Journal(path)) as journal:
        Recorder(config_of(voter), journal)
        journal.note_batch("file-1", round=1)
    evaluate(voter, PROMPTS[:2], record=path, strategies=[MajorityVote(2)])
    assert list(Index(path).batches) == ["file-1"]
