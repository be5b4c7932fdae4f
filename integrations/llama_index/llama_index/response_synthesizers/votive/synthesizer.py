"""A response synthesizer that answers by vote, on Questions that fit every model's window.

All models see the same passages, in the order given, which is the retriever's ranking. Passages
that do not fit together are voted on in parts, and each part's answer is a passage of the next.
Whole requests are measured, so a template, an instruction or a list of options of any length is
accounted for.
"""

from __future__ import annotations

import asyncio
import base64
import inspect
import warnings
from bisect import bisect_left
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from traceback import walk_stack
from typing import Any

from llama_index.core import schema
from llama_index.core.base.response import schema as responses
from llama_index.core.callbacks import CallbackManager
from llama_index.core.chat_engine.types import ChatMode
from llama_index.core.indices.base import BaseIndex
from llama_index.core.indices.prompt_helper import ChatPromptHelper, PromptHelper
from llama_index.core.instrumentation.events import synthesis
from llama_index.core.prompts import BasePromptTemplate, PromptTemplate, SelectorPromptTemplate
from llama_index.core.prompts.chat_prompts import CHAT_TEXT_QA_PROMPT
from llama_index.core.prompts.default_prompts import DEFAULT_TEXT_QA_PROMPT
from llama_index.core.prompts.mixin import PromptDictType
from llama_index.core.prompts.prompt_type import PromptType
from llama_index.core.query_engine.citation_query_engine import CITATION_QA_TEMPLATE
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryType, TextNode
from llama_index.llms.votive import VotiveLLM
from llama_index.votive.backend import LlamaIndexBackend, Models, Window, as_voter, windows
from llama_index.votive.messages import from_chat, load_image
from llama_index.votive.vote import (
    Vote,
    asked_for,
    building_on,
    checked_query,
    dispatcher,
    quoted_in,
    synthesis_events,
)

from votive import Caveat, Image, Question, Voter
from votive.chat.arguments import voting_call
from votive.chat.call import for_question, plain_voter
from votive.chat.replies import ABSTAIN_MESSAGE, ShownReply, new_text
from votive.chat.shadow import shadowed
from votive.errors import ConfigError, InputError, VotiveError
from votive.question import prior_of, with_prior
from votive.voter import config_of

# as_chat_engine calls as_query_engine, which calls from_args. A subclass may add a few frames.
_MAX_DEPTH = 8


