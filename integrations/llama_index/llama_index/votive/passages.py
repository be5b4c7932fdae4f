"""Turn a query and its retrieved nodes into a Question that fits every model's context window.

All models see the same passages, in the order given, which is the retriever's ranking. The first
that does not fit is cut, and those after it are dropped. Whole requests are measured, so a
template, an instruction or a list of options of any length is accounted for.
"""

from __future__ import annotations

import base64
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import Any

from llama_index.core.prompts import BasePromptTemplate, PromptTemplate, SelectorPromptTemplate
from llama_index.core.prompts.chat_prompts import CHAT_TEXT_QA_PROMPT
from llama_index.core.prompts.default_prompts import DEFAULT_TEXT_QA_PROMPT
from llama_index.core.prompts.prompt_type import PromptType
from llama_index.core.query_engine.citation_query_engine import CITATION_QA_TEMPLATE
from llama_index.core.schema import (
    BaseNode,
    ImageNode,
    MetadataMode,
    Node,
    NodeWithScore,
    QueryBundle,
    TextNode,
)
from llama_index.votive.backend import LlamaIndexBackend
from llama_index.votive.messages import from_chat, load_image

from votive import (
    AnswerType,
    Backend,
    Caveat,
    ConfigError,
    Image,
    InputError,
    Question,
    Voter,
    VotiveError,
)
from votive.voter import config_of


@dataclass(frozen=True)
class Passage:
    source: NodeWithScore
    image: Image | None = None

    @property
    def text(self) -> str:
        """Return the node's text, preceded by the metadata that it shows to an LLM."""
        return self.source.node.get_content(MetadataMode.LLM).strip()

    @property
    def body(self) -> str:
        return self.source.node.get_content(MetadataMode.NONE)

    def cut(self, length: int) -> Passage:
        """Return a copy with the body's first `length` characters. The original is unchanged."""
        node = self.source.node.model_copy()
        node.set_content(self.body[:length])
        if isinstance(node, TextNode) and node.start_char_idx is not None:
            node.end_char_idx = node.start_char_idx + length
        return Passage(NodeWithScore(node=node, score=self.source.score), self.image)


def read_nodes(
    nodes: Sequence[NodeWithScore], no_images_because: str | None
) -> tuple[list[Passage], list[Caveat]]:
    """Return a Passage for each node with content, and a warning if images were left out."""
    passages = []
    reasons = []
    for source in nodes:
        if not isinstance(source, NodeWithScore):
            raise InputError(f"nodes must be NodeWithScore objects, not {type(source).__name__}.")
        passage = Passage(source)
        if _has_image(source.node):
            try:
                if no_images_because:
                    reasons.append(no_images_because)
                else:
                    passage = Passage(source, _image(source.node))
            except (VotiveError, ValueError) as error:
                reasons.append(str(error))
            # An image's metadata alone, such as its file name, is nothing to answer from.
            if passage.image or passage.body.strip():
                passages.append(passage)
        elif passage.text:
            passages.append(passage)
    if not reasons:
        return passages, []
    message = f"{len(reasons)} of the retrieved images were not shown. {reasons[0]}"
    return passages, [Caveat(code="images_dropped", message=message)]


def _has_image(node: BaseNode) -> bool:
    if isinstance(node, ImageNode):
        return bool(node.image or node.image_path or node.image_url)
    resource = node.image_resource if isinstance(node, Node) else None
    return resource is not None and bool(resource.data or resource.path or resource.url)


def _image(node: BaseNode) -> Image:
    if isinstance(node, ImageNode):
        return load_image(base64.b64decode(node.image or ""), node.image_path, node.image_url)
    assert isinstance(node, Node) and node.image_resource is not None
    resource = node.image_resource
    return load_image(base64.b64decode(resource.data or b""), resource.path, resource.url)


# The wording of `Voter.ask(context=...)`, so that a calibration fitted there holds here.
DEFAULT_TEMPLATE = PromptTemplate(
    "Context:\n{context_str}\n\nQuestion: {query_str}", prompt_type=PromptType.QUESTION_ANSWER
)
_DEFAULTS = (DEFAULT_TEMPLATE, CHAT_TEXT_QA_PROMPT, DEFAULT_TEXT_QA_PROMPT)

_answer: ContextVar[AnswerType[Any] | None] = ContextVar("answer", default=None)


@contextmanager
def answering(answer: AnswerType[Any] | None) -> Iterator[None]:
    """Set the answer type for the queries in this block, since a query has no field for it."""
    token = _answer.set(answer)
    try:
        yield
    finally:
        _answer.reset(token)


