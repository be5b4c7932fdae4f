"""Check a Voter's settings once, and build each question's Request from them.

Equal counts mean other things under another model, prompt or answer type. So every Result names its
setup, and a calibration holds only for the setups of the Results that it was fitted on. Prompts and
options are kept as hashes, as they may be secret.
"""

from __future__ import annotations

import hashlib
import inspect
import json
import re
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
from votive.errors.redaction import without_secret_fields
from votive.events import Event
from votive.parsing.final_answer import final_answer
from votive.question import Question, check_answer_type, prior_of
from votive.result import BEST_CLAIM, Evidence, Result, as_text
from votive.sample import ATTACHMENTS, Caveat, Message, Usage
from votive.strategies.base import Strategy
from votive.support.checks import check_count, check_number, make_plain

if TYPE_CHECKING:
    from votive.claims.review import ClaimRules, Review
    from votive.confidence.calibration import Calibration


Asker: TypeAlias = "AnswerType[Any] | ClaimRules"
Examples = tuple[tuple[str, str], ...]

# Validating these would build pydantic's schema, which slows the import of Voter.
NO_USAGE = Usage.model_construct()
TYPICAL_REQUEST = Usage.model_construct(requests=1, input_tokens=1000, output_tokens=300)

_ROOM_FOR_JSON = 64
_FILES = "audio, video or files, which pass only to a model of the framework that holds them"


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
        images = ["images" for turn in request.messages if turn.images]
        files = [turn.extra[ATTACHMENTS] for turn in request.messages if ATTACHMENTS in turn.extra]
        needs = [*images, *files, *["tools"] * bool(request.tools)]
        for model in filter(None, (*self.models, self.verifier)):
            for feature in needs if model in self.models else images:
                if feature not in model.supports:
                    what = feature if feature in ("images", "tools") else _FILES
                    raise InputError(f"{model.name} does not take {what}. Use a model that does.")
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
        if (best := self.highest_confidence(verified=1.0 if self.verify else None)) < least:
            vote = f"a unanimous vote of {self.strategy.budget(len(self.models))} samples"
            case = "a claim at best" if self.checks_prose else vote
            raise ConfigError(
                f"min_confidence={least} can never be reached: even {case} gives {best:.3f}. "
                f"Lower it{'' if self.checks_prose else ', or allow more samples'}."
            )


def checked_examples(examples: object) -> Examples:
    """Return `(input, answer)` pairs of strings, from pairs or from a dict of inputs to answers."""
    pairs = examples.items() if isinstance(examples, Mapping) else examples
    checked = []
    for pair in pairs if isinstance(pairs, Iterable) and not isinstance(pairs, str) else [pairs]:
        match pair:
            case (str(text), answer) if text.strip() and as_text(answer).strip():
                checked.append((text, as_text(answer)))
            case _:
                raise ConfigError(f"examples must be (input, answer) pairs, not {pair!r:.80}.")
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


_NONE = "none"
_OPTIONS = ("options", "descriptions", "schema", "model")
_REUSE = (
    'To use it all the same, pass calibration.for_any_setup(), or set "on_mismatch" to "apply" in '
    "its file."
)


class MismatchError(ConfigError):
    """A Voter's calibration does not hold for it."""


def setup_of(config: Config, question: Question) -> dict[str, str]:
    """Name what shapes a vote besides its models and its strategy, as `Result.setup` holds it."""
    answer = question.answer or config.answer
    described = _answer_setup(config, answer)
    brought = answer is not config.answer and described != _answer_setup(config, config.answer)
    tools = sorted(str(tool.get("function", tool).get("name")) for tool in question.tools)
    is_checked = config.claims and prior_of(question).reply is not None and question.sources
    return {
        **_voter_setup(config),
        **described,
        "answer type from": "the question" if brought else "the Voter",
        "tools": hashed(tools),
        "system message": hashed(question.system),
        "passages": "given" if question.has_context else _NONE,
        "reply to check": "given" if is_checked else _NONE,
    }


def _voter_setup(config: Config) -> dict[str, str]:
    prompt = [config.system or "", config.task or "", *config.examples]
    sampling = zip(config.names, map(sampling_of, config.models), strict=True)
    checker = _NONE
    if (claims := config.claims) is not None:
        is_local = claims.judge_model is None and claims.judge is not None
        checker = type(claims.judge).__name__ if is_local else config.judge(claims).name
    return {
        "reasoning": "on" if config.reasoning else "off",
        "system, task or examples": hashed(prompt if any(prompt) else None),
        "sampling settings": hashed({name: each for name, each in sampling if each}),
        "claim check": checker,
        "verifier": config.verifier.name if config.verifier else _NONE,
    }


def _answer_setup(config: Config, answer: AnswerType[Any]) -> dict[str, str]:
    spec = answer.for_recording()
    options = {name: spec.pop(name) for name in _OPTIONS if name in spec}
    if "model" in options:  # a pydantic class is described by its name alone
        options = {"schema": answer.schema}
    return {
        "answer type": spec.pop("type"),
        "options or schema": hashed(options),
        "answer type's settings": hashed(spec),
        "judge": _NONE if answer.judge_model is None else config.judge(answer).name,
    }


def sampling_of(model: Backend[Any]) -> dict[str, Any]:
    """Return the backend's settings that affect a sample, by name.

    API keys are left out, as they may be rotated. Other text is hashed, as it may be secret too.
    """
    from votive.engine.traffic import unwrapped  # which would slow the import of Voter

    return {
        name: value if isinstance(value, int | float) else _hash(value)
        for name, value in without_secret_fields(unwrapped(model).sampling, set()).items()
        if value not in (None, {}, [])
    }


def hashed(value: object) -> str:
    return _hash(value) if value else _NONE