class VotiveSynthesizer(BaseSynthesizer):
    """Answers a query from nodes by a vote, and puts the vote in the response's `metadata`.

    - `voter`: a Voter, or one or more LLMs, backends or model strings. Further keywords, such as
      `answer` or `claims`, go to the Voter. With no answer type, the prompt is LlamaIndex's own,
      and the response is one sample as it was written.
    - `judge`: the model that groups those replies by meaning; by default the first that votes.
    - `text_qa_template`: a template or string with `{context_str}` and `{query_str}`.
    - `abstain_message`: the response in place of an answer that is withheld.
    - `own_words`: True shows the model's own words when it declines or says that the context does
      not tell, and False never does. None shows them, unless they are votive's own marker.
    - `context_window`: a limit in tokens, for models that report none or too large a one.
    - `multimodal`: False shows the models only the text of image nodes.
    - `streaming`: return a streaming response, whose one chunk is the winning reply.
    - `stream_first`: stream one sample at once; `metadata` has the verdict when the stream ends.
    - `shadow`: give a plain call's reply, and vote on this share of the queries in the background.

    Nodes that do not fit the smallest window together are voted on in parts, one after another.
    """

    def __init__(
        self,
        voter: Models,
        *,
        text_qa_template: BasePromptTemplate | str | None = None,
        abstain_message: str = ABSTAIN_MESSAGE,
        context_window: int | None = None,
        multimodal: bool = True,
        streaming: bool = False,
        callback_manager: CallbackManager | None = None,
        own_words: bool | None = None,
        stream_first: bool = False,
        shadow: float | None = None,
        **options: Any,
    ) -> None:
        self.voter = as_voter(voter, options, drop_in=True)
        self.llm = VotiveLLM(
            self.voter,
            abstain_message=abstain_message,
            own_words=own_words,
            context_window=context_window,
            stream_first=stream_first,
            shadow=shadow,
        )
        """A VotiveLLM with the same settings, for the `llm=` of an engine or chat engine."""
        self._template = checked_template(
            default_template(self.voter) if text_qa_template is None else text_qa_template
        )
        self._streams_early = stream_first or shadow is not None
        self._shows_images = multimodal
        # Without these helpers, the base class asks for the window, which loads a local model.
        helpers = PromptHelper(), ChatPromptHelper()
        super().__init__(self.llm, callback_manager, *helpers, streaming=streaming or stream_first)

    def __bool__(self) -> bool:
        # This truth test is all that `as_chat_engine` does with a synthesizer that it discards.
        warn_if_discarded()
        return True

    def synthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> responses.RESPONSE_TYPE:
        """Answer `query` from `nodes` by vote. Keywords fill further variables of the template."""
        asked = checked_query(query)
        with synthesis_events(self._callback_manager, query) as end:
            vote, read = self._vote(asked, nodes, response_kwargs)
            sources = [*read, *(additional_source_nodes or ())]
            if not self._streaming:
                return end(responses.Response(vote.ask().text, sources, vote.metadata))
            pieces = vote.stream() if self._streams_early else [vote.ask()]
            texts = (text for piece in pieces if (text := new_text(piece)))
            return end(responses.StreamingResponse(texts, sources, vote.metadata))

    async def asynthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> responses.RESPONSE_TYPE:
        asked = checked_query(query)
        with synthesis_events(self._callback_manager, query) as end:
            # Packing reads image files, and may load a tokenizer or vote on the earlier parts.
            vote, read = await asyncio.to_thread(self._vote, asked, nodes, response_kwargs)
            sources = [*read, *(additional_source_nodes or ())]
            if not self._streaming:
                return end(responses.Response((await vote.aask()).text, sources, vote.metadata))
            pieces = vote.astream() if self._streams_early else _alone(await vote.aask())
            texts = (text async for piece in pieces if (text := new_text(piece)))
            return end(responses.AsyncStreamingResponse(texts, sources, vote.metadata))

    def get_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> str:
        """Return only the winning text. Use `synthesize` to get the confidence too."""
        return self._vote(query_str, _as_nodes(text_chunks), response_kwargs)[0].ask().text

    async def aget_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> str:
        vote, _ = await asyncio.to_thread(
            self._vote, query_str, _as_nodes(text_chunks), response_kwargs
        )
        return (await vote.aask()).text

    def _get_prompts(self) -> PromptDictType:
        return {"text_qa_template": self._template}

    def _update_prompts(self, prompts: PromptDictType) -> None:
        if "text_qa_template" in prompts:
            self._template = checked_template(prompts["text_qa_template"])

    def _vote(
        self, query: str, nodes: Sequence[NodeWithScore], variables: Mapping[str, Any]
    ) -> tuple[Vote, list[NodeWithScore]]:
        """Prepare the vote, and list the nodes read. Any earlier parts of them are voted on now."""
        read, notes = read_nodes(nodes, self._reason_for_no_images())
        template, asked = template_for(self._template, read), checked_query(query)
        question_with = partial(question_for, template, asked, variables)
        texts, sources = [each.text for each in read], [each.source for each in read]
        dispatcher.event(synthesis.GetResponseStartEvent(query_str=query, text_chunks=texts))
        llm, voter = self.llm, self.voter
        reader = voter if llm.shadow is None else plain_voter(voter, answer=voter.answer)
        question, shown = last_question(read, question_with, reader, llm.context_window)
        question = with_prior(question, warnings=(*prior_of(question).warnings, *notes))
        question = building_on(question, quoted_in(texts))
        call = shadowed(voting_call(llm, question, {}), llm.shadow)
        vote = Vote(call, self._callback_manager, [each.source for each in shown])
        vote.metadata.update((source.node_id, source.metadata) for source in sources)
        vote.on_end = lambda: dispatcher.event(synthesis.GetResponseEndEvent())
        return vote, sources

    def _reason_for_no_images(self) -> str | None:
        if not self._shows_images:
            return "multimodal is off."
        text_only = (model.name for model in self.voter.models if "images" not in model.supports)
        return next((f"{name} does not take images." for name in text_only), None)


def _as_nodes(chunks: Sequence[str]) -> list[NodeWithScore]:
    listed = [chunks] if isinstance(chunks, str) else chunks
    return [NodeWithScore(node=TextNode(text=chunk)) for chunk in listed]


async def _alone(reply: ShownReply) -> AsyncIterator[ShownReply]:
    yield reply


def warn_if_discarded() -> None:
    """Warn if the caller is building a chat engine that will not vote.

    All modes but one build their own synthesizer from `llm`, and LlamaIndex offers no hook there,
    so the call is found on the stack.
    """
    for depth, (frame, _) in enumerate(islice(walk_stack(inspect.currentframe()), _MAX_DEPTH)):
        if frame.f_code is BaseIndex.as_chat_engine.__code__:
            mode, llm = frame.f_locals["chat_mode"], frame.f_locals["llm"]
            if mode != ChatMode.CONDENSE_QUESTION and not isinstance(llm, VotiveLLM):
                warnings.warn(
                    "This chat engine will not vote: as_chat_engine discards response_synthesizer "
                    "unless chat_mode='condense_question'. Pass llm=synthesizer.llm, or any "
                    "VotiveLLM.",
                    stacklevel=depth + 2,
                )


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
