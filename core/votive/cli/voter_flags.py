"""Define the flags that set up a Voter, for every command that samples, and build it.

`--voter FILE` gives the starting point, and each other flag replaces that part of the file.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import votive
from votive.answers.base import AnswerType, SetAnswerType
from votive.answers.text import Text
from votive.backends.base import Backend
from votive.backends.prices import Price
from votive.backends.spec import as_backend
from votive.cli.answer_flags import AnswerFlags
from votive.cli.strategy_flags import StrategyFlags, with_threshold_n
from votive.errors import ConfigError, FileError
from votive.voter import Voter

_HOSTED = ("api", "reasoning_effort", "requests_per_minute", "tokens_per_minute")
_SAMPLING = ("top_k", "top_p")


Prices = Annotated[
    list[str] | None,
    Option(
        "--price",
        metavar="IN,OUT[,CACHED]",
        help="Dollars per million tokens. Give it once, or once for each --model.",
    ),
]


class ApiName(StrEnum):
    auto = "auto"
    chat = "chat"
    responses = "responses"


@dataclass(frozen=True)
class ModelFlags:
    PANEL = "Models"

    model: Annotated[
        list[str] | None,
        Option(
            "--model",
            "-m",
            metavar="SPEC",
            help="openai:NAME, hf:NAME_OR_FOLDER, or a name after anthropic:, gemini:, groq:, "
            "openrouter: or ollama:. Repeatable.",
        ),
    ] = None
    voter: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A saved Voter. Other flags replace parts of it."),
    ] = None
    base_url: Annotated[
        list[str] | None,
        Option(metavar="URL", help="The server of openai: models. Give it once, or once for each."),
    ] = None
    api: Annotated[
        ApiName | None, Option(help="The API of hosted models; by default the one that works.")
    ] = None
    reasoning_effort: Annotated[
        str | None, Option(metavar="LEVEL", help="For hosted models, such as none, low or high.")
    ] = None
    requests_per_minute: Annotated[
        float | None, Option(metavar="N", help="The provider's rate limit, for each model.")
    ] = None
    tokens_per_minute: Annotated[
        float | None, Option(metavar="N", help="The provider's token limit, for each model.")
    ] = None
    price: Prices = None
    top_k: Annotated[
        int | None, Option(metavar="K", help="Sample from the K likeliest tokens.")
    ] = None
    top_p: Annotated[float | None, Option(metavar="P", help="Nucleus sampling's share.")] = None

    def models(self) -> list[Backend[Any]]:
        """Build the backends that `--model` names. The list is empty without that flag."""
        specs = self.model or []
        if not specs and (unused := self._given(*_SAMPLING, "price")):
            raise ConfigError(f"--{next(iter(unused)).replace('_', '-')} goes with --model.")
        prices = prices_for(self.price, len(specs))
        sampling = self._given(*_SAMPLING)
        urls, takers = list(self.base_url or ()), sum(map(_takes_url, specs))
        if len(urls) not in (0, 1, takers):
            raise ConfigError(
                f"Give --base-url once, or once for each of the {takers} openai: models."
            )
        models = []
        for index, spec in enumerate(specs):
            url = urls.pop(0) if urls and _takes_url(spec) else None
            models.append(self.backend(spec, sampling, prices[index] if prices else None, url))
        return models

    def backend(
        self,
        spec: str,
        sampling: dict[str, Any] | None = None,
        price: Price | None = None,
        url: str | None = None,
    ) -> Backend[Any]:
        """Build one backend, such as a judge's, with the flags that apply to its provider."""
        priced = {} if price is None else {"price": price}
        hosted = self.hosted_settings() | ({"extra_body": sampling} if sampling else {})
        if self.base_url and _takes_url(spec):
            hosted["base_url"] = url or self._url_of(spec)
        return as_backend(spec, openai=hosted | priced, hf=(sampling or {}) | priced)

    def _url_of(self, spec: str) -> str:
        """Find the one server that `spec` can mean: the only one, or that of the same --model."""
        urls = self.base_url or []
        if len(set(urls)) > 1:
            pairs = zip(filter(_takes_url, self.model or ()), urls, strict=False)
            urls = [url for model, url in pairs if model == spec]
        if len(set(urls)) != 1:
            raise ConfigError(
                f"With several --base-url, the server of {spec} is not known. Name one of the "
                "--model, or set up the Voter in Python and give it with --voter."
            )
        return urls[0]

    def hosted_settings(self) -> dict[str, Any]:
        given = self._given(*_HOSTED)
        return {name: str(v) if isinstance(v, StrEnum) else v for name, v in given.items()}

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) not in (None, [])}


