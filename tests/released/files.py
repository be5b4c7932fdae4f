"""The Results, calibrations, weights and Voters that the releases saved, and a use for each."""

import json
import os
from contextlib import contextmanager
from unittest import mock

import votive
from tests.released import program, recordings, scripted
from tests.released.outcomes import vote
from tests.released.program import QUESTION
from tests.released.scripted import Counting
from tests.support.openai_server import OpenAIServer
from votive import Calibration, MajorityVote, Number, Result, Voter

_FIRST = ["result.json", "calibration.json", "weights.json"]
_RESULTS = ["default-semantic", "default-claims", "tools", "reader"]
_VOTERS = ["default", "labeller", "panel", "cascade", "weighted", "routed", "object", "semantic"]
_VOTERS += ["calibrated", "claims", "local", "labels", "date", "items", "boolean", "math"]
NAMES = {
    "0.1.0": _FIRST,
    "0.2.0": [
        *_FIRST,
        *(f"result-{name}.json" for name in _RESULTS),
        *("calibration-default.json", "calibration-signals.json", "weights-routed.json"),
        *(f"voter-{name}.json" for name in _VOTERS),
    ],
}


def write(name, path, judge):
    match _parts(name):
        case ["result"]:
            _write_result(program.voters()["cascade"]().ask(QUESTION), path)
        case ["result", run]:
            with OpenAIServer(recordings.model(run, judge, [])) as server:
                voter, questions = recordings.setup(run, server.url)
                _write_result(voter.ask(questions[min(1, len(questions) - 1)]), path)
        case ["calibration"]:
            program.calibration().save(path)
        case ["calibration", "default"]:
            Calibration.default().save(path)
        case ["calibration", "signals"]:
            calibration = program.calibration(scripted.Wordy())
            assert calibration.signals
            calibration.save(path)
        case ["weights"]:
            program.weights().save(path)
        case ["weights", "routed"]:
            results = program.labelled(Counting("good", 9), Counting("poor", 2))
            votive.RoutedVote.fit(results, program.GOLD).save(path)
        case ["voter", kind]:
            with _serving(""):
                _voter(kind)[0]().save(path)


def use(name, path):
    """Open a file and use it. Give what came of that as plain data."""
    match _parts(name):
        case ["result", *_]:
            result = Result.model_validate_json(path.read_bytes())
            return {"text": str(result), "prose": result.prose, "winner": result.winner.text}
        case ["calibration", *kind]:
            return _use_calibration(Calibration.load(path), kind)
        case ["weights", *routed]:
            strategy = (votive.RoutedVote if routed else votive.WeightedVote).load(path)
            models = [Counting("poor", 2), Counting("good", 9)]
            return vote(Voter(models, answer=Number(), strategy=strategy).ask(QUESTION))
        case ["voter", kind]:
            reply = _voter(kind)[1]
            with _serving(reply):
                voter = Voter.load(path)
                return reply and vote(voter.ask(QUESTION))


def saved_again(name, path, copy):
    """Open a file, save it as `copy`, and give the JSON of that."""
    match _parts(name):
        case ["result", *_]:
            _write_result(Result.model_validate_json(path.read_bytes()), copy)
        case ["calibration", *_]:
            Calibration.load(path).save(copy)
        case ["weights", *routed]:
            (votive.RoutedVote if routed else votive.WeightedVote).load(path).save(copy)
        case ["voter", _]:
            with _serving(""):
                Voter.load(path).save(copy)
    return json.loads(copy.read_text("utf-8"))


def _parts(name):
    return name.removesuffix(".json").split("-", 1)


def _write_result(result, path):
    path.write_text(result.model_dump_json() + "\n", "utf-8")


