"""A LlamaIndex agent whose tool gives each fact with a confidence, so it knows what to doubt.

It needs a model that calls tools, which the small local ones cannot: a hosted one, or one such as
Qwen/Qwen3-8B behind vLLM, with OPENAI_BASE_URL set.
"""

import argparse
import asyncio
import os
import sys
import textwrap
from pathlib import Path

from llama_index.core import SimpleDirectoryReader, SummaryIndex
from llama_index.core.agent.workflow import AgentOutput, FunctionAgent, ToolCallResult
from llama_index.llms.openai_like import OpenAILike
from llama_index.llms.votive import VotiveLLM
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.tools.votive import VotiveToolSpec

QUESTION = "What do two adult tickets cost, and can we bring a dog?"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default=QUESTION)
parser.add_argument("--model", default="openai:gpt-5.4-mini")
parser.add_argument("--vote-on-steps", action="store_true", help="vote on the agent's turns too")
args = parser.parse_args()
key, url = os.getenv("OPENAI_API_KEY"), os.getenv("OPENAI_BASE_URL")
if not args.model.startswith("openai:") or not (key or url):
    sys.exit(
        "This recipe needs a model that calls tools, such as openai:gpt-5.4-mini. Set "
        "OPENAI_API_KEY, or set OPENAI_BASE_URL to your own server and pass --model openai:NAME."
    )

documents = SimpleDirectoryReader(Path(__file__).parent / "data" / "handbook").load_data()
for document in documents:
    document.metadata = {"file": document.metadata["file_name"]}
retriever = SummaryIndex.from_documents(documents).as_retriever()
engine = VotiveQueryEngine(retriever, args.model, min_confidence=0.7)
handbook = VotiveToolSpec(
    engine, name="handbook", description="Ask Harrow Mill's handbook one question."
)

llm = OpenAILike(
    model=args.model.removeprefix("openai:"),
    api_base=url,
    api_key=key or "none",
    context_window=128_000,
    is_chat_model=True,
    is_function_calling_model=True,
)
# On a plain LLM only the tool votes. VotiveLLM also votes on each turn, at five samples or more.
agent = FunctionAgent(
    tools=handbook.to_tool_list(),
    llm=VotiveLLM(llm) if args.vote_on_steps else llm,
    system_prompt=(
        "You help visitors to Harrow Mill. Look up each fact in the handbook. Where it has no "
        "reliable answer, say that you do not know."
    ),
)


async def main() -> None:
    print(f"Visitor: {args.question}")
    run = agent.run(args.question)
    async for event in run.stream_events():
        if isinstance(event, AgentOutput) and args.vote_on_steps:
            print(f"  The agent's next step has confidence {event.raw['confidence']:.2f}.")
        if isinstance(event, ToolCallResult):
            print(f"  The agent asked {event.tool_kwargs.get('question')!r}, and read:")
            print(textwrap.indent(str(event.tool_output), "    "))
    print(f"Agent: {await run}")


asyncio.run(main())
