"""Build each provider backend on a loopback server, and run a bulk job on either driver."""

import asyncio
import multiprocessing

from votive import OpenAIBackend


def openai(url, **options):
    return OpenAIBackend("m", url, **options)


def langchain(url, **options):
    from langchain_openai import ChatOpenAI

    from langchain_votive import LangChainBackend

    return LangChainBackend(ChatOpenAI(model="m", base_url=url, api_key="none"), **options)


def llama_index(url, **options):
    from llama_index.llms.openai_like import OpenAILike
    from llama_index.query_engine.votive import LlamaIndexBackend

    llm = OpenAILike(model="m", api_base=url, api_key="none", is_chat_model=True)
    return LlamaIndexBackend(llm, **options)


BACKENDS = {
    "OpenAIBackend": openai,
    "LangChainBackend": langchain,
    "LlamaIndexBackend": llama_index,
}


def load_clients():
    """Import every client's blocking and async half, so that no measurement includes that."""
    from tests.support.openai_server import OpenAIServer
    from votive import Voter

    with OpenAIServer() as server:
        for build in BACKENDS.values():
            for driver in ("sync", "async"):
                assert lost(Voter(build(server.url)), 1, driver) == 0


def ask_all(voter, questions, driver, **options):
    if driver == "sync":
        return voter.ask_many(questions, **options)
    return asyncio.run(voter.aask_many(questions, **options))


def lost(voter, count, driver="sync", **options):
    """Ask `count` questions, and return how many failed or came back with samples missing."""
    questions = [f"What is {number} + 2?" for number in range(count)]
    outcomes = ask_all(voter, questions, driver, return_exceptions=True, **options)
    return sum(
        isinstance(outcome, Exception)
        or outcome.stop_reason == "deadline"
        or any(report.lost for report in outcome.models)
        for outcome in outcomes
    )


def print_table(headings, rows):
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


def side_by_side(run, cases):
    """Run cases that mostly wait, each in a process, so that their threads share no interpreter."""
    with multiprocessing.get_context("fork").Pool(len(cases)) as pool:
        yield from pool.imap(run, cases)
