"""The bodies of requests. Only the fields listed here ever reach a Voter or a provider."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from votive.answers.base import AnswerType
from votive.errors import InputError
from votive.question import NamedMode
from votive.storage.descriptions import SimpleType, named_answer

Json = dict[str, Any]

_SETTINGS = {
    "choice": {"options"},
    "multi_choice": {"options"},
    "object": {"schema"},
    "number": {"locale", "tolerance"},
    "date": {"locale"},
}
MAX_OPTIONS = 1000


class Function(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(BaseModel):
    """A function that the client runs. A provider's built-in tools are not taken."""

    type: Literal["function"]
    function: Function


class FlatTool(Function):
    """The same, as the Responses API writes it."""

    type: Literal["function"]


class VoteOptions(BaseModel):
    """What a chat request can say about the vote."""

    model_config = ConfigDict(extra="forbid")

    context: list[str] | None = Field(default=None, description="Passages to add to the prompt.")
    passages: list[str] | None = Field(
        default=None, description="Passages that the prompt already holds."
    )
    compare: dict[str, NamedMode] | None = Field(
        default=None, description="How to compare single arguments."
    )
    min_confidence: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Abstain below this, or below the server's own if higher.",
    )


class VoteRequest(BaseModel):
    model: str | None = None


class ReplyRequest(VoteRequest):
    """The fields that both of OpenAI's APIs have."""

    model_config = ConfigDict(extra="allow")

    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None
    user: str | None = None
    stream: bool | None = None
    votive: VoteOptions | None = None

    def others(self) -> Json:
        return {k: value for k, value in (self.model_extra or {}).items() if value is not None}


class ChatRequest(ReplyRequest):
    """A chat completion request. Other fields, such as `temperature`, are ignored."""

    messages: list[Json] = Field(min_length=1)
    tools: list[Tool] | None = None
    response_format: Json | None = None
    stop: str | list[str] | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    n: Literal[1] | None = Field(default=None, description="A vote gives one reply.")
    stream_options: Json | None = None


class ResponsesRequest(ReplyRequest):
    """A request to the Responses API. Other fields, such as `temperature`, are ignored."""

    input: str | list[Json]
    instructions: str | None = None
    tools: list[FlatTool] | None = None
    text: Json | None = None
    reasoning: Json | None = Field(default=None, description="Only `summary` is applied.")
    max_output_tokens: int | None = Field(default=None, ge=1)


class AnswerSpec(BaseModel):
    """An answer type, with its settings. It can name no model, file or code."""

    model_config = ConfigDict(extra="forbid")

    type: SimpleType | Literal["choice", "multi_choice", "object"]
    options: list[str] | None = Field(default=None, max_length=MAX_OPTIONS)
    json_schema: dict[str, Any] | None = Field(default=None, alias="schema")
    locale: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]{2,35}$")
    tolerance: float | None = Field(default=None, allow_inf_nan=False)

    def build(self) -> AnswerType[Any]:
        given = self.model_dump(exclude={"type"}, exclude_none=True, by_alias=True)
        if unused := given.keys() - _SETTINGS.get(self.type, set()):
            raise InputError(f"The answer type {self.type} takes no {min(unused)}.")
        if self.type == "object" and self.json_schema is None:
            raise InputError("The answer type object needs a schema.")
        if "choice" in self.type:
            given.setdefault("options", [])
        return named_answer(self.type, **given)


class AskRequest(VoteRequest):
    """One question, which is answered with the whole Result."""

    model_config = ConfigDict(extra="forbid")

    question: str
    answer: SimpleType | AnswerSpec | None = Field(
        default=None, description="By default, the model's own."
    )
    context: list[str] | None = Field(default=None, description="Passages to answer from.")
    images: list[str] = Field(default=[], description="Images as data URLs.")