def _hash(value: object) -> str:
    """Hash a JSON value. A hash stays as it is, since a replay has only that of the original."""
    if isinstance(value, str) and re.fullmatch(r"hash [0-9a-f]{8}", value):
        return value
    text = json.dumps(value, sort_keys=True, default=lambda other: type(other).__name__)
    return f"hash {hashlib.sha256(text.encode()).hexdigest()[:8]}"


def check_calibration(config: Config) -> None:
    """Refuse a Voter to none of whose questions its calibration would apply."""
    if (calibration := config.calibration) is None or calibration.on_mismatch != "refuse":
        return
    if calibration.is_default:
        if config.min_confidence and (found := _unmeasured(config)):
            raise MismatchError(
                f"The default calibration was not measured on {' or '.join(found)}, so no answer "
                f"could pass min_confidence. Use Calibration.fit, or no calibration. {_REUSE}"
            )
        return
    setup = _voter_setup(config)
    seen = calibration.setup
    # A drop-in sets its own answer type only after its Voter has been built.
    is_drop_in = "answer" in config.defaults and seen.get("answer type") == ("WholeReply",)
    if seen.get("answer type from") == ("the Voter",) and not is_drop_in:
        setup |= _answer_setup(config, config.answer)
    # Without an answer type, each question may bring one that suits the calibration.
    other = [] if "answer" in config.defaults else _other_kind(config, config.answer)
    if found := _differences(config, setup) + other:
        raise MismatchError(
            f"The calibration was fitted on another setup: {'; '.join(found)}. Use that setup, or "
            f"fit again. {_REUSE}"
        )


def policy_for(
    config: Config, question: Question, setup: dict[str, str], lacks_models: bool
) -> tuple[Policy, tuple[Caveat, ...]]:
    """Return the policy of one vote, without a calibration that does not hold for it, and why."""
    if (calibration := config.calibration) is None:
        return config.policy, ()
    applied = calibration.on_mismatch == "apply"
    if calibration.is_default:
        found = _unmeasured(config, question)
        cause = f"The default calibration was not measured on {' or '.join(found)}."
    else:
        found = _differences(config, setup)
        found += ["not every model answered"] * lacks_models
        if not calibration.setup:
            found += _beyond_old_file(config, question, setup)
        cause = f"The calibration may not hold for this vote: {'; '.join(found)}."
    if not found:
        return config.policy, ()
    message = f"{cause} {'It was applied all the same' if applied else 'It was not applied'}."
    note = Caveat(
        code="calibration_unmeasured" if calibration.is_default else "calibration_mismatch",
        message=message,
    )
    uncovered = replace(config.policy, calibration=None, uncovered=True)
    return config.policy if applied else uncovered, (note,)


def _differences(config: Config, setup: dict[str, str]) -> list[str]:
    assert config.calibration is not None
    in_order = config.strategy.asks_in_order
    return config.calibration.differences(
        config.names, config.description, setup, in_order=in_order
    )


def _beyond_old_file(config: Config, question: Question, setup: dict[str, str]) -> list[str]:
    """List what a calibration that holds no setup, as before format 3, cannot vouch for.

    It is taken to be for the Voter's answer type. If the Voter names none, it is for the short
    answers that questions ask for.
    """
    answer = question.answer or config.answer
    is_expected = "answer" in config.defaults and answer.schema is None
    if question.tools or (setup["answer type from"] == "the question" and not is_expected):
        return ["its file is too old to say which answer type or tools it saw, so fit it again"]
    return _other_kind(config, answer)


def _other_kind(config: Config, answer: AnswerType[Any]) -> list[str]:
    """Compare an answer type with the one thing that an old calibration may show of its own."""
    assert config.calibration is not None
    seen = None if config.calibration.setup else config.calibration.saw_options
    if seen in (None, bool(answer.option_count)):
        return []
    return [f"the labelled questions had {'options' if seen else 'open answers'}"]


_OPEN_ANSWERS = ("Math", "Number")
_LOWEST_TEMPERATURE = 0.4
_FEWEST_BILLIONS = 4
# Open models state their size in their name, as in Qwen3-32B or llama3.1:8b. Hosted ones do not, so
# the families that were measured are listed.
_BILLIONS = re.compile(r"(?i)(?<![a-z\d.])(?:\d+x)?(\d+(?:\.\d+)?)b(?![a-z])")
_HOSTED = re.compile(
    r"(?i)(?<![a-z])(?:gpt-?[3-9]|claude|gemini|mistral-large|command-r)(?!.*(?:nano|lite))"
)


def _unmeasured(config: Config, question: Question | None = None) -> list[str]:
    """List what puts a Voter, or its question, outside the scope of the default calibration."""
    temperature = getattr(config.strategy, "temperature", None)
    is_cold = isinstance(temperature, int | float) and temperature < _LOWEST_TEMPERATURE
    name = config.names[0]
    sizes = list(map(float, _BILLIONS.findall(name)))
    is_capable = max(sizes) >= _FEWEST_BILLIONS if sizes else _HOSTED.search(name)
    differences = {
        "replies without reasoning": not config.reasoning,
        "option probabilities": getattr(config.strategy, "probabilities", False),
        f"a temperature under {_LOWEST_TEMPERATURE}": is_cold,
        "verified answers": config.verify,
        "several models": len(config.models) > 1,
        f"{name}, whose name does not show it to be a large model": not is_capable,
    }
    if question is not None:
        answer = question.answer or config.answer
        kind = type(answer).__name__
        differences |= {
            "tool calls": question.tools,
            f"{kind} answers": not (question.tools or answer.option_count or kind in _OPEN_ANSWERS),
            "answers from passages": question.has_context,
            "images": question.images,
        }
    return [words for words, differs in differences.items() if differs]
