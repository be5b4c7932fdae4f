"""Build a Question from a LlamaIndex prompt template, a query and passages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

from llama_index.core.prompts import BasePromptTemplate, PromptTemplate, SelectorPromptTemplate
from llama_index.core.prompts.prompt_type import PromptType
from llama_index.core.query_engine.citation_query_engine import CITATION_QA_TEMPLATE
from llama_index.core.schema import QueryBundle
from llama_index.votive.messages import from_chat
from llama_index.votive.passages import Passage

from votive import AnswerType, ConfigError, InputError, Question

# The wording of `Voter.ask(context=...)`, so that a calibration fitted there holds here.
DEFAULT_TEMPLATE = PromptTemplate(
    "Context:\n{context_str}\n\nQuestion: {query_str}", prompt_type=PromptType.QUESTION_ANSWER
)

_answer: ContextVar[AnswerType[Any] | None] = ContextVar("answer", default=None)


@contextmanager
def answering(answer: AnswerType[Any] | None) -> Iterator[None]:
    """Set the answer type for the queries in this block, since a query has no field for it."""
    token = _answer.set(answer)
    try:
        yield
    finally:
        _answer.reset(token)


def checked_template(template: object) -> BasePromptTemplate:
    if isinstance(template, str):
        template = PromptTemplate(template)
    if not isinstance(template, BasePromptTemplate):
        raise ConfigError(
            f"text_qa_template must be a prompt template or a string, not {template!r:.80}."
        )
    used = template.select() if isinstance(template, SelectorPromptTemplate) else template
    for name in ("context_str", "query_str"):
        # A function mapping is given both, and may place them under any name.
        known = (used.template_var_mappings or {}).get(name, name) in used.template_vars
        if not known and not used.function_mappings:
            raise ConfigError(
                f"text_qa_template has no {{{name}}}, so the models would not see it. "
                f"Its variables are {sorted(used.template_vars)}."
            )
    return template


def checked_query(query: object) -> str:
    """Return the text of a string or a QueryBundle, and refuse an empty one."""
    if isinstance(query, QueryBundle):
        query = query.query_str
    if not isinstance(query, str) or not query.strip():
        raise InputError(f"The query must be a question in words, not {query!r:.80}.")
    return query


def question_for(
    template: BasePromptTemplate,
    query: str,
    variables: Mapping[str, Any],
    passages: Sequence[Passage],
) -> Question:
    if not passages:
        return Question(query, context=[])
    numbers = count(1)
    texts = [
        f"[Image {next(numbers)}]\n{passage.text}".strip() if passage.image else passage.text
        for passage in passages
    ]
    if template is DEFAULT_TEMPLATE and _are_numbered(passages):
        # CitationQueryEngine gives its instruction to cite only to a synthesizer that it builds.
        template = CITATION_QA_TEMPLATE
    chat = template.format_messages(
        **{**variables, "context_str": "\n\n".join(texts), "query_str": query}
    )
    images = [passage.image for passage in passages if passage.image]
    turns = [from_chat(turn) for turn in chat]
    return Question(turns, answer=_answer.get(), images=images, passages=texts, asked=query)


def _are_numbered(passages: Sequence[Passage]) -> bool:
    return all(
        passage.body.startswith(f"Source {number}:\n") for number, passage in enumerate(passages, 1)
    )
