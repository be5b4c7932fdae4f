import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import BaseModel

import votive
from tests.support.scripted import voting
from votive import (
    AdaptiveTemperature,
    BetaPosterior,
    Calibration,
    Cascade,
    Choice,
    ConfigError,
    EntailmentJudge,
    EntropySelection,
    FileError,
    HuggingFaceBackend,
    Lead,
    MajorityVote,
    Number,
    OpenAIBackend,
    Price,
    Semantic,
    Structured,
    Text,
    Voter,
    WeightedVote,
)
from votive.chat.arguments import for_chat
from votive.voter import config_of

TESTS = Path(__file__).parents[1]


def hosted(name="a", **settings):
    return OpenAIBackend(name, base_url="http://127.0.0.1:9/v1", **settings)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "voter.json"


def reloaded(voter, path, **changes):
    voter.save(path)
    return Voter.load(path, **changes)


def edited(path, **entries):
    Voter(hosted()).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))
    return path


def test_a_component_treats_a_loaded_voter_as_it_did_the_saved_one(path):
    loaded = reloaded(Voter(hosted()), path)
    assert config_of(loaded).defaults == {"answer", "strategy"}
    assert for_chat(loaded).request("Hi").messages[-1].content == "Hi"
    chosen = reloaded(Voter(hosted(), answer=votive.Semantic()), path)
    assert config_of(chosen).defaults == {"strategy"}
    assert isinstance(Voter.load(edited(path, answer={"type": "Number"})).answer, votive.Number)


def test_every_plain_setting_and_the_prompt_come_back(path):
    settings = {
        "reasoning": False,
        "max_tokens": 40,
        "seed": 0,
        "timeout": 2.5,
        "token_budget": 900,
        "max_cost": 0.01,
        "min_confidence": 0.6,
        "system": "Tu es précis.",
        "task": "Which team?",
        "examples": (("Refund me", "billing"),),
    }
    answer = Choice({"billing": "money", "shipping": "parcels"})
    price = Price(1, 4, 0.1)
    voter = Voter(hosted(price=price), answer=answer, reader=hosted("b", price=price), **settings)
    loaded = reloaded(voter, path)
    assert {name: loaded.settings[name] for name in settings} == settings
    assert loaded.request("Where is it?") == voter.request("Where is it?")
    assert loaded.models[0].price == price
    assert loaded.settings["reader"].name == "b"
    assert "précis" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "strategy",
    [
        MajorityVote(7, 0.9, BetaPosterior(0.9)),
        AdaptiveTemperature(12, stop=Lead(3), clamp=(0.2, 0.8), threshold_n="budget"),
        EntropySelection(probabilities=True),
        Cascade(4, min_share=0.7, prices={"a": (1, 2), "b": (3, 4)}),
        WeightedVote({"a": 1, "b": 0.25}, stop=Lead(5)),
    ],
    ids=lambda strategy: type(strategy).__name__,
)
def test_a_strategy_comes_back_equal(strategy, path):
    models = [hosted("a")] + [hosted("b")] * (not isinstance(strategy, AdaptiveTemperature))
    assert reloaded(Voter(models, strategy=strategy), path).strategy == strategy


@pytest.mark.parametrize(
    "answer",
    [
        Text(instruction=None),
        Number(),
        Choice(["x", "y"], letters=False),
        Semantic(EntailmentJudge()),
    ],
    ids=repr,
)
def test_an_answer_type_comes_back(answer, path):
    assert repr(reloaded(Voter(hosted(), answer=answer), path).answer) == repr(answer)


def test_a_judge_model_comes_back(path):
    voter = Voter(hosted(), answer=Semantic(hosted("judge", retries=1)))
    judge = reloaded(voter, path).answer.judge_model
    assert (judge.name, judge.retries) == ("judge", 1)


def test_a_calibration_gives_the_same_confidence(path):
    calibration = Calibration.load(TESTS / "confidence/calibration_v1.json").for_any_setup()
    voter = Voter(voting("AAAB"), strategy=MajorityVote(4), calibration=calibration)
    loaded = reloaded(voter, path, models=voting("AAAB"))
    assert loaded.ask("q").calibrated
    assert loaded.ask("q").confidence == voter.ask("q").confidence