def default_template(voter: Voter) -> BasePromptTemplate:
    """Return LlamaIndex's own template for the first model, unless votive adds an instruction."""
    if voter.answer.instruct(reasoning=True, grounded=True) or config_of(voter).calibration:
        return DEFAULT_TEMPLATE
    first = voter.models[0]
    is_chat = not isinstance(first, LlamaIndexBackend) or first.llm.metadata.is_chat_model
    return CHAT_TEXT_QA_PROMPT if is_chat else DEFAULT_TEXT_QA_PROMPT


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
    if any(template is each for each in _DEFAULTS) and _are_numbered(passages):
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


_REPLY_TOKENS = 512
_REPLY_WINDOW_DIVISOR = 4
# A chat template adds markers to each message, and often a system prompt of its own.
_TEMPLATE_TOKENS = 40
_MESSAGE_TOKENS = 6
# No backend reports this; it is what a large image costs on common vision models.
_IMAGE_TOKENS = 1200
# Text with more characters per available token cannot fit, so it is not tokenized.
_MAX_CHARACTERS_PER_TOKEN = 20
_MIN_CUT_LENGTH = 80


def pack(
    passages: Sequence[Passage],
    question_for: Callable[[Sequence[Passage]], Question],
    voter: Voter,
    context_window: int | None,
) -> tuple[list[Passage], list[Caveat]]:
    """Return the passages that fit, and warnings. `context_window` caps the models' own windows."""
    limits = _prompt_limits(voter, context_window)

    def overflows(kept: Sequence[Passage]) -> bool:
        messages = voter.request(question_for(kept)).messages
        text = "\n".join(message.content for message in messages)
        fixed = _TEMPLATE_TOKENS + sum(
            _MESSAGE_TOKENS + _IMAGE_TOKENS * len(message.images) for message in messages
        )
        return any(
            len(text) > tokens * _MAX_CHARACTERS_PER_TOKEN
            or fixed + model.count_tokens(text) > tokens
            for model, tokens in limits
        )

    if not (passages and limits and overflows(passages)):
        return list(passages), []

    whole = bisect_left(range(1, len(passages)), True, key=lambda n: overflows(passages[:n]))
    kept, overflowing = list(passages[:whole]), passages[whole]
    lengths = range(1, len(overflowing.body))
    length = bisect_left(lengths, True, key=lambda n: overflows([*kept, overflowing.cut(n)]))
    length = _at_word_end(overflowing.body, length)

    model, tokens = min(limits, key=lambda entry: entry[1])
    limit = f"the {tokens} tokens that {model.name} has for a prompt"
    warnings = []
    if length >= _MIN_CUT_LENGTH:
        kept.append(overflowing.cut(length))
        message = (
            f"Node {overflowing.source.node_id} was cut to {length} of its "
            f"{len(overflowing.body)} characters, to fit {limit}."
        )
        warnings.append(Caveat(code="source_cut", message=message))
    if not kept:
        raise InputError(
            f"The question and the template leave no room for the first node in {limit}. "
            "Shorten them, lower max_tokens, or use a model with a larger context window."
        )
    if dropped := len(passages) - len(kept):
        message = f"The last {dropped} of {len(passages)} nodes were left out, to fit {limit}."
        warnings.append(Caveat(code="sources_dropped", message=message))
    return kept, warnings


def shared_window(voter: Voter, context_window: int | None) -> tuple[int, int] | None:
    """Return the smallest room for a prompt among the models, and the reply's room beside it."""
    limits = [(window - reply, reply) for _, window, reply in _windows(voter, context_window)]
    return min(limits, default=None)


def _prompt_limits(voter: Voter, context_window: int | None) -> list[tuple[Backend[Any], int]]:
    """Return the tokens left for the prompt, for each model whose window is known."""
    windows = _windows(voter, context_window)
    return [(model, max(window - reply, 0)) for model, window, reply in windows]


def _windows(voter: Voter, context_window: int | None) -> Iterator[tuple[Backend[Any], int, int]]:
    for model in voter.models:
        if window := min(filter(None, (model.context_window, context_window)), default=None):
            reply = config_of(voter).max_tokens or _default_reply_tokens(model, window)
            yield model, window, reply


def _default_reply_tokens(model: Backend[Any], window: int) -> int:
    # Servers refuse a request whose own limit does not fit beside the prompt.
    if isinstance(model, LlamaIndexBackend):
        for name in ("max_tokens", "max_new_tokens", "max_output_tokens"):
            if isinstance(limit := getattr(model.llm, name, None), int) and 0 < limit < window:
                return limit
    return min(_REPLY_TOKENS, window // _REPLY_WINDOW_DIVISOR)


def _at_word_end(text: str, length: int) -> int:
    """Move a cut back to a nearby space, if any, since half a word or number would mislead."""
    nearby = range(min(length, len(text) - 1), max(length - _MIN_CUT_LENGTH, 0), -1)
    return next((end for end in nearby if text[end].isspace()), length)
