"""A response synthesizer that answers by vote."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from llama_index.core.base.response.schema import (
    RESPONSE_TYPE,
    AsyncStreamingResponse,
    Response,
    StreamingResponse,
)
from llama_index.core.callbacks import CallbackManager
from llama_index.core.instrumentation.events.synthesis import (
    GetResponseEndEvent,
    GetResponseStartEvent,
)
from llama_index.core.llms import LLM
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.prompts.mixin import PromptDictType
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryType, TextNode
from llama_index.votive import template, tracing
from llama_index.votive.metadata import VoteMetadata
from llama_index.votive.packing import pack
from llama_index.votive.passages import Passage, read_nodes
from llama_index.votive.placeholder import PlaceholderLLM
from llama_index.votive.voters import Models, as_voter

from votive import Caveat, ConfigError, Question, Result, Semantic
from votive.adapters import ABSTAIN_MESSAGE, check_count


class _Reply(NamedTuple):
    text: str
    sources: list[NodeWithScore]
    metadata: dict[str, Any]


class _Packed(NamedTuple):
    question: Question
    passages: list[Passage]
    warnings: list[Caveat]


class VotiveSynthesizer(BaseSynthesizer):
    """Answers a query from nodes by a vote, and puts the vote in the response's `metadata`.

    - `voter`: a Voter, or one or more LLMs, backends or model strings, which then vote on
      `Semantic()` answers. Further keywords, such as `answer` or `strategy`, go to the Voter.
    - `text_qa_template`: a template or string with `{context_str}` and `{query_str}`.
    - `abstain_message`: the response when the vote abstains.
    - `context_window`: a limit in tokens, for models that report none or too large a one.
    - `multimodal`: False shows the models only the text of image nodes.
    - `streaming`: return a streaming response, whose one chunk is the winning reply.

    Nodes are packed for the smallest window, and `source_nodes` are those that the models saw.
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
        **options: Any,
    ) -> None:
        # LlamaIndex prints an empty response as "None".
        if not isinstance(abstain_message, str) or not abstain_message:
            raise ConfigError(f"abstain_message must be a sentence, not {abstain_message!r:.80}.")
        if context_window is not None:
            context_window = check_count("context_window", context_window)
        self.voter = as_voter(voter, options, Semantic)
        self._template = template.checked_template(
            template.DEFAULT_TEMPLATE if text_qa_template is None else text_qa_template
        )
        self._abstain_message = abstain_message
        self._context_window = context_window
        self._shows_images = multimodal
        super().__init__(PlaceholderLLM(), callback_manager, streaming=streaming)

    @property
    def llm(self) -> LLM:
        """Pass this placeholder as `as_query_engine(llm=...)`, so that no default LLM is built."""
        return self._llm

    def synthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> RESPONSE_TYPE:
        """Answer `query` from `nodes` by vote. Keywords fill further variables of the template."""
        asked = template.checked_query(query)
        with tracing.synthesis_events(self._callback_manager, query) as end:
            text, sources, metadata = self._vote(asked, nodes, response_kwargs)
            sources += additional_source_nodes or ()
            response: RESPONSE_TYPE = (
                StreamingResponse((chunk for chunk in [text]), sources, metadata)
                if self._streaming
                else Response(text, sources, metadata)
            )
            end(response)
        return response

    async def asynthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> RESPONSE_TYPE:
        asked = template.checked_query(query)
        with tracing.synthesis_events(self._callback_manager, query) as end:
            text, sources, metadata = await self._avote(asked, nodes, response_kwargs)
            sources += additional_source_nodes or ()
            response: RESPONSE_TYPE = (
                AsyncStreamingResponse(_one_chunk(text), sources, metadata)
                if self._streaming
                else Response(text, sources, metadata)
            )
            end(response)
        return response

    def get_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> str:
        """Return only the winning text. Use `synthesize` to get the confidence too."""
        return self._vote(query_str, _as_nodes(text_chunks), response_kwargs).text

    async def aget_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> str:
        return (await self._avote(query_str, _as_nodes(text_chunks), response_kwargs)).text

    def _get_prompts(self) -> PromptDictType:
        return {"text_qa_template": self._template}

    def _update_prompts(self, prompts: PromptDictType) -> None:
        if "text_qa_template" in prompts:
            self._template = template.checked_template(prompts["text_qa_template"])

    def _vote(
        self, query: str, nodes: Sequence[NodeWithScore], variables: Mapping[str, Any]
    ) -> _Reply:
        packed = self._pack(query, nodes, variables)
        with tracing.llm_event(self._callback_manager, self.voter, packed.question) as end:
            end(result := self.voter.ask(packed.question))
        return self._reply(packed, result)

    async def _avote(
        self, query: str, nodes: Sequence[NodeWithScore], variables: Mapping[str, Any]
    ) -> _Reply:
        # Packing reads image files, and may load a tokenizer or ask a server for its window.
        packed = await asyncio.to_thread(self._pack, query, nodes, variables)
        with tracing.llm_event(self._callback_manager, self.voter, packed.question) as end:
            end(result := await self.voter.aask(packed.question))
        return self._reply(packed, result)

    def _pack(
        self, query: str, nodes: Sequence[NodeWithScore], variables: Mapping[str, Any]
    ) -> _Packed:
        question_for = partial(
            template.question_for, self._template, template.checked_query(query), variables
        )
        passages, image_warnings = read_nodes(nodes, self._reason_for_no_images())
        passages, size_warnings = pack(passages, question_for, self.voter, self._context_window)
        texts = [passage.text for passage in passages]
        tracing.dispatcher.event(GetResponseStartEvent(query_str=query, text_chunks=texts))
        return _Packed(question_for(passages), passages, image_warnings + size_warnings)

    def _reason_for_no_images(self) -> str | None:
        if not self._shows_images:
            return "multimodal is off."
        text_only = (model.name for model in self.voter.models if "images" not in model.supports)
        return next((f"{name} does not take images." for name in text_only), None)

    def _reply(self, packed: _Packed, result: Result[Any]) -> _Reply:
        tracing.dispatcher.event(GetResponseEndEvent())
        result = result.model_copy(update={"warnings": (*packed.warnings, *result.warnings)})
        sources = [passage.source for passage in packed.passages]
        text = self._abstain_message if result.abstained else result.prose
        return _Reply(text, sources, VoteMetadata.of(result, sources))


def _as_nodes(chunks: Sequence[str]) -> list[NodeWithScore]:
    listed = [chunks] if isinstance(chunks, str) else chunks
    return [NodeWithScore(node=TextNode(text=chunk)) for chunk in listed]


async def _one_chunk(text: str) -> AsyncGenerator[str, None]:
    yield text
