"""A response synthesizer that answers by vote."""

from __future__ import annotations

import asyncio
import inspect
import warnings
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from itertools import islice
from traceback import walk_stack
from typing import Any

from llama_index.core.base.response import schema
from llama_index.core.callbacks import CallbackManager
from llama_index.core.chat_engine.types import ChatMode
from llama_index.core.indices.base import BaseIndex
from llama_index.core.indices.prompt_helper import ChatPromptHelper, PromptHelper
from llama_index.core.instrumentation.events import synthesis
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.prompts.mixin import PromptDictType
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryType, TextNode
from llama_index.llms.votive import VotiveLLM
from llama_index.votive.backend import Models, as_voter
from llama_index.votive.passages import (
    checked_template,
    default_template,
    last_question,
    question_for,
    read_nodes,
    template_for,
)
from llama_index.votive.sub_answers import building_on, quoted_in
from llama_index.votive.vote import Vote, checked_query, dispatcher, synthesis_events

from votive.chat.arguments import voting_call
from votive.chat.replies import ABSTAIN_MESSAGE, ShownReply, new_text
from votive.chat.shadow import shadowed
from votive.chat.streaming import plain_voter
from votive.question import prior_of, with_prior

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
    ) -> schema.RESPONSE_TYPE:
        """Answer `query` from `nodes` by vote. Keywords fill further variables of the template."""
        asked = checked_query(query)
        with synthesis_events(self._callback_manager, query) as end:
            vote, read = self._vote(asked, nodes, response_kwargs)
            sources = [*read, *(additional_source_nodes or ())]
            if not self._streaming:
                return end(schema.Response(vote.ask().text, sources, vote.metadata))
            pieces = vote.stream() if self._streams_early else [vote.ask()]
            texts = (text for piece in pieces if (text := new_text(piece)))
            return end(schema.StreamingResponse(texts, sources, vote.metadata))

    async def asynthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> schema.RESPONSE_TYPE:
        asked = checked_query(query)
        with synthesis_events(self._callback_manager, query) as end:
            # Packing reads image files, and may load a tokenizer or vote on the earlier parts.
            vote, read = await asyncio.to_thread(self._vote, asked, nodes, response_kwargs)
            sources = [*read, *(additional_source_nodes or ())]
            if not self._streaming:
                return end(schema.Response((await vote.aask()).text, sources, vote.metadata))
            pieces = vote.astream() if self._streams_early else _alone(await vote.aask())
            texts = (text async for piece in pieces if (text := new_text(piece)))
            return end(schema.AsyncStreamingResponse(texts, sources, vote.metadata))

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
