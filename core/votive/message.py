"""A chat message, and its translation from and to the common chat-completions form."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from votive.errors import InputError
from votive.sample import ToolCall
from votive.support.images import Image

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
