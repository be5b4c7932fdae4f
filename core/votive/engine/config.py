"""Check a Voter's settings once, and build each question's Request from them."""

from __future__ import annotations

import inspect
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from votive.answers.base import AnswerType
from votive.answers.prose import Prose
from votive.backends.base import Backend, Request
from votive.backends.spec import as_backend
from votive.confidence.settle import Policy
from votive.engine.limits import TYPICAL_REQUEST, Limits, check_priced
from votive.errors import ConfigError, InputError
from votive.events import Event
from votive.message import ATTACHMENTS, Message
from votive.parsing.final_answer import final_answer
from votive.question import Question, check_answer_type, prior_of
from votive.result import BEST_CLAIM, Evidence, Result, as_text
from votive.sample import Usage
from votive.strategies.base import Strategy
from votive.support.checks import check_count, check_number, make_plain

if TYPE_CHECKING:
    from votive.claims.review import Review
    from votive.claims.rules import ClaimRules
    from votive.confidence.calibration import Calibration

Asker: TypeAlias = "AnswerType[Any] | ClaimRules"

_NOTHING = Usage.model_construct()

_ROOM_FOR_JSON = 64


class VoteLog(Protocol):
    def add(self, config: Config, question: Question, result: Result[Any]) -> None: ...


@dataclass(frozen=True, eq=False)
class Config:
    models: tuple[Backend[Any], ...]
    answer: AnswerType[Any]
    strategy: Strategy
    reasoning: bool
    max_tokens: int | None
    seed: int | None
    timeout: float | None
    token_budget: int | None
    calibration: Calibration | None
    min_confidence: float | None
    on_event: Callable[[Event], object] | None
    max_cost: float | None
    reader: Backend[Any] | None
    claims: ClaimRules | None
    verify: Backend[Any] | bool
    system: str | None
    task: str | None
    examples: Examples
    log: VoteLog | None
    defaults: frozenset[str]
    """The settings whose value the Voter chose, and not its user."""
    judges: dict[str, Backend[Any]] = field(default_factory=dict, init=False)
    """The backend of each judge that was named by a string."""

    def __post_init__(self) -> None:
        make_plain(self)
        check_answer_type(self.answer)
        if not isinstance(self.strategy, Strategy):
            raise ConfigError(
                f"strategy must be a strategy such as MajorityVote(8), not {self.strategy!r:.80}."
            )
        name = type(self.strategy).__name__
        check_count(f"{name}.samples", getattr(self.strategy, "samples", None))
        self.strategy.check(self.names)
        if self.reasoning not in (True, False):
            raise ConfigError(f"reasoning must be True or False, not {self.reasoning!r:.80}.")
        for name in ("max_tokens", "token_budget"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.seed is not None and not isinstance(self.seed, int):
            raise ConfigError(f"seed must be a whole number or None, not {self.seed!r}.")
        if self.timeout is not None:
            check_number("timeout, in seconds,", self.timeout, least=0.001)
        if self.max_cost is not None:
            check_number("max_cost, in dollars,", self.max_cost)
        if self.min_confidence is not None:
            self._check_reachable(self.min_confidence)
        if self.on_event is not None and (
            not callable(self.on_event) or inspect.iscoroutinefunction(self.on_event)
        ):
            raise ConfigError(
                f"on_event must be a plain function that takes an event, not {self.on_event!r:.80}."
            )
        for name in ("system", "task"):
            if not isinstance(text := getattr(self, name), str | None):
                raise ConfigError(f"{name} must be a string or None, not {text!r:.80}.")
        check_readable(self.examples, self.answer, self.reasoning)
        judge = self.judge(self.answer)
        if self.claims is not None:
            self.judge(self.claims)
        if self.max_cost is not None:
            for backend in filter(None, (*self.models, judge, self.verifier)):
                check_priced(backend, self.price)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The models' names, made distinct with "#2", "#3" and so on."""
        seen: Counter[str] = Counter()
        names = []
        for model in self.models:
            seen[model.name] += 1
            names.append(model.name + (f"#{seen[model.name]}" if seen[model.name] > 1 else ""))
        return tuple(names)

    @property
    def verifier(self) -> Backend[Any] | None:
        return self.models[0] if self.verify is True else self.verify or None

    @cached_property
    def description(self) -> str:
        return self.strategy.describe()

    @cached_property
    def typical_prices(self) -> tuple[float | None, ...]:
        return tuple(self.price(model, TYPICAL_REQUEST) for model in self.models)

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.calibration, self.min_confidence)

    @property
    def checks_prose(self) -> bool:
        """Tell if the confidence is that of the claims alone, and owes nothing to a vote."""
        return self.claims is not None and isinstance(self.answer, Prose)

    @cached_property
    def counts_decide(self) -> bool:
        """Tell if counts alone show whether a vote can meet `min_confidence`."""
        if self.checks_prose:
            return False
        if self.verify:
            return not self.needs_approval
        return self.calibration is None or not (self.claims or self.calibration.signals)

    @cached_property
    def needs_approval(self) -> bool:
        """Tell if a verifier may lift a vote over `min_confidence`.

        It may not rescue a split vote, where a clear one would have met the threshold.
        """
        size = self.strategy.budget(len(self.models))
        is_met = self.policy.confident(size, 0, size)
        return bool(self.verify and (self.calibration or not is_met))

    def highest_confidence(self, verified: float | None) -> float:
        """Return the confidence of a unanimous vote, with this score from the verifier."""
        claims, options = None if self.claims is None else BEST_CLAIM, self.answer.option_count
        best = Evidence(claims=claims, options=options, verified=verified)
        sizes = [0] if self.checks_prose else range(1, self.strategy.budget(len(self.models)) + 1)
        if self.calibration and self.calibration.signals:
            return self.calibration.highest
        return max(
            self.policy.confidence(best.model_copy(update={"votes": n, "samples": n}))
            for n in sizes
        )

    def limits(self, job_ended: threading.Event | None = None) -> Limits:
        """Start a question's deadline and budgets."""
        return Limits(
            self.timeout, self.token_budget, job_ended, self.max_cost, self.models, self.price
        )

    def price(self, backend: Backend[Any], usage: Usage) -> float | None:
        """Return the dollars of one request. The strategy's prices come before the backend's."""
        if backend in self.models:
            spent = [_NOTHING] * len(self.models)
            spent[self.models.index(backend)] = usage
            if (stated := self.strategy.cost(self.names, spent)) is not None:
                return stated
        return backend.cost_of(usage)

    def judge(self, asker: Asker) -> Backend[Any]:
        """Find the model that answers the Consult steps of `asker`."""
        model = asker.judge_model
        if isinstance(model, str):
            if model not in self.judges:
                self.judges[model] = as_backend(model)
            return self.judges[model]
        return self.models[0] if model is None else as_backend(model)

    def review(self, question: Question) -> Review | None:
        """Start the check of a question's claims, if they are checked."""
        if self.claims is None:
            return None
        from votive.claims.review import Review

        bare = replace(question, context=None)
        examples = example_turns(self.examples, self.answer, reasoning=False)
        prompt = task_messages(bare, "", self.system, self.task, examples)
        return Review(self.claims, question, prompt, question.answer or self.answer)

    def request(self, question: Question, *, scored: bool = False) -> Request:
        """Build what the models are sent. A `scored` request asks for an option's label alone."""
        answer = question.answer or self.answer
        reasoning = self.reasoning and not scored
        instruction = answer.instruct(
            reasoning=reasoning, grounded=question.has_context and not scored
        )
        examples = example_turns(self.examples, answer, reasoning)
        free = reasoning or scored or question.tools
        messages = task_messages(question, instruction, self.system, self.task, examples)
        opens = (self.system or self.task or examples) and messages[0].role == "system"
        return Request(
            messages,
            shared_turns=bool(opens) + len(examples),
            max_tokens=self.max_tokens,
            stop=tuple(question.stop),
            tools=tuple(question.tools),
            tool_choice=question.tool_choice,
            schema=self._schema(answer, question, scored=scored),
            options=tuple(answer.labels) if scored else (),
            question_id=question.id,
            purpose="plain" if prior_of(question).is_plain else "vote",
            provider_settings=question.provider_settings or {},
            allowed_replies=() if free else answer.allowed_replies(grounded=question.has_context),
        )

    def variant_requests(self, question: Question) -> list[Request]:
        """Build one Request for each form of an answer type that has several."""
        forms = (question.answer or self.answer).variants()
        return [
            replace(self.request(replace(question, answer=form)), variant=index)
            for index, form in enumerate(forms if len(forms) > 1 else ())
        ]

    def checked_request(self, question: Question) -> Request:
        """Build the Request, and refuse it if a model cannot take its images or tools."""
        request = self.request(question)
        for model in filter(None, (*self.models, self.verifier)):
            if "images" not in model.supports and any(turn.images for turn in request.messages):
                raise InputError(f"{model.name} does not take images. Use a vision model.")
        for model in self.models:
            for turn in request.messages:
                if (needs := turn.extra.get(ATTACHMENTS)) and needs not in model.supports:
                    raise InputError(
                        f"{model.name} takes only text and images. Audio, video and files pass "
                        "through to a model of the framework whose message holds them."
                    )
            if "tools" not in model.supports and request.tools:
                raise InputError(
                    f"{model.name} does not take tools. Use a model with tool calling."
                )
        return request

    def _schema(
        self, answer: AnswerType[Any], question: Question, *, scored: bool
    ) -> Mapping[str, Any] | None:
        # An optional schema would crowd out tool calls, and JSON needs more room than a label.
        tight = question.stop or (self.max_tokens or _ROOM_FOR_JSON) < _ROOM_FOR_JSON
        free = bool(self.reasoning or scored or tight or question.tools)
        return answer.reply_schema(reasoning=free, grounded=question.has_context)

    def _check_reachable(self, min_confidence: float) -> None:
        check_number("min_confidence", min_confidence, most=1)
        budget = self.strategy.budget(len(self.models))
        best = self.highest_confidence(verified=1.0 if self.verify else None)
        if best < min_confidence and self.checks_prose:
            raise ConfigError(
                f"min_confidence={min_confidence} is over the {best:.3f} of a claim at best."
            )
        if best < min_confidence:
            raise ConfigError(
                f"min_confidence={min_confidence} can never be reached: even a unanimous vote of "
                f"{budget} samples gives {best:.3f}. Lower it, or allow more samples."
            )