def test_no_key_is_written(path):
    models = [
        hosted(api_key="sk-first-secret", extra_headers={"X-Api-Key": "second-secret"}),
        HuggingFaceBackend("owner/model", top_k=5, model_kwargs={"token": "third-secret"}),
    ]
    loaded = reloaded(Voter(models), path)
    assert "secret" not in path.read_text()
    assert loaded.models[1].sampling["top_k"] == 5


class Ticket(BaseModel):
    urgent: bool


@dataclass(frozen=True)
class Mine(MajorityVote):
    pass


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("models", voting("A")),
        ("models", HuggingFaceBackend("owner/model", trust_remote_code=True)),
        ("answer", Structured(Ticket)),
        ("strategy", Mine(3)),
    ],
)
def test_the_users_own_code_must_be_given_again(name, part, path):
    Voter(**{"models": hosted(), "seed": 5, name: part}).save(path)
    with pytest.raises(ConfigError, match=rf"Voter.load\(path, {name}=\.\.\.\)"):
        Voter.load(path)
    assert Voter.load(path, **{name: part}).settings["seed"] == 5


@pytest.mark.parametrize(
    "settings",
    [
        {"trust_remote_code": True},
        {"model_kwargs": {"weights_only": False}},
        {"model_kwargs": {"attn_implementation": "someone/kernel"}},
        {"processor_kwargs": {"trust_remote_code": True}},
    ],
)
def test_a_file_cannot_make_a_local_model_run_code(settings, path):
    with pytest.raises(FileError, match="could run code"):
        Voter.load(edited(path, models=[{"type": "hf", "model": "owner/model", **settings}]))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"max_costs": 1}, "max_costs"),
        ({"models": []}, "models"),
        ({"models": [{"type": "os.system"}]}, "'os.system' is none of"),
        ({"models": [{"type": "openai", "model": "a", "colour": 1}]}, "colour"),
        ({"answer": {"type": "Poem"}}, "'Poem' is unknown"),
        ({"answer": {"type": "Choice"}}, "options"),
        ({"strategy": {"type": "MajorityVote", "samples": 0}}, "samples"),
        ({"strategy": {"samples": 3}}, "type"),
        ({"format_version": 2}, "Upgrade votive"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(entries, cause, path):
    with pytest.raises(FileError, match=cause):
        Voter.load(edited(path, **entries))


def test_the_stored_file_of_format_1_opens():
    voter = Voter.load(TESTS / "stored/voter-1.json")
    assert voter.strategy == MajorityVote(8, stop=Lead(3))
    assert (voter.models[0].name, voter.settings["task"]) == ("small", "Which team?")
    assert voter.answer.read("Answer: B") == "shipping"


def test_a_class_that_moves_to_another_module_is_still_saved_whole(tmp_path, monkeypatch):
    for kind in (votive.Number, votive.MajorityVote, votive.Lead, votive.OpenAIBackend):
        monkeypatch.setattr(kind, "__module__", "votive.elsewhere")
    strategy, path = votive.MajorityVote(7, stop=votive.Lead(3)), tmp_path / "voter.json"
    model = votive.OpenAIBackend("m", base_url="http://127.0.0.1:9/v1")
    Voter(model, answer=votive.Number(), strategy=strategy).save(path)
    loaded = Voter.load(path)
    assert (type(loaded.answer), loaded.strategy) == (votive.Number, strategy)
    assert type(loaded.models[0]) is votive.OpenAIBackend


def test_a_voter_that_a_release_saved_with_a_calibration_of_another_model_opens(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    saved = json.loads((TESTS / "released/data/0.2.0/voter-calibrated.json").read_text())
    saved["calibration"]["models"] = ["other"]
    (path := tmp_path / "voter.json").write_text(json.dumps(saved))
    assert Voter.load(path).settings["calibration"].on_mismatch == "skip"
    saved["calibration"]["on_mismatch"] = "refuse"
    path.write_text(json.dumps(saved))
    with pytest.raises(ConfigError, match="models were other"):
        Voter.load(path)