def _use_calibration(calibration, kind):
    counts = [(7, 0, 7), (6, 1, 7), (5, 2, 7), (4, 3, 7)]
    outcome = {"probabilities": [calibration.probability(*count) for count in counts]}
    if kind == ["default"]:
        return outcome
    model = scripted.Wordy() if kind else Counting()
    voter = Voter(model, answer=Number(), strategy=MajorityVote(7), calibration=calibration)
    votes = [vote(result) for result in voter.ask_many(program.QUESTIONS[:5])]
    return outcome | {"votes": votes, "threshold": calibration.threshold_for(0.25)}


@contextmanager
def _serving(reply):
    """Serve each "openai:NAME" from loopback, so that a saved Voter names no port."""
    with OpenAIServer(reply) as server:
        variables = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": recordings.KEY}
        with mock.patch.dict(os.environ, variables):
            yield


def _voter(kind):
    """Give a function that builds a Voter, and its models' reply; None if it is not to be asked."""
    panel = ["openai:poor", "openai:good"]

    def typed(answer, reply):
        return lambda: Voter("openai:m", answer=answer, strategy=MajorityVote(3)), reply

    def numbers(strategy):
        return lambda: Voter(panel, answer=Number(), strategy=strategy()), "Answer: 6"

    def labeller():
        options = {"bug": "It is broken", "wish": "It is missing"}
        model = votive.OpenAIBackend(
            "m",
            name="labeller",
            reasoning_effort="none",
            extra_body={"top_p": 0.9},
            omit=["seed"],
            concurrency=4,
            price=votive.Price(1, 2, cached=0.1),
            requests_per_minute=6000,
        )
        return Voter(
            model,
            answer=votive.Choice(options, letters=False),
            strategy=votive.AdaptiveTemperature(12, 0.5, votive.BetaPosterior(0.9), step=0.2),
            system="Be exact.",
            task="Which kind of ticket is it?",
            examples=[("It crashes.", "bug")],
            reasoning=False,
            max_tokens=50,
            seed=3,
            timeout=60,
            token_budget=9000,
            max_cost=1,
            min_confidence=0.6,
            reader="openai:reader",
        )

    def calibrated():
        model = votive.OpenAIBackend("m", name="counting")
        settings = {"calibration": program.calibration(), "min_confidence": 0.5}
        return Voter(model, answer=Number(), strategy=MajorityVote(7), **settings)

    def semantic():
        answer = votive.Semantic("openai:judge")
        return Voter("openai:m", answer=answer, strategy=MajorityVote(3))

    def claims():
        return Voter("openai:m", claims=votive.ClaimCheck("openai:judge", unsupported="drop"))

    def local():
        model = votive.HuggingFaceBackend("owner/model", device="cpu", top_k=3, constrain=False)
        answer = votive.Semantic(votive.EntailmentJudge())
        served = votive.OpenAIBackend("m", "http://localhost:8000/v1", api="responses")
        return Voter([model, served], answer=answer, strategy=votive.EntropySelection(4))

    colours = votive.MultiChoice(["red", "green", "blue"])
    schema = scripted.Invoice.model_json_schema()
    return {
        "default": (lambda: Voter("openai:m"), "Answer: six"),
        "panel": (lambda: Voter(panel), "Answer: six"),
        "labeller": (labeller, "Answer: wish"),
        "calibrated": (calibrated, "Answer: 6"),
        "cascade": numbers(lambda: votive.Cascade(4, prices={"poor": (1, 2), "good": (10, 20)})),
        "weighted": numbers(program.weights),
        "routed": numbers(lambda: votive.RoutedVote({"poor": 0.5, "good": 2.0})),
        "object": typed(votive.Structured(schema, fields=["total"]), scripted.invoice(12.5)),
        "semantic": (semantic, "Answer: six"),
        "claims": (claims, None),
        "local": (local, None),
        "labels": typed(colours, "Answer: A, C"),
        "date": typed(votive.Date(locale="en_GB"), "Answer: 03/04/2020"),
        "items": typed(votive.Items(), "Answer: apples, pears"),
        "boolean": typed(votive.Boolean(instruction="Say yes or no."), "Answer: yes"),
        "math": typed(votive.Math(timeout=60), None),
    }[kind]
