"""A response synthesizer that answers by vote."""

from __future__ import annotations

import asyncio
import inspect
import warnings
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from llama_index.core.base.response.schema import (
    RESPONSE_TYPE,
    AsyncStreamingResponse,
    Response,
    StreamingResponse,
)
from llama_index.core.callbacks import CallbackManager
from llama_index.core.chat_engine.types import ChatMode
from llama_index.core.indices.base import BaseIndex
from llama_index.core.instrumentation.events.synthesis import (
    GetResponseEndEvent,
    GetResponseStartEvent,
)
from llama_index.core.llms import CustomLLM, LLMMetadata
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.prompts.mixin import PromptDictType
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryType, TextNode
from llama_index.llms.votive import VotiveLLM
from llama_index.votive import sub_answers, tracing
from llama_index.votive.arguments import Models, as_voter, checked_policy
from llama_index.votive.passages import (
    checked_query,
    checked_template,
    default_template,
    last_question,
    question_for,
    read_nodes,
    template_for,
)
from llama_index.votive.vote import Vote

from votive import ConfigError
from votive.chat.call import ChatCall
from votive.chat.replies import ABSTAIN_MESSAGE
from votive.chat.shadow import checked_share, shadowed
from votive.chat.streaming import check_stream_first, plain_voter
from votive.support.checks import check_count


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
        self._policy = checked_policy(abstain_message, own_words)
        if context_window is not None:
            context_window = check_count("context_window", context_window)
        self.voter = as_voter(voter, options, drop_in=True)
        self._template = checked_template(
            default_template(self.voter) if text_qa_template is None else text_qa_template
        )
        if stream_first:
            check_stream_first(self.voter)
        self._shadow = checked_share(shadow, self.voter)
        self._stream_first = stream_first or (streaming and shadow is not None)
        self._context_window = context_window
        self._shows_images = multimodal
        # The base class asks its LLM for the window, which would load a local model.
        super().__init__(PlaceholderLLM(), callback_manager, streaming=streaming or stream_first)

    @property
    def llm(self) -> VotiveLLM:
        """Return a VotiveLLM with the same settings, for the `llm=` of an engine or chat engine."""
        return VotiveLLM(
            self.voter,
            abstain_message=self._policy.abstain_message,
            own_words=self._policy.own_words,
            context_window=self._context_window,
            stream_first=self._stream_first and self._shadow is None,
            shadow=self._shadow,
            callback_manager=self._callback_manager,
        )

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
    ) -> RESPONSE_TYPE:
        """Answer `query` from `nodes` by vote. Keywords fill further variables of the template."""
        asked = checked_query(query)
        with tracing.synthesis_events(self._callback_manager, query) as end:
            vote = self._vote(asked, nodes, response_kwargs)
            sources = [*vote.nodes, *(additional_source_nodes or ())]
            response: RESPONSE_TYPE
            if not self._streaming:
                response = Response(vote.ask().text, sources, vote.metadata)
            elif self._stream_first:
                response = StreamingResponse(_texts(vote.stream_first()), sources, vote.metadata)
            else:
                response = StreamingResponse(_texts([vote.ask().text]), sources, vote.metadata)
            end(response)
        return response

    async def asynthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> RESPONSE_TYPE:
        asked = checked_query(query)
        with tracing.synthesis_events(self._callback_manager, query) as end:
            vote = await self._avote(asked, nodes, response_kwargs)
            sources = [*vote.nodes, *(additional_source_nodes or ())]
            response: RESPONSE_TYPE
            if not self._streaming:
                response = Response((await vote.aask()).text, sources, vote.metadata)
            elif self._stream_first:
                chunks = _atexts(vote.astream_first())
                response = AsyncStreamingResponse(chunks, sources, vote.metadata)
            else:
                chunks = _one_chunk((await vote.aask()).text)
                response = AsyncStreamingResponse(chunks, sources, vote.metadata)
            end(response)
        return response

    def get_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> str:
        """Return only the winning text. Use `synthesize` to get the confidence too."""
        return self._vote(query_str, _as_nodes(text_chunks), response_kwargs).ask().text

    async def aget_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> str:
        vote = await self._avote(query_str, _as_nodes(text_chunks), response_kwargs)
        return (await vote.aask()).text

    def _get_prompts(self) -> PromptDictType:
        return {"text_qa_template": self._template}

    def _update_prompts(self, prompts: PromptDictType) -> None:
        if "text_qa_template" in prompts:
            self._template = checked_template(prompts["text_qa_template"])

    def _vote(
        self, query: str, nodes: Sequence[NodeWithScore], variables: Mapping[str, Any]
    ) -> Vote:
        """Prepare the vote. If the nodes do not fit one prompt, vote on the earlier parts first."""
        passages, notes = read_nodes(nodes, self._reason_for_no_images())
        template = template_for(self._template, passages)
        question_with = partial(question_for, template, checked_query(query), variables)
        texts = [passage.text for passage in passages]
        tracing.dispatcher.event(GetResponseStartEvent(query_str=query, text_chunks=texts))
        reader = (
            self.voter
            if self._shadow is None
            else plain_voter(self.voter, answer=self.voter.answer)
        )
        question, shown = last_question(passages, question_with, reader, self._context_window)
        return Vote(
            shadowed(ChatCall.build(self.voter, question, policy=self._policy), self._shadow),
            self._callback_manager,
            sources=[passage.source for passage in shown],
            nodes=[passage.source for passage in passages],
            warnings=notes,
            builds_on=sub_answers.quoted_in(texts),
            on_end=lambda: tracing.dispatcher.event(GetResponseEndEvent()),
        )

    async def _avote(
        self, query: str, nodes: Sequence[NodeWithScore], variables: Mapping[str, Any]
    ) -> Vote:
        # Packing reads image files, and may load a tokenizer or vote on the earlier parts.
        return await asyncio.to_thread(self._vote, query, nodes, variables)

    def _reason_for_no_images(self) -> str | None:
        if not self._shows_images:
            return "multimodal is off."
        text_only = (model.name for model in self.voter.models if "images" not in model.supports)
        return next((f"{name} does not take images." for name in text_only), None)


