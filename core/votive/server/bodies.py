"""The request bodies. Only the fields listed here ever reach a Voter or a provider."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from votive.question import Mode
from votive.server.answer_spec import AnswerSpec, SimpleType


class Function(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(BaseModel):
    """A function that the client runs. A provider's built-in tools are not taken."""

    type: Literal["function"]
    function: Function


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class VoteOptions(BaseModel):
    """What a chat request can say about the vote."""

    model_config = ConfigDict(extra="forbid")

    context: list[str] | None = Field(default=None, description="Passages to add to the prompt.")
    passages: list[str] | None = Field(
        default=None, description="Passages that the prompt already holds."
    )
    compare: dict[str, Mode] | None = Field(
        default=None, description="How to compare single arguments."
    )
    min_confidence: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Abstain below this, or below the server's own if higher.",
    )


class ChatRequest(BaseModel):
    """A chat completion request. Other fields, such as `temperature`, are ignored."""

    model_config = ConfigDict(
        extra="allow",
        json_schema_extra={
            "examples": [{"messages": [{"role": "user", "content": "What is 12 * 7?"}]}]
        },
    )

    model: str | None = None
    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[Tool] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    response_format: dict[str, Any] | None = None
    stop: str | list[str] | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    n: Literal[1] | None = Field(default=None, description="A vote gives one reply.")
    user: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    votive: VoteOptions | None = None


class AskRequest(BaseModel):
    """One question, which is answered with the whole Result."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"examples": [{"question": "What is 12 * 7?", "answer": "number"}]},
    )

    model: str | None = None
    question: str
    answer: SimpleType | AnswerSpec | None = Field(
        default=None, description="By default, the model's own."
    )
    context: list[str] | None = Field(default=None, description="Passages to answer from.")
    images: list[str] = Field(default=[], description="Images as data URLs.")
