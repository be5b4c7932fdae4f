"""Define the flags that set up a Voter, for every command that samples, and build it.

`--voter FILE` gives the starting point, and each other flag replaces that part of the file.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import votive
from votive.answers.base import AnswerType, SetAnswerType
from votive.backends.base import Backend, Price
from votive.backends.spec import as_backend
from votive.claims.review import Unsupported
from votive.cli import flags as shared
from votive.cli.flags import ThresholdN, flag, flag_words, spelt, switch
from votive.errors import ConfigError, FileError
from votive.storage.descriptions import SimpleType, named_answer
from votive.strategies.base import Strategy
from votive.strategies.standard import DEFAULT_FOR_SEVERAL
from votive.strategies.stopping import StopRule
from votive.support.files import read_text
from votive.voter import Voter

S = TypeVar("S", bound=Strategy)

_HOSTED = ("api", "reasoning_effort", "requests_per_minute", "tokens_per_minute")
_SAMPLING = ("top_k", "top_p")
_MAX_SCHEMA_BYTES = 1_000_000


@dataclass(frozen=True)
class ModelFlags:
    PANEL = "Models"

    model: list[str] | None = flag(
        "openai:NAME, hf:NAME_OR_FOLDER, or a name after anthropic:, gemini:, groq:, "
        "openrouter: or ollama:. Repeatable.",
        "SPEC",
        "-m",
    )
    voter: list[Path] | None = flag("A saved Voter. Other flags replace parts of it.", "FILE")
    base_url: list[str] | None = flag(
        "The server of openai: models. Give it once, or once for each.", "URL"
    )
    api: Literal["auto", "chat", "responses"] | None = flag(
        "The API of hosted models; by default the one that works."
    )
    reasoning_effort: str | None = flag("For hosted models, such as none, low or high.", "LEVEL")
    requests_per_minute: float | None = flag("The provider's rate limit, for each model.", "N")
    tokens_per_minute: float | None = flag("The provider's token limit, for each model.", "N")
    price: list[str] | None = shared.PRICE
    top_k: int | None = flag("Sample from the K likeliest tokens.", "K")
    top_p: float | None = flag("Nucleus sampling's share.", "P")

    def models(self) -> list[Backend[Any]]:
        """Build the backends that `--model` names. The list is empty without that flag."""
        specs = self.model or []
        prices, sampling = prices_for(self.price, len(specs)), _given(self, *_SAMPLING)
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
        hosted = _given(self, *_HOSTED) | ({"extra_body": sampling} if sampling else {})
        if self.base_url and _takes_url(spec):
            hosted["base_url"] = url or self._url_of(spec)
        return as_backend(spec, openai=hosted | priced, hf=(sampling or {}) | priced)

    def _url_of(self, spec: str) -> str:
        """Find the one server that `spec` can mean: the only one, or that of the same --model."""
        pairs = zip(filter(_takes_url, self.model or ()), self.base_url or (), strict=False)
        urls = {url for model, url in pairs if model == spec} or set(self.base_url or ())
        if len(urls) > 1:
            raise ConfigError(
                f"With several --base-url, the server of {spec} is not known. Name one of the "
                "--model, or set up the Voter in Python and give it with --voter."
            )
        return urls.pop()


def _given(flags: object, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(flags, name)) not in (None, [])}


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


@dataclass(frozen=True)
class AnswerFlags:
    PANEL = "The answer"

    answer: SimpleType | None = flag("The answer type; semantic by default.")
    choice: list[str] | None = flag("An answer to choose from. Give two or more.", "TEXT")
    choices: Path | None = flag("The choices, with descriptions.", "FILE", "--options")
    multiple: bool = switch("Allow several of the choices at once.")
    rotate: bool = switch("Show the choices in another order to each sample.")
    schema: str | None = shared.SCHEMA
    judge: str | None = flag("For --answer semantic or --claims: a model, or 'entailment'.", "SPEC")
    locale: str | None = flag("How numbers and dates are written, such as de.", "CODE")
    tolerance: float | None = flag("For --answer number: how close two equal numbers must be.")

    @property
    def names_answer(self) -> bool:
        return any((self.answer, self.choice, self.choices, self.schema))

    def answer_type(
        self, backend: Callable[[str], Backend[Any]] = as_backend
    ) -> AnswerType[Any] | None:
        """Build the answer type, or return None if no flag names one."""
        self._check()
        listed: Iterable[str] | None = self.choice
        if self.choices:
            from votive.tables.option_lists import read_options

            listed = read_options(self.choices)
        if listed:
            described = list(listed.values()) if isinstance(listed, Mapping) else None
            return named_answer(
                "multi_choice" if self.multiple else "choice",
                options=list(listed),
                descriptions=described,
                rotate=self.rotate or None,
            )
        # A description holds neither the user's own class nor a backend that is already built.
        if self.schema:
            return votive.Structured(_schema(self.schema))
        if self.answer == "semantic":
            return votive.Semantic(self.judge_of(backend))
        settings = {"locale": self.locale or None, "tolerance": self.tolerance}
        return named_answer(self.answer, **settings) if self.answer else None

    def judge_of(self, backend: Callable[[str], Backend[Any]]) -> Any:
        if self.judge == "entailment":
            return votive.EntailmentJudge()
        return backend(self.judge) if self.judge else None

    def _check(self) -> None:
        if sum(map(bool, (self.answer, self.choice, self.choices, self.schema))) > 1:
            raise ConfigError("Give only one of --answer, --choice, --choices and --schema.")
        listed = self.choice or self.choices
        for name, given, fits, partner in (
            ("multiple", self.multiple, listed, "--choice"),
            ("rotate", self.rotate, listed and not self.multiple, "a single --choice"),
            ("locale", self.locale, self.answer in ("number", "date"), "--answer number or date"),
            ("tolerance", self.tolerance, self.answer == "number", "--answer number"),
        ):
            if given and not fits:
                raise ConfigError(f"--{name} goes with {partner}.")


def _schema(spec: str) -> Any:
    if spec.lower().endswith(".json"):
        from votive.tables.json_records import without_fences

        text = read_text(spec, "schema file", limit=_MAX_SCHEMA_BYTES)
        try:
            return json.loads(without_fences(text))
        except json.JSONDecodeError as error:
            raise FileError(f"The schema file {spec!r} is not JSON: {error}.") from None
    module, _, name = spec.partition(":")
    sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), name)
    except Exception as error:
        raise ConfigError(f"Cannot import --schema {spec!r} as MODULE:CLASS: {error}.") from None


@dataclass(frozen=True)
class SamplingFlags(AnswerFlags, ModelFlags):
    """The flags that shape each sample: the models, the prompt and the answer type."""

    PANEL = "The prompt and the reply"

    system: str | None = flag("A system prompt.", "TEXT")
    instruction: str | None = flag("What to do with each question or row.", "TEXT")
    examples: Path | None = flag("Worked examples, as questions with gold answers.", "FILE")
    reader: str | None = flag("A model that restates unreadable replies.", "SPEC")
    verify: bool | None = flag("Check the leading answer in one request.")
    verifier: str | None = flag("The model that verifies; implies --verify.", "SPEC")
    reasoning: bool | None = flag("Ask for reasoning before the answer (default).")
    max_tokens: int | None = flag("Most tokens per reply.", "N")
    seed: int | None = flag("Makes a run repeatable.", "N")

    def build(self, text: Sequence[str] | None = None, gold: str | None = None) -> Voter:
        """Build the Voter. For a table, name its columns, which the examples may have too."""
        self._check_partners()
        given = self._arguments()
        voter = Voter.load(self.voter[0], **given) if self.voter else Voter(**given)
        if self.examples is None:
            return voter
        return voter.replace(examples=_worked_examples(self.examples, voter.answer, text, gold))

    def _check_partners(self) -> None:
        if len(self.voter or ()) > 1:
            raise ConfigError("Give --voter only once.")
        if not self.voter and not self.model:
            raise ConfigError(
                "No model was given. Add --model openai:NAME, --model hf:NAME or --voter FILE."
            )
        hosted = () if self.reader or self.verifier else _HOSTED
        if not self.model and (unused := _given(self, *_SAMPLING, "price", *hosted)):
            raise ConfigError(f"{spelt(next(iter(unused)))} goes with --model.")
        specs = (*(self.model or ()), self.reader, self.judge, self.verifier)
        if self.base_url and not any(map(_takes_url, specs)):
            raise ConfigError(
                "--base-url goes with --model openai:NAME. For another provider, set a variable "
                "such as OLLAMA_BASE_URL."
            )
        if self.judge and self.answer != "semantic" and not self.checks_claims:
            raise ConfigError("--judge goes with --answer semantic or --claims.")
        if self.verifier and self.verify is False:
            raise ConfigError("Give --verifier or --no-verify, not both.")

    def _arguments(self) -> dict[str, Any]:
        arguments = {
            "answer": self.answer_type(self.backend),
            "models": self.models() or None,
            "task": self.instruction,
            "reader": self.reader and self.backend(self.reader),
            "verify": self.backend(self.verifier) if self.verifier else self.verify,
        }
        given = _given(self, "system", "reasoning", "max_tokens", "seed")
        return given | {name: value for name, value in arguments.items() if value is not None}

    @property
    def checks_claims(self) -> bool:
        return False


def _worked_examples(
    path: Path, answer: AnswerType[Any], text: Sequence[str] | None, gold: str | None
) -> list[tuple[str, str]]:
    """Return `(input, answer)` pairs. The columns `text` and `gold` count if the file has them."""
    from votive.analysis.datasets.questions import read_question_table, read_questions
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
    rows = read_questions(path, answer=answer, columns=columns)
    if unlabelled := [row.question.text for row in rows if not row.gold]:
        raise FileError(
            f"The example {unlabelled[0]!r:.60} in {str(path)!r} has no answer. Put one in a "
            "column named label."
        )
    several = isinstance(answer, SetAnswerType)
    return [(row.question.text, "; ".join(row.gold) if several else row.gold[0]) for row in rows]


class StrategyName(StrEnum):
    adaptive = "adaptive"
    majority = "majority"
    entropy = "entropy"
    cascade = "cascade"
    weighted = "weighted"
    routed = "routed"


@dataclass(frozen=True)
class StrategySettings:
    """The flags that tune a strategy, whichever it is."""

    PANEL = "The vote"

    samples: int | None = flag("Most samples per model; for routed, in all.", "N", "-n")
    temperature: float | None = flag("Sampling temperature; for adaptive, the initial one.", "T")
    stop: str | None = flag("Stop early: lead:K, beta:LEVEL or none.", "RULE")
    weights: Path | None = flag("Weights for --strategy weighted or routed.", "FILE")
    probabilities: bool = switch("Score the options in one request per model.")

    def make(self, name: str | None, models: int) -> Strategy:
        """Build the named strategy, or else the Voter's default, with these settings."""
        if name is None and self.weights:
            from votive.strategies.ensembles import saved_kind

            name = saved_kind(self.weights)
        elif name is None and self.probabilities:
            name = "entropy"
        elif name is None and models > 1:
            return self.applied_to(DEFAULT_FOR_SEVERAL)
        if bool(self.weights) != (name in ("weighted", "routed")):
            wanting = "weighted or routed" if self.weights else name
            raise ConfigError(f"--strategy {wanting} and --weights FILE go together.")
        if self.probabilities and name != "entropy":
            raise ConfigError("--probabilities goes with --strategy entropy.")
        if self.weights:
            kind = votive.WeightedVote if name == "weighted" else votive.RoutedVote
            return self.applied_to(kind.load(self.weights))
        if name is None or name == "adaptive":
            stop: dict[str, Any] = {} if name else {"stop": votive.Lead(4)}
            return votive.AdaptiveTemperature(**stop | self._settings("start"))
        if name == "entropy":
            return votive.EntropySelection(**self._settings(), probabilities=self.probabilities)
        return (votive.Cascade if name == "cascade" else votive.MajorityVote)(**self._settings())

    def applied_to(self, strategy: S) -> S:
        """Return a saved strategy with the settings that flags give."""
        heat = "start" if isinstance(strategy, votive.AdaptiveTemperature) else "temperature"
        return cast(S, replace(cast(Any, strategy), **self._settings(heat)))

    def _settings(self, heat: str = "temperature") -> dict[str, Any]:
        given = {"samples": self.samples, heat: self.temperature}
        settings = {name: value for name, value in given.items() if value is not None}
        return settings if self.stop is None else {**settings, "stop": _stop_rule(self.stop)}


