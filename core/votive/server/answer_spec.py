"""Let a client name an answer type in JSON. It can name no model, file or code."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from votive.answers.base import AnswerType
from votive.errors import InputError
from votive.storage.descriptions import SimpleType, named_answer

_SETTINGS = {
    "choice": {"options"},
    "multi_choice": {"options"},
    "object": {"schema"},
    "number": {"locale", "tolerance"},
    "date": {"locale"},
}
MAX_OPTIONS = 1000


class AnswerSpec(BaseModel):
    """An answer type, with its settings."""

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
