"""`votive ask`: one question."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from votive.cli import options
from votive.cli.terminal import console, line
from votive.cli.vote_view import show_result
from votive.errors import ConfigError, FileError
from votive.question import Question
from votive.result import Result
from votive.support.text_files import read_text
from votive.voter import Voter

MAX_CONTEXT_BYTES = 10_000_000


def command(
    question: Annotated[str, Argument(help="The question.", show_default=False)],
    model: options.Models = None,
    base_url: options.BaseUrl = None,
    context: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A text file to answer from. Repeatable.")
    ] = None,
    image: Annotated[
        list[str] | None, Option(metavar="FILE_OR_URL", help="An image to ask about. Repeatable.")
    ] = None,
    answer: options.Answer = None,
    choice: options.Choices = None,
    schema: options.Schema = None,
    judge: options.Judge = None,
    strategy: Annotated[
        options.StrategyName | None,
        Option(help="By default adaptive with --stop lead:4, or entropy for several models."),
    ] = None,
    samples: options.Samples = None,
    temperature: options.Temperature = None,
    stop: options.Stop = None,
    weights: options.Weights = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Score the options in one request per model.")
    ] = False,
    reasoning: Annotated[bool, Option(help="Ask for reasoning before the answer.")] = True,
    max_tokens: options.MaxTokens = None,
    seed: options.Seed = None,
    timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Stop after this long, and use the votes so far."),
    ] = None,
    token_budget: Annotated[
        int | None,
        Option(metavar="TOKENS", help="Stop after this many tokens, and use the votes so far."),
    ] = None,
    calibration: Annotated[
        Path | None, Option(metavar="FILE", help="A file from `votive calibrate`.")
    ] = None,
    min_confidence: Annotated[
        float | None, Option(help="Abstain if the confidence is below this.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Ask a question, and get one answer with a confidence."""
    asked = Question(
        question,
        answer=options.make_answer(answer, choice, schema=schema, judge=judge, base_url=base_url),
        context=[_passage(path) for path in context] if context else None,
        images=image or (),
    )
    if probabilities and not choice:
        raise ConfigError("--probabilities scores options, so give them with --choice.")
    models = options.make_models(model, base_url)
    voter = Voter(
        models,
        strategy=options.make_strategy(
            strategy,
            len(models),
            samples=samples,
            temperature=temperature,
            stop=stop,
            weights=weights,
            probabilities=probabilities,
        ),
        reasoning=reasoning,
        max_tokens=max_tokens,
        seed=seed,
        timeout=timeout,
        token_budget=token_budget,
        calibration=calibration,
        min_confidence=min_confidence,
    )
    result = _vote(voter, asked)
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        show_result(result)


def _passage(path: Path) -> str:
    text = read_text(path, "context file", limit=MAX_CONTEXT_BYTES)
    if not text.strip():
        raise FileError(f"The context file {str(path)!r} is empty.")
    return text


def _vote(voter: Voter, question: Question) -> Result[Any]:
    """Ask, with a spinner on a terminal and a line for each round."""
    events = voter.stream(question)
    progress = console(stderr=True)
    names = ", ".join(model.name for model in voter.models)
    with progress.status(line(f"Sampling {names}")):
        while not isinstance(event := next(events), Result):
            counts = "-".join(str(candidate.votes) for candidate in event.candidates[:6])
            message = f"round {len(event.rounds)}: {event.drawn} samples, votes {counts or 'none'}"
            progress.print(line(message, style="dim"))
    return event