@dataclass(frozen=True)
class StrategyFlags(StrategySettings):
    """The flags of a command that uses one strategy."""

    strategy: StrategyName | None = flag(
        "By default adaptive; for several models, entropy that yields to a majority."
    )
    threshold_n: ThresholdN | None = shared.THRESHOLD_N

    @property
    def names_strategy(self) -> bool:
        return bool(self.strategy or self.weights or self.probabilities)

    @property
    def changes_strategy(self) -> bool:
        return self.names_strategy or bool(self._settings())

    def strategy_words(self) -> list[str]:
        """Write these flags again, for another command that must use the same strategy."""
        names = ("strategy", *(field.name for field in fields(StrategyFlags)))
        return flag_words({name: getattr(self, name) for name in names})


def with_threshold_n(strategy: Strategy, threshold_n: ThresholdN | None) -> Strategy:
    """Apply `--threshold-n` to an adaptive strategy, and leave any other as it is."""
    if threshold_n is None or not isinstance(strategy, votive.AdaptiveTemperature):
        return strategy
    return replace(strategy, threshold_n=threshold_n)


def _stop_rule(rule: str) -> StopRule | None:
    try:
        match rule.lower().split(":"):
            case ["none"]:
                return None
            case ["lead", k]:
                return votive.Lead(int(k))
            case ["beta"]:
                return votive.BetaPosterior()
            case ["beta", level]:
                return votive.BetaPosterior(float(level))
    except ValueError:
        pass
    raise ConfigError(f"Unknown stop rule {rule!r}. Write lead:4, beta:0.95 or none.")


