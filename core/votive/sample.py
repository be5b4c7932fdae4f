"""The small frozen values that pass between backends, the Voter and the Result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Generic

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WrapSerializer
from pydantic_core import PydanticSerializationError, to_jsonable_python
from typing_extensions import TypeVar

from votive.support.surrogates import encodable

T = TypeVar("T", default=Any)

TIMED_OUT = "timeout"
"""The `finish_reason` of a sample that stands for a reply which took too long."""

# What a provider sent must not keep a paid-for Result from being saved.
_Text = Annotated[str, AfterValidator(encodable)]
_Object = Annotated[dict[str, Any], AfterValidator(encodable)]


def _as_json(value: object, serialize: Callable[[object], object]) -> object:
    # A user's own answer type may give any object, and a paid-for Result must still be saved.
    value = encodable(value) if type(value) in (dict, list) else value
    try:
        return encodable(serialize(value))
    except PydanticSerializationError:
        return to_jsonable_python(value, fallback=str)


Answer = Annotated[T | None, WrapSerializer(_as_json, when_used="json")]


class Frozen(BaseModel):
    """An immutable model whose schema is built on first use, to keep `import votive` quick."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle cannot find a class such as Result[int] by its name.
        generic = self.__pydantic_generic_metadata__
        return _blank, (generic["origin"] or type(self), generic["args"]), self.__getstate__()


def _blank(model: Any, arguments: tuple[Any, ...]) -> object:
    return object.__new__(model[arguments] if arguments else model)


class Usage(Frozen):
    """Counts what was spent. `requests` were answered and billed; `failed_requests` were not."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    failed_requests: int = 0
    cached_tokens: int = 0
    """The part of `input_tokens` that was read from the provider's prompt cache."""
    cache_write_tokens: int = 0
    """The part of `input_tokens` that was written to that cache."""
    reasoning_tokens: int = 0
    """The part of `output_tokens` that the model spent on thinking."""
    cache_write_1h_tokens: int = Field(default=0, exclude_if=lambda count: not count)
    """The part of `cache_write_tokens` that is kept for an hour, at a higher price."""
    batch_requests: int = Field(default=0, exclude_if=lambda count: not count)
    """The part of `requests` that went through a batch API, at half the price."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        theirs = vars(other)
        return Usage(**{name: count + theirs[name] for name, count in vars(self).items()})


class Caveat(Frozen):
    """An entry of `Result.warnings`. Programs should test `code`, which is stable."""

    code: str
    message: _Text

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class ToolCall(Frozen):
    """A model's request to run a tool. `id` is the provider's, and plays no part in a vote."""

    name: _Text
    arguments: _Object = Field(default_factory=dict)
    id: _Text | None = None


class Sample(Frozen, Generic[T]):
    """One reply. A backend gives the first group of fields, and the Voter adds the second."""

    text: _Text
    temperature: float | None = None
    """The temperature that was really applied; None if the model would not take one."""
    cut_off: bool = False
    """The reply was ended by a token limit or by the provider, not by the model."""
    finish_reason: _Text | None = None
    """The provider's reason for ending the reply, if that was not an ordinary stop."""
    refused: bool = False
    """The provider flagged the reply as a refusal, or its content filter blocked it."""
    reasoning: _Text | None = None
    """Thinking that came apart from the reply. It is never read for an answer."""
    tool_calls: tuple[ToolCall, ...] = ()
    output_tokens: int | None = None
    logprob: float | None = None
    """The mean log-probability of the reply's tokens, where the backend gives it."""
    probabilities: dict[str, float] | None = None
    """For a Request with `options`: each label's probability, not renormalised."""
    extra: _Object = Field(default_factory=dict)
    """JSON values that a backend needs back if this reply joins a conversation."""

    variant: int | None = None
    """The index of the order of options that it was shown, if the answer type rotates them."""
    restated: _Text | None = None
    """The reader model's restatement of a reply that could not be read."""
    answer: Answer[T] = None
    model: str = ""
    round: int = 0
    """The round that drew it, from 1."""
    candidate: int | None = None
    """The index in `Result.candidates` that it voted for; None if it was unreadable."""
