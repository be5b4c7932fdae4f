"""Turn a query and its retrieved nodes into a Question that fits every model's context window.

All models see the same passages, in the order given, which is the retriever's ranking. Passages
that do not fit together are voted on in parts, and each part's answer is a passage of the next.
Whole requests are measured, so a template, an instruction or a list of options of any length is
accounted for.
"""

from __future__ import annotations

import base64
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from llama_index.core import schema
from llama_index.core.prompts import BasePromptTemplate, PromptTemplate, SelectorPromptTemplate
from llama_index.core.prompts.chat_prompts import CHAT_TEXT_QA_PROMPT
from llama_index.core.prompts.default_prompts import DEFAULT_TEXT_QA_PROMPT
from llama_index.core.prompts.prompt_type import PromptType
from llama_index.core.query_engine.citation_query_engine import CITATION_QA_TEMPLATE
from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode
from llama_index.votive.backend import LlamaIndexBackend, Window, windows
from llama_index.votive.messages import from_chat, load_image
from llama_index.votive.vote import asked_for

from votive import Caveat, Image, Question, Voter
from votive.chat.call import for_question
from votive.errors import ConfigError, InputError, VotiveError
from votive.question import prior_of, with_prior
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

    def cut(self, start: int, end: int | None = None) -> Passage:
        """Return a copy with a part of the body. The image goes with the first part."""
        node = self.source.node.model_copy()
        node.set_content(self.body[start:end])
        source = NodeWithScore(node=node, score=self.source.score)
        return Passage(source, None if start else self.image)


def read_nodes(
    nodes: Sequence[NodeWithScore], no_images_because: str | None
) -> tuple[list[Passage], list[Caveat]]:
    """Return a Passage for each node with content, and a warning if images were left out."""
    passages, reasons = [], []
    for source in nodes:
        if not isinstance(source, NodeWithScore):
            raise InputError(f"nodes must be NodeWithScore objects, not {type(source).__name__}.")
        passage, (data, path, url) = Passage(source), _image_places(source.node)
        if (has_image := data or path or url) and no_images_because:
            reasons.append(no_images_because)
        elif has_image:
            try:
                passage = Passage(source, load_image(base64.b64decode(data or ""), path, url))
            except (VotiveError, ValueError) as error:
                reasons.append(str(error))
        # An image's metadata alone, such as its file name, is nothing to answer from.
        if passage.image or (passage.body.strip() if has_image else passage.text):
            passages.append(passage)
    if not reasons:
        return passages, []
    message = f"{len(reasons)} of the retrieved images were not shown. {reasons[0]}"
    return passages, [Caveat(code="images_dropped", message=message)]


def _image_places(node: schema.BaseNode) -> tuple[Any, Any, Any]:
    """Return the base64 data, the path and the URL of a node's image. Each may be None."""
    if isinstance(node, schema.ImageNode):
        return node.image, node.image_path, node.image_url
    image = node.image_resource if isinstance(node, schema.Node) else None
    return (image.data, image.path, image.url) if image else (None, None, None)


# The wording of `Voter.ask(context=...)`, so that a calibration fitted there holds here.
DEFAULT_TEMPLATE = PromptTemplate(
    "Context:\n{context_str}\n\nQuestion: {query_str}", prompt_type=PromptType.QUESTION_ANSWER
)
_DEFAULTS = (DEFAULT_TEMPLATE, CHAT_TEXT_QA_PROMPT, DEFAULT_TEXT_QA_PROMPT)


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
    chat = template.format_messages(
        **{**variables, "context_str": "\n\n".join(texts), "query_str": query}
    )
    images = [passage.image for passage in passages if passage.image]
    turns = [from_chat(turn) for turn in chat]
    return Question(turns, answer=asked_for.get(), images=images, passages=texts, asked=query)


def template_for(template: BasePromptTemplate, passages: Sequence[Passage]) -> BasePromptTemplate:
    """CitationQueryEngine gives its instruction to cite only to a synthesizer that it builds."""
    numbered = all(each.body.startswith(f"Source {n}:\n") for n, each in enumerate(passages, 1))
    is_default = any(template is each for each in _DEFAULTS)
    return CITATION_QA_TEMPLATE if is_default and numbered else template