@dataclass(frozen=True)
class VoterFlags(StrategyFlags, SamplingFlags):
    """All the flags of a Voter."""

    PANEL = "Checks and limits on each vote"

    claims: bool = switch("Check each claim of the reply.")
    unsupported: Unsupported | None = flag("What becomes of a claim that fails; implies --claims.")
    calibration: str | None = flag("A file from `votive calibrate`, or 'default'.", "FILE")
    min_confidence: float | None = flag("Abstain if the confidence is below this.", "P")
    timeout: float | None = flag("End a vote after this long, and use the votes so far.", "SECONDS")
    token_budget: int | None = flag("End a vote after this many tokens.", "TOKENS")
    max_cost: float | None = flag("End a vote before it costs more than this.", "DOLLARS")

    @property
    def checks_claims(self) -> bool:
        return self.claims or self.unsupported is not None

    def build(self, text: Sequence[str] | None = None, gold: str | None = None) -> Voter:
        # These flags come second, as each is checked against the rest of the Voter.
        voter = super().build(text, gold)
        if self.probabilities and not voter.answer.labels:
            raise ConfigError("--probabilities scores options, so give them with --choice.")
        changes = _given(
            self, "timeout", "token_budget", "max_cost", "calibration", "min_confidence"
        )
        if self.calibration == "default":
            changes["calibration"] = votive.Calibration.default()
        if self.checks_claims:
            judge = self.judge_of(self.backend)
            changes["claims"] = votive.ClaimCheck(judge, **_given(self, "unsupported"))
        if self.changes_strategy:
            changes["strategy"] = self._strategy(voter)
        if self.threshold_n is not None:
            strategy = changes.get("strategy", voter.strategy)
            if not isinstance(strategy, votive.AdaptiveTemperature):
                raise ConfigError("--threshold-n goes with --strategy adaptive.")
            changes["strategy"] = replace(strategy, threshold_n=self.threshold_n)
        return voter.replace(**changes) if changes else voter

    def _strategy(self, voter: Voter) -> Strategy:
        if self.names_strategy:
            return self.make(self.strategy, len(voter.models))
        if self.voter:
            return self.applied_to(voter.strategy)
        return self.make("majority" if self.checks_claims else None, len(voter.models))
