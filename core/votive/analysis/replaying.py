"""Replay a recording through a real Voter, to score a strategy or to fit it to the gold answers."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from votive.answers.base import AnswerType
from votive.answers.semantic.answer import Semantic
from votive.confidence.calibration import Calibration
from votive.errors import ConfigError, InputError
from votive.question import Question
from votive.result import Result
from votive.storage.descriptions import as_recorded, check_same, describe_answer, settings_of
from votive.storage.grading import GradedQuestion, answer_type, grade, is_correct
from votive.storage.recording import Recording, as_recording, sample_key
from votive.storage.replay_backend import NotRecordedError, ReplayBackend
from votive.strategies.base import Strategy
from votive.strategies.ensembles import ModelWeights, RoutedVote, WeightedVote
from votive.strategies.standard import MajorityVote
from votive.support.files import FilePath
from votive.voter import Voter, config_of


class Replayed(NamedTuple):
    results: list[Result[Any]]
    correct: list[bool | None]
    """True where a Result's leading candidate is right; None for a question without gold."""


def replay(
    recording: Recording | FilePath,
    strategy: Strategy | None = None,
    *,
    models: Sequence[str] | None = None,
    seed: int | None = None,
    replace: bool = False,
    answer: AnswerType[Any] | None = None,
    **settings: Any,
) -> Replayed:
    """Run the real Voter on every recorded question, with all the `models` or those named.

    `seed` and `replace` are those of `ReplayBackend`; other `settings` go to the Voter.
    """
    recording = as_recording(recording, answer)
    questions = list(offline(recording))
    # A calibration holds for the Voter's own answer type, unless each question brought one.
    first, *others = [question.answer for question in questions] or [None]
    shared = all(
        each is first or describe_answer(each) == describe_answer(first) for each in others
    )
    settings["answer"] = first if shared else None
    # And for the prompt that the samples were drawn with.
    prompt = {name: recording.settings.get(name) for name in ("system", "task", "examples")}
    settings = {name: value for name, value in prompt.items() if value} | settings
    voter = replaying_voter(recording, strategy, models, seed=seed, replace=replace, **settings)
    results = [voter.ask(question) for question in questions]
    pairs = zip(recording.examples, results, strict=True)
    return Replayed(results, [is_correct(recording, id, result) for id, result in pairs])


def replaying_voter(
    recording: Recording,
    strategy: Strategy | None,
    models: Sequence[str] | None = None,
    *,
    seed: int | None = None,
    replace: bool = False,
    reasoning: bool | None = None,
    **settings: Any,
) -> Voter:
    names = [models] if isinstance(models, str) else models or recording.models
    backends = [
        ReplayBackend(recording, name, seed=seed, replace=replace, reasoning=reasoning)
        for name in names
    ]
    if settings.get("verify") is True and (name := recording.settings.get("verifier")):
        own = (backend for backend in backends if backend.name == name)
        settings["verify"] = next(own, None) or _recorded_judge(recording, name)
    return Voter(backends, strategy=strategy, reasoning=backends[0].reasoning, **settings)


def _recorded_judge(recording: Recording, name: str) -> ReplayBackend:
    judge = ReplayBackend(recording, recording.models[0])
    judge.name, judge.price = name, recording.price(name)
    return judge


def offline(recording: Recording) -> Iterator[Question]:
    """Yield the questions, with a live judge replaced by the recorded one, at its own price."""
    name = recording.settings.get("judge")
    judge = _recorded_judge(recording, name) if name else None
    for example in recording.examples.values():
        answer = answer_type(example)
        if answer.judge_model is None and not (judge and isinstance(answer, Semantic)):
            yield example.question
        else:
            answer = copy.copy(answer)
            answer.judge_model = judge
            yield dataclasses.replace(example.question, answer=answer)


def labelled_part(recording: Recording) -> Recording:
    """Keep the questions with a gold answer and samples. Drop repeats, which add no evidence."""
    distinct: dict[str, str] = {}
    for id, example in recording.examples.items():
        if example.gold and recording.runs[id]:
            distinct.setdefault(recording.digests.get(id, id), id)
    if not distinct:
        raise InputError(
            f"None of the recording's {len(recording)} questions has both a gold answer and "
            "samples. Add the gold answers to the questions and run `votive eval --record` again, "
            "which pays for nothing twice."
        )
    return recording.only(distinct.values())