def _takes_url(spec: str | None) -> bool:
    """Another provider's prompts and key go only to its own address."""
    return (spec or "").partition(":")[0].strip() == "openai"


def prices_for(texts: list[str] | None, models: int) -> list[Price]:
    """Read `--price` as one price for each model. The list is empty without that flag."""
    prices = [_price(text) for text in texts or ()]
    if len(prices) not in (0, 1, models):
        raise ConfigError(f"Give --price once, or once for each of the {models} models.")
    return prices * models if len(prices) == 1 else prices


def _price(text: str) -> Price:
    try:
        return Price(*map(float, text.replace("$", "").split(",")))
    except (TypeError, ValueError):
        raise ConfigError(f"--price takes IN,OUT such as 0.75,4.5, not {text!r:.60}.") from None


class OnUnsupported(StrEnum):
    retry = "retry"
    flag = "flag"
    drop = "drop"
    abstain = "abstain"


@dataclass(frozen=True)
class SamplingFlags(AnswerFlags, ModelFlags):
    """The flags that shape each sample: the models, the prompt and the answer type."""

    PANEL = "The prompt and the reply"

    system: Annotated[str | None, Option(metavar="TEXT", help="A system prompt.")] = None
    instruction: Annotated[
        str | None, Option(metavar="TEXT", help="What to do with each question or row.")
    ] = None
    examples: Annotated[
        Path | None, Option(metavar="FILE", help="Worked examples, as questions with gold answers.")
    ] = None
    reader: Annotated[
        str | None, Option(metavar="SPEC", help="A model that restates unreadable replies.")
    ] = None
    verify: Annotated[
        bool | None, Option("--verify/--no-verify", help="Check the leading answer in one request.")
    ] = None
    verifier: Annotated[
        str | None, Option(metavar="SPEC", help="The model that verifies; implies --verify.")
    ] = None
    reasoning: Annotated[
        bool | None,
        Option("--reasoning/--no-reasoning", help="Ask for reasoning before the answer (default)."),
    ] = None
    max_tokens: Annotated[int | None, Option(metavar="N", help="Most tokens per reply.")] = None
    seed: Annotated[int | None, Option(metavar="N", help="Makes a run repeatable.")] = None

    def build(self) -> Voter:
        """Build the one Voter that a command uses."""
        return self._completed(self._build(self._only_file()), self._only_file())

    def build_for_table(self, text: Sequence[str] | None, gold: str | None = None) -> Voter:
        """Build the Voter for a table with these columns, which the examples may have too."""
        if self.examples is None:
            return self.build()
        voter = replace(self, examples=None)._build(self._only_file())
        examples = _worked_examples(self.examples, voter.answer, text, gold)
        return self._completed(voter.replace(examples=examples), self._only_file())

    def build_each(self) -> dict[Path, Voter]:
        """Build a Voter from each `--voter` file."""
        return {path: self._completed(self._build(path), path) for path in self.voter or ()}

    def _only_file(self) -> Path | None:
        if len(self.voter or ()) > 1:
            raise ConfigError("Give --voter only once.")
        return self.voter[0] if self.voter else None

    def _completed(self, voter: Voter, path: Path | None) -> Voter:
        """Add what is checked against the rest of the Voter, such as a calibration."""
        return voter

    def _build(self, path: Path | None) -> Voter:
        given = self._arguments()
        if path is None and "models" not in given:
            raise ConfigError(
                "No model was given. Add --model openai:NAME, --model hf:NAME or --voter FILE."
            )
        used = "models" in given or self.reader or self.verifier
        if not used and (unused := self.hosted_settings()):
            raise ConfigError(f"--{next(iter(unused)).replace('_', '-')} goes with --model.")
        specs = (*(self.model or ()), self.reader, self.judge, self.verifier)
        if self.base_url and not any(map(_takes_url, specs)):
            raise ConfigError(
                "--base-url goes with --model openai:NAME. For another provider, set a variable "
                "such as OLLAMA_BASE_URL."
            )
        return Voter(**given) if path is None else Voter.load(path, **given)

    def _arguments(self) -> dict[str, Any]:
        if self.judge and not self._takes_judge():
            raise ConfigError("--judge goes with --answer semantic or --claims.")
        if self.verifier and self.verify is False:
            raise ConfigError("Give --verifier or --no-verify, not both.")
        answer = self.answer_type(self.backend)
        arguments = {
            "models": self.models() or None,
            "answer": answer,
            "system": self.system,
            "task": self.instruction,
            "examples": self.examples and _worked_examples(self.examples, answer),
            "reader": self.reader and self.backend(self.reader),
            "verify": self.backend(self.verifier) if self.verifier else self.verify,
            "reasoning": self.reasoning,
            "max_tokens": self.max_tokens,
            "seed": self.seed,
        }
        return {name: value for name, value in arguments.items() if value is not None}

    def _takes_judge(self) -> bool:
        return self.answer == "semantic"