# A chat template adds markers to each message, and often a system prompt of its own.
_TEMPLATE_TOKENS = 40
_MESSAGE_TOKENS = 6
# No backend reports this; it is what a large image costs on common vision models.
_IMAGE_TOKENS = 1200
# Text with more characters per available token cannot fit, so it is not tokenized.
_MAX_CHARACTERS_PER_TOKEN = 20
_MIN_CUT_LENGTH = 80
_OVERLAP_DIVISOR = 10
_MOST_PARTS = 32
_DRAFT = "An answer from earlier passages, which those below may correct or complete:\n"


def last_question(
    passages: Sequence[Passage],
    question_for: Callable[[Sequence[Passage]], Question],
    voter: Voter,
    context_window: int | None,
) -> tuple[Question, list[Passage]]:
    """Return the Question that gives the response, and its passages.

    If the passages do not fit every model's window, which `context_window` caps, all their parts
    but the last are voted on now. The Question bears their cost, and is no surer than any of them.
    """
    split = partial(_split, question_for, voter, list(windows(voter, context_window)))
    part, rest = split([], passages)
    left, parts = rest, 1
    while left:
        left, parts = split([], left)[1], parts + 1
        if parts > _MOST_PARTS:
            raise InputError(
                f"The nodes would take over {_MOST_PARTS} votes to read. Retrieve fewer, or use a "
                "larger context window."
            )
    question = question_for(part)
    draft: list[Passage] = []
    while rest:
        prior, result = prior_of(question), for_question(voter, question).ask(question)
        if not result.abstained and result.kind != "declined":
            draft = [Passage(NodeWithScore(node=TextNode(text=_DRAFT + result.prose)))]
        part, rest = split(draft, rest)
        first, *others = (report.usage for report in result.models)
        question = with_prior(
            question_for(part),
            ceiling=min(prior.ceiling, result.confidence),
            usage=(sum((judge.usage for judge in result.judges), first), *others),
            warnings=tuple(each for each in result.warnings if each.code == "prompt_truncated"),
        )
    return question, part


def _split(
    question_for: Callable[[Sequence[Passage]], Question],
    voter: Voter,
    limits: Sequence[Window],
    draft: Sequence[Passage],
    passages: Sequence[Passage],
) -> tuple[list[Passage], list[Passage]]:
    """Return `draft` with the passages that fit beside it, and the rest.

    A passage is cut only if it does not fit by itself, and its parts then overlap.
    """

    def overflows(kept: Sequence[Passage]) -> bool:
        messages = voter.request(question_for([*draft, *kept])).messages
        text = "\n".join(message.content for message in messages)
        fixed = _TEMPLATE_TOKENS + sum(
            _MESSAGE_TOKENS + _IMAGE_TOKENS * len(message.images) for message in messages
        )
        return any(
            len(text) > tokens * _MAX_CHARACTERS_PER_TOKEN
            or fixed + model.count_tokens(text) > tokens
            for tokens, _, model in limits
        )

    if not (passages and limits and overflows(passages)):
        return [*draft, *passages], []
    if whole := bisect_left(range(1, len(passages)), True, key=lambda n: overflows(passages[:n])):
        return [*draft, *passages[:whole]], list(passages[whole:])
    long, *rest = passages
    length = bisect_left(range(1, len(long.body)), True, key=lambda n: overflows([long.cut(0, n)]))
    if (length := _at_word_end(long.body, length)) < _MIN_CUT_LENGTH:
        tokens, _, model = min(limits, key=lambda window: window.prompt)
        raise InputError(
            f"The question and the template leave no room for a node in the {tokens} tokens that "
            f"{model.name} has for a prompt. Shorten them, lower max_tokens, or use a model with "
            "a larger context window."
        )
    again = _at_word_end(long.body, length - length // _OVERLAP_DIVISOR)
    return [*draft, long.cut(0, length)], [long.cut(again), *rest]


def _at_word_end(text: str, length: int) -> int:
    """Move a cut back to a nearby space, if any, since half a word or number would mislead."""
    nearby = range(min(length, len(text) - 1), max(length - _MIN_CUT_LENGTH, 0), -1)
    return next((end for end in nearby if text[end].isspace()), length)