Examples = tuple[tuple[str, str], ...]


def checked_examples(examples: object) -> Examples:
    """Return `(input, answer)` pairs of strings, from pairs or from a dict of inputs to answers."""
    pairs = examples.items() if isinstance(examples, Mapping) else examples
    if isinstance(pairs, str) or not isinstance(pairs, Iterable):
        raise ConfigError(f"examples must be (input, answer) pairs, not {examples!r:.80}.")
    checked = []
    for pair in pairs:
        match pair:
            case (str(text), answer) if text.strip() and as_text(answer).strip():
                checked.append((text, as_text(answer)))
            case _:
                raise ConfigError(f"An example must be an (input, answer) pair, not {pair!r:.80}.")
    return tuple(checked)


def example_turns(examples: Examples, answer: AnswerType[Any], reasoning: bool) -> list[Message]:
    """Write the examples as a chat, with each reply in the form that `answer` asks for."""
    marked = reasoning and "Answer:" in answer.instruct(reasoning=True, grounded=False)
    turns = []
    for text, given in examples:
        reply = f"Answer: {given}" if marked and final_answer(given) is None else given
        turns += [Message("user", text), Message("assistant", reply)]
    return turns


def check_readable(examples: Examples, answer: AnswerType[Any], reasoning: bool) -> None:
    """Refuse an example that would teach the model to give a reply that cannot vote."""
    replies = example_turns(examples, answer, reasoning)[1::2]
    for number, reply in enumerate(replies, 1):
        if answer.read(reply.content) is None:
            raise ConfigError(
                f"The answer of example {number}, {examples[number - 1][1]!r:.80}, cannot be read "
                f"as {answer!r:.120}."
            )


def task_messages(
    question: Question,
    instruction: str,
    system: str | None,
    task: str | None,
    examples: Sequence[Message],
) -> tuple[Message, ...]:
    """Build the chat for one question.

    With a task or examples, the instruction moves to the system message. All questions then start
    with the same text, which a provider's cache or the local backend computes once.
    """
    leads = bool(task or examples or (instruction and prior_of(question).instructs_in_system))
    turns = question.messages("" if leads else instruction)
    if not (leads or system):
        return turns
    own = turns[0] if turns[0].role == "system" else Message("system")
    parts = (system, own.content, task, instruction if leads else None)
    opening = replace(own, content="\n\n".join(filter(None, parts)))
    rest = turns[1:] if own is turns[0] else turns
    return (*([opening] if opening.content else []), *examples, *rest)