@dataclass(frozen=True)
class _LimitFlags:
    PANEL = "Limits on each vote"

    timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="End a vote after this long, and use the votes so far."),
    ] = None
    token_budget: Annotated[
        int | None, Option(metavar="TOKENS", help="End a vote after this many tokens.")
    ] = None
    max_cost: Annotated[
        float | None, Option(metavar="DOLLARS", help="End a vote before it costs more than this.")
    ] = None


@dataclass(frozen=True)
class VoterFlags(_LimitFlags, StrategyFlags, SamplingFlags):
    """All the flags of a Voter."""

    PANEL = "Checking and confidence"

    claims: Annotated[bool, Option("--claims", help="Check each claim of the reply.")] = False
    unsupported: Annotated[
        OnUnsupported | None, Option(help="What becomes of a claim that fails; implies --claims.")
    ] = None
    calibration: Annotated[
        str | None, Option(metavar="FILE", help="A file from `votive calibrate`, or 'default'.")
    ] = None
    min_confidence: Annotated[
        float | None, Option(metavar="P", help="Abstain if the confidence is below this.")
    ] = None

    def _completed(self, voter: Voter, path: Path | None) -> Voter:
        if self.probabilities and not voter.answer.labels:
            raise ConfigError("--probabilities scores options, so give them with --choice.")
        names = ("timeout", "token_budget", "max_cost", "calibration", "min_confidence")
        changes = {name: value for name in names if (value := getattr(self, name)) is not None}
        if self.calibration == "default":
            changes["calibration"] = votive.Calibration.default()
        if self.claims or self.unsupported:
            judge = self.judge_of(self.backend)
            changes["claims"] = votive.ClaimCheck(
                judge, unsupported=(self.unsupported or OnUnsupported.retry).value
            )
        if (strategy := self._strategy(voter, path is not None, "claims" in changes)) is not None:
            changes["strategy"] = strategy
        if self.threshold_n is not None:
            if not isinstance(strategy := strategy or voter.strategy, votive.AdaptiveTemperature):
                raise ConfigError("--threshold-n goes with --strategy adaptive.")
            changes["strategy"] = with_threshold_n(strategy, self.threshold_n)
        return voter.replace(**changes) if changes else voter

    def _strategy(self, voter: Voter, saved: bool, claims: bool) -> votive.Strategy | None:
        if not self.changes_strategy:
            return None
        if self.names_strategy:
            return self.make(self.strategy, len(voter.models))
        if saved:
            return self.applied_to(voter.strategy)
        return self.make("majority" if claims else None, len(voter.models))

    def _takes_judge(self) -> bool:
        return super()._takes_judge() or self.claims or self.unsupported is not None


def _worked_examples(
    path: Path,
    answer: AnswerType[Any] | None,
    text: Sequence[str] | None = None,
    gold: str | None = None,
) -> list[tuple[str, str]]:
    """Return `(input, answer)` pairs. The columns `text` and `gold` count if the file has them."""
    from votive.analysis.datasets.question_rows import NoQuestionColumnError, read_question_table
    from votive.analysis.datasets.questions import read_questions
    from votive.tables.files import naming_rows
    from votive.tables.table import matching_columns

    wanted = {"question": list(text or ()), "gold": [gold] if gold else []}
    with naming_rows(path):
        table = read_question_table(path, wanted, None)
    columns = {
        field: names
        for field, names in wanted.items()
        if names and all(matching_columns(name, table.columns) for name in names)
    }
    try:
        rows = read_questions(path, answer=answer or Text(), columns=columns)
    except FileError as error:
        if not isinstance(error.__context__, NoQuestionColumnError):
            raise
        # That error names the column flags, which apply to the questions and are no help here.
        raise FileError(
            f"No column of {path} is named text. {table.describe()} Name the columns of the "
            "examples text and label."
        ) from None
    if unlabelled := [row.question.text for row in rows if not row.gold]:
        raise FileError(
            f"The example {unlabelled[0]!r:.60} in {str(path)!r} has no answer. Put one in a "
            "column named label."
        )
    several = isinstance(answer, SetAnswerType)
    return [(row.question.text, "; ".join(row.gold) if several else row.gold[0]) for row in rows]
