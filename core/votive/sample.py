"""The small frozen values of an exchange with a model: its messages, replies and usage."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WrapSerializer
from pydantic_core import PydanticSerializationError, to_jsonable_python
from typing_extensions import TypeVar

from votive.errors import InputError
from votive.support.checks import encodable
from votive.support.images import Image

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


Role = Literal["system", "user", "assistant", "tool"]

CACHE_MARKERS = "cache_markers"
"""The key in `Message.extra` of prompt-cache markers, as `(text before it, marker)` pairs."""

ATTACHMENTS = "attachments"
"""The key in `Message.extra` of the Feature that a backend needs for the audio, video or files that
the message holds. They are kept as a framework's own blocks, elsewhere in `extra`."""

PROPOSAL = "proposal"
"""The key in `Message.extra` of what a verifier is asked about, by which its reply is recorded."""

FORMERLY = "formerly"
"""The key in `Message.extra` of what an earlier release wrote in place of a judge's prompt."""

_ROLE_ALIASES = {"developer": "system", "human": "user", "ai": "assistant"}
_MARKERS = ("cache_control", "prompt_cache_breakpoint")


@dataclass(frozen=True)
class Message:
    """One turn of a conversation. `extra` carries back what `Sample.extra` gave."""

    role: Role
    content: str = ""
    images: tuple[Image, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.role not in get_args(Role):
            raise InputError(
                f"A message's role must be system, user, assistant or tool, not {self.role!r}."
            )
        if not isinstance(self.content, str):
            raise InputError(
                f"A Message's content must be a string, not {type(self.content).__name__}."
            )
        object.__setattr__(self, "images", tuple(map(Image.load, self.images)))
        object.__setattr__(self, "tool_calls", tuple(self.tool_calls))

    @classmethod
    def parse(cls, source: object) -> Message:
        """Take a Message, a `(role, content)` pair or a chat-completions dict."""
        if isinstance(source, Message):
            return source
        if isinstance(source, tuple | list) and len(source) == 2:
            source = {"role": source[0], "content": source[1]}
        if not isinstance(source, Mapping) or not isinstance(source.get("role"), str):
            raise InputError(
                "A message must be a Message, a (role, content) pair or a dict with 'role' and "
                f"'content', not {source!r:.80}."
            )
        text, images, extra = _split_content(source)
        return cls(
            role=_ROLE_ALIASES.get(source["role"], source["role"]),  # type: ignore[arg-type]
            content=text,
            images=images,
            tool_calls=tuple(map(_parse_tool_call, source.get("tool_calls") or ())),
            tool_call_id=source.get("tool_call_id"),
            name=source.get("name"),
            extra=extra,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the message as chat-completions APIs take it."""
        message: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.images:
            message["content"] = [
                *({"type": "image_url", "image_url": {"url": i.as_url}} for i in self.images),
                *([{"type": "text", "text": self.content}] if self.content else []),
            ]
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id or f"call_{index}",
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
                }
                for index, call in enumerate(self.tool_calls)
            ]
        if self.tool_call_id is not None:
            message["tool_call_id"] = self.tool_call_id
        if self.name is not None:
            message["name"] = self.name
        return message


def _split_content(source: Mapping[str, Any]) -> tuple[str, tuple[Image, ...], dict[str, Any]]:
    """Return a message's text, its images, and any prompt-cache markers on it or on its parts."""
    content = source.get("content")
    parts = content if isinstance(content, Sequence) and not isinstance(content, str) else [content]
    texts: list[str] = []
    images, markers = [], []
    for part in (*(() if content is None else parts), source):
        match part:
            case _ if part is source:
                pass
            case str(text) | {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
                # Messages often come from a network, so they must not name local files.
                if not url[:8].lower().startswith(("http://", "https://", "data:")):
                    raise InputError(
                        f"An image_url must be an http(s) or data URL, not {url!r:.80}. "
                        "Give a file with images=[path]."
                    )
                images.append(Image.load(url))
            case _:
                raise InputError(f"A message can hold text and images, not {part!r:.80}.")
        if isinstance(part, Mapping) and (marker := {n: part[n] for n in _MARKERS if part.get(n)}):
            markers.append(("\n".join(texts), marker))
    return "\n".join(texts), tuple(images), {CACHE_MARKERS: markers} if markers else {}


def _parse_tool_call(call: Any) -> ToolCall:
    try:
        function = call["function"]
        arguments = function.get("arguments") or {}
        if isinstance(arguments, str):
            arguments = json.loads(arguments)
        return ToolCall(name=function["name"], arguments=arguments, id=call.get("id"))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(
            f"A tool call needs a function with a name and JSON arguments, not {call!r:.80}."
        ) from None