def _as_nodes(chunks: Sequence[str]) -> list[NodeWithScore]:
    listed = [chunks] if isinstance(chunks, str) else chunks
    return [NodeWithScore(node=TextNode(text=chunk)) for chunk in listed]


def _texts(pieces: Iterable[object]) -> Generator[str, None, None]:
    return (piece for piece in pieces if isinstance(piece, str))


def _atexts(pieces: AsyncIterable[object]) -> AsyncGenerator[str, None]:
    return (piece async for piece in pieces if isinstance(piece, str))


async def _one_chunk(text: str) -> AsyncGenerator[str, None]:
    yield text


class PlaceholderLLM(CustomLLM):
    """Refuses every call, so that it cannot be mistaken for a model."""

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata(model_name="votive")

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> NoReturn:
        raise ConfigError("This placeholder is no model. Use VotiveSynthesizer.llm or a VotiveLLM.")

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> NoReturn:
        self.complete(prompt)


# as_chat_engine calls as_query_engine, which calls from_args. A subclass may add a few frames.
_MAX_DEPTH = 8


def warn_if_discarded() -> None:
    """Warn if the caller is building a chat engine that will not vote.

    All modes but one build their own synthesizer from `llm`, and LlamaIndex offers no hook there,
    so the call is found on the stack.
    """
    frame = inspect.currentframe()
    for depth in range(1, _MAX_DEPTH):
        if frame is None:
            return
        if frame.f_code is BaseIndex.as_chat_engine.__code__:
            given = frame.f_locals
            keeps_it = given["chat_mode"] == ChatMode.CONDENSE_QUESTION
            if not (keeps_it or isinstance(given["llm"], VotiveLLM)):
                warnings.warn(
                    "This chat engine will not vote: as_chat_engine discards response_synthesizer "
                    "unless chat_mode='condense_question'. Pass llm=synthesizer.llm, or any "
                    "VotiveLLM.",
                    stacklevel=depth + 1,
                )
            return
        frame = frame.f_back
