"""Check a Voter's settings once, and build each question's Request from them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from votive.answers.base import AnswerType
from votive.answers.text import Prose
from votive.backends.base import Backend, Request
from votive.backends.spec import as_backend
from votive.confidence.settle import Policy
from votive.errors import ConfigError, InputError
from votive.events import Event
from votive.parsing.final_answer import final_answer
from votive.question import Question, check_answer_type, prior_of
from votive.result import BEST_CLAIM, Evidence, Result, as_text
from votive.sample import ATTACHMENTS, Message, Usage
from votive.strategies.base import Strategy
from votive.support.checks import check_count, check_number, make_plain

if TYPE_CHECKING:
    from votive.claims.review import Review
    from votive.claims.rules import ClaimRules
    from votive.confidence.calibration import Calibration

Asker: TypeAlias = "AnswerType[Any] | ClaimRules"
Examples = tuple[tuple[str, str], ...]

# Validating these would build pydantic's schema, which slows the import of Voter.
NO_USAGE = Usage.model_construct()
TYPICAL_REQUEST = Usage.model_construct(requests=1, input_tokens=1000, output_tokens=300)

_ROOM_FOR_JSON = 64


class VoteLog(Protocol):
    def add(self, config: Config, question: Question, result: Result[Any]) -> None: ...


@dataclass(frozen=True, eq=False)
class Config:
    models: tuple[Backend[Any], ...]
    answer: AnswerType[Any]
    strategy: Strategy
    _: KW_ONLY
    reasoning: bool = True
    max_tokens: int | None = None
    seed: int | None = None
    timeout: float | None = None
    token_budget: int | None = None
    calibration: Calibration | None = None
    min_confidence: float | None = None
    on_event: Callable[[Event], object] | None = None
    max_cost: float | None = None
    reader: Backend[Any] | None = None
    claims: ClaimRules | None = None
    verify: Backend[Any] | bool = False
    system: str | None = None
    task: str | None = None
    examples: Examples = ()
    log: VoteLog | None = None
    defaults: frozenset[str] = frozenset()
    """The settings whose value the Voter chose, and not its user."""
    judges: dict[str, Backend[Any]] = field(default_factory=dict, init=False)
    """The backend of each judge that was named by a string."""

    def __post_init__(self) -> None:
        make_plain(self)
        check_answer_type(self.answer)
        is_sync = callable(self.on_event) and not inspect.iscoroutinefunction(self.on_event)
        for name, is_valid, wanted in (
            ("strategy", isinstance(self.strategy, Strategy), "a strategy such as MajorityVote(8)"),
            ("reasoning", self.reasoning in (True, False), "True or False"),
            ("seed", isinstance(self.seed, int | None), "a whole number or None"),
            ("on_event", is_sync or self.on_event is None, "a plain function that takes an event"),
            ("system", isinstance(self.system, str | None), "a string or None"),
            ("task", isinstance(self.task, str | None), "a string or None"),
        ):
            if not is_valid:
                raise ConfigError(f"{name} must be {wanted}, not {getattr(self, name)!r:.80}.")
        samples = getattr(self.strategy, "samples", None)
        check_count(f"{type(self.strategy).__name__}.samples", samples)
        self.strategy.check(self.names)
        for name in ("max_tokens", "token_budget"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.timeout is not None:
            check_number("timeout, in seconds,", self.timeout, least=0.001)
        if self.max_cost is not None:
            check_number("max_cost, in dollars,", self.max_cost)
        if self.min_confidence is not None:
            self._check_reachable(self.min_confidence)
        check_readable(self.examples, self.answer, self.reasoning)
        if self.claims is not None:
            self.judge(self.claims)
        for backend in filter(None, (*self.models, self.judge(self.answer), self.verifier)):
            self.check_priced(backend)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The models' names, made distinct with "#2", "#3" and so on."""
        names = [model.name for model in self.models]
        numbered = ((name, names[: at + 1].count(name)) for at, name in enumerate(names))
        return tuple(f"{name}#{number}" if number > 1 else name for name, number in numbered)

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

    def price(self, backend: Backend[Any], usage: Usage) -> float | None:
        """Return the dollars of one request. The strategy's prices come before the backend's."""
        if backend in self.models:
            spent = [NO_USAGE] * len(self.models)
            spent[self.models.index(backend)] = usage
            if (stated := self.strategy.cost(self.names, spent)) is not None:
                return stated
        return backend.cost_of(usage)

    def check_priced(self, backend: Backend[Any]) -> None:
        if self.max_cost is not None and self.price(backend, TYPICAL_REQUEST) is None:
            raise ConfigError(
                f"max_cost needs the price of {backend.name}, which is not known. Give its backend "
                "price=Price(input, output), in dollars per million tokens, or use token_budget."
            )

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

        examples = example_turns(self.examples, self.answer, reasoning=False)
        prompt = self._messages(replace(question, context=None), "", examples)
        return Review(self.claims, question, prompt, question.answer or self.answer)

    def request(self, question: Question, *, scored: bool = False) -> Request:
        """Build what the models are sent. A `scored` request asks for an option's label alone."""
        answer, grounded = question.answer or self.answer, question.has_context
        reasoning = self.reasoning and not scored
        instruction = answer.instruct(reasoning=reasoning, grounded=grounded and not scored)
        examples = example_turns(self.examples, answer, reasoning)
        messages = self._messages(question, instruction, examples)
        opens = (self.system or self.task or examples) and messages[0].role == "system"
        # An optional schema would crowd out tool calls, and JSON needs more room than a label.
        tight = question.stop or (self.max_tokens or _ROOM_FOR_JSON) < _ROOM_FOR_JSON
        free = bool(reasoning or scored or question.tools)
        return Request(
            messages,
            shared_turns=bool(opens) + len(examples),
            max_tokens=self.max_tokens,
            stop=tuple(question.stop),
            tools=tuple(question.tools),
            tool_choice=question.tool_choice,
            schema=answer.reply_schema(reasoning=free or bool(tight), grounded=grounded),
            options=tuple(answer.labels) if scored else (),
            question_id=question.id,
            purpose="plain" if prior_of(question).is_plain else "vote",
            provider_settings=question.provider_settings or {},
            allowed_replies=() if free else answer.allowed_replies(grounded=grounded),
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

    def _messages(
        self, question: Question, instruction: str, examples: Sequence[Message]
    ) -> tuple[Message, ...]:
        """Build the chat for one question.

        With a task or examples, the instruction moves to the system message. All questions then
        start with the same text, which a provider's cache or the local backend computes once.
        """
        leads = self.task or examples or (instruction and prior_of(question).instructs_in_system)
        turns = question.messages("" if leads else instruction)
        if not (leads or self.system):
            return turns
        own = turns[0] if turns[0].role == "system" else Message("system")
        parts = (self.system, own.content, self.task, instruction if leads else None)
        opening = replace(own, content="\n\n".join(filter(None, parts)))
        rest = turns[1:] if own is turns[0] else turns
        return (*([opening] if opening.content else []), *examples, *rest)

    def _check_reachable(self, least: float) -> None:
        check_number("min_confidence", least, most=1)
        if (best := self.highest_confidence(verified=1.0 if self.verify else None)) >= least:
            return
        if self.checks_prose:
            raise ConfigError(f"min_confidence={least} is over the {best:.3f} of a claim at best.")
        budget = self.strategy.budget(len(self.models))
        raise ConfigError(
            f"min_confidence={least} can never be reached: even a unanimous vote of "
            f"{budget} samples gives {best:.3f}. Lower it, or allow more samples."
        )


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
