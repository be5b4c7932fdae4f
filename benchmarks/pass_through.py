"""Check that real assistant turns pass through each drop-in, with request and reply unchanged.

    python -m benchmarks.pass_through DATA_FOLDER

A loopback server gives each recorded turn as every sample. What a drop-in sends and returns is
compared with what the plain client, or LlamaIndex's own query engine, sends and returns.
"""

import json
from collections import Counter

import openai
from langchain_core.messages import convert_to_messages
from langchain_openai import ChatOpenAI
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.llms.openai.utils import from_openai_message_dicts
from llama_index.llms.openai_like import OpenAILike
from llama_index.llms.votive import VotiveLLM
from llama_index.query_engine.votive import VotiveQueryEngine

from benchmarks.chat_turns import rag_messages, real_rows
from benchmarks.pools import data_parser
from langchain_votive import ChatVotive
from tests.integrations.llamaindex.conftest import FixedRetriever
from tests.support.openai_server import OpenAIServer
from tests.support.serving import serving
from votive import MajorityVote, OpenAIBackend, Voter
from votive.answers.semantic.answer import WholeReply


def turns(data):
    """Yield the messages before each assistant turn, the turn, its tools and its passages."""
    for row in real_rows(data, "mtrag"):
        for reply in row["replies"]:
            yield rag_messages(row), {"content": reply["text"]}, [], row["context"]
    for row in real_rows(data, "tau_conversations"):
        chat = [{"content": None, **message} for message in row["messages"]]
        names = {call["function"]["name"] for m in chat for call in m.get("tool_calls") or ()}
        tools = [
            {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
            for name in sorted(names)
        ]
        for at, turn in enumerate(chat):
            if turn["role"] == "assistant":
                yield chat[:at], turn, tools, [chat[0]["content"]]


def main():
    data, counts = data_parser(__doc__).parse_args().data, Counter()
    two = {"strategy": MajorityVote(2)}
    with OpenAIServer() as server:
        chat = ChatOpenAI(model="m", base_url=server.url, api_key="key")
        llm = OpenAILike(
            model="m",
            api_base=server.url,
            api_key="key",
            is_chat_model=True,
            is_function_calling_model=True,
            context_window=128_000,
        )
        voter = Voter(OpenAIBackend("m", server.url, "key"), answer=WholeReply(), **two)

        def langchain(model, messages, tools, passages):
            bound = model.bind_tools(tools) if tools else model
            reply = bound.invoke(convert_to_messages(messages))
            return reply.content, reply.tool_calls

        def llamaindex(model, messages, tools, passages):
            given = from_openai_message_dicts(messages)
            reply = model.chat(given, **({"tools": tools} if tools else {})).message
            calls = [b.tool_name for b in reply.blocks if isinstance(b, ToolCallBlock)]
            return reply.content or "", calls

        def engine(build, messages, tools, passages):
            asked = next(m["content"] for m in reversed(messages) if m["role"] == "user")
            return build(FixedRetriever(*passages)).query(asked).response

        def client(api, messages, tools, passages):
            given = {"model": "votive", "messages": messages, "tools": tools or openai.omit}
            reply = api.chat.completions.create(**given).choices[0].message
            return reply.content or "", [call.function.name for call in reply.tool_calls or ()]

        with serving(voter) as url:
            pairs = {
                langchain: (chat, ChatVotive(chat, **two)),
                llamaindex: (llm, VotiveLLM(llm, **two)),
                engine: (
                    lambda retriever: RetrieverQueryEngine.from_args(retriever, llm=llm),
                    lambda retriever: VotiveQueryEngine(retriever, llm, **two),
                ),
                client: [
                    openai.OpenAI(base_url=u, api_key="key") for u in (server.url, url + "/v1")
                ],
            }
            for messages, turn, tools, passages in turns(data):
                server.reply = turn
                for call, models in pairs.items():
                    if call is engine and (turn.get("tool_calls") or not passages):
                        continue
                    server.requests.clear()
                    plain, voted = (call(model, messages, tools, passages) for model in models)
                    sent, *others = (normalised(body["messages"]) for body in server.requests)
                    same_request = all(each == sent for each in others)
                    counts[call.__name__, same_request, voted == plain] += 1
    for (name, request, reply), count in sorted(counts.items()):
        print(f"{name}: {count} turns, same request {request}, same reply {reply}")


def normalised(messages):
    """Take no content for empty content, and a call's arguments by their value."""
    return [
        {
            **{name: value for name, value in message.items() if value},
            "tool_calls": [
                (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
                for call in message.get("tool_calls") or ()
            ],
        }
        for message in messages
    ]


if __name__ == "__main__":
    main()