def can_replay(recording: Recording, strategy: Strategy, models: Sequence[str]) -> bool:
    try:
        replay(recording, strategy, models=models)
    except NotRecordedError:
        return False
    return True


def fullest_run(recording: Recording, models: Sequence[str]) -> dict[str, Any]:
    """Find the `temperature` with the most `samples` from every model on every question."""
    temperatures = {key.temperature for runs in recording.runs.values() for key in runs}
    depths = []
    for temperature in temperatures:
        keys = [sample_key(model, temperature, recording.reasoning) for model in models]
        sizes = (len(runs.get(key, ())) for runs in recording.runs.values() for key in keys)
        depths.append((min(sizes), temperature))
    samples, temperature = max(depths)
    return {"samples": samples, "temperature": temperature} if samples > 1 else {}


def replay_all(
    recording: Recording, strategy: Strategy, models: Sequence[str], verify: bool = False
) -> Replayed:
    # Skipping the questions that lack samples would skip the hard ones, and promise too much.
    try:
        return replay(recording, strategy, models=models, verify=verify)
    except NotRecordedError as error:
        shortage = str(error).partition(". Ask for")[0].partition(". Record")[0]
        raise InputError(
            f"Cannot replay {strategy.describe()}. {shortage}. Give the --strategy, --samples, "
            "--temperature and --stop that were recorded, or record more with `votive eval`."
        ) from None


def calibration_of(
    recording: Recording, strategy: Strategy, models: Sequence[str], reasoning: bool, verify: bool
) -> Calibration:
    """Fit as `votive calibrate` does for a Voter with this setup, or raise its InputError."""
    part = labelled_part(recording.only_models(models))
    part.reasoning = reasoning
    return Calibration.fit(*replay_all(part, strategy, models, verify))


def weights_for(
    recording: Recording,
    models: Sequence[str],
    routed: bool,
    samples: int | None,
    temperature: float | None,
) -> ModelWeights:
    """Fit a routed or a weighted vote on the fullest run, grading by each answer type."""
    fullest = MajorityVote(**fullest_run(recording, models))
    drawn = min(fullest.samples, MajorityVote.samples)
    # A routed vote's samples are those of all its models, so they say nothing of the recording.
    vote = MajorityVote(
        drawn if routed or samples is None else samples,
        fullest.temperature if temperature is None else temperature,
    )
    results = replay_all(recording, vote, models).results
    right = [
        _right_answers(grade(recording, id), result)
        for id, result in zip(recording.examples, results, strict=True)
    ]
    return (RoutedVote if routed else WeightedVote).fit(
        results,
        right,
        same=lambda answer, answers: answer in answers,
        samples=samples or vote.samples,
        temperature=vote.temperature,
    )


def part_for(voter: Voter, recording: Recording, path: FilePath) -> Recording:
    """Keep the samples that `voter` would draw. Refuse a recording of another prompt or model."""
    config = as_recorded(config_of(voter), recording.settings)
    if config.claims is not None:
        raise ConfigError(
            "This Voter checks claims, which a recording does not hold. Calibrate it in Python, "
            "with Calibration.fit on its own Results."
        )
    part, wanted = recording.only_models(config.names), settings_of(config)
    # A seed changes no odds, and --compare-prompts records both styles of prompt.
    for name in ("seed", "reasoning", "instruction"):
        del wanted[name]
    answers = (example.question.answer for example in part.examples.values())
    if all(answer and describe_answer(answer) == wanted["answer"] for answer in answers):
        del wanted["answer"]  # the questions file gave it
    check_same(part.settings, wanted, path, "Record with this Voter: votive eval --voter FILE.")
    part.reasoning = config.reasoning
    return part


def _right_answers(question: GradedQuestion, result: Result[Any]) -> list[Any]:
    """Return the answers of those candidates that would be graded right if they won."""
    by_place = {sample.candidate: sample for sample in result.samples}
    return [
        result.candidates[place].answer
        for place, sample in by_place.items()
        if place is not None and question.class_of_sample(sample) in (question.correct or ())
    ]
