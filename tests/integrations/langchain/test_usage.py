import pytest
from langchain_core.callbacks import UsageMetadataCallbackHandler, get_usage_metadata_callback

from langchain_votive import ChatVotive, LangChainBackend, VotiveRunnable, VotiveTool
from tests.integrations.langchain.providers import openai
from tests.support.judges import verdict
from votive import MajorityVote, OpenAIBackend, Price, Semantic, Text

ASK = "Where is the mill?"


@pytest.fixture
def panel(serve):
    """Two voters, of which one is no LangChain model, and a judge, each with its own server."""
    servers = {
        "first": serve("Answer: beside the river"),
        "second": serve("Answer: on the bank of the stream"),
        "judge": serve(lambda body, _: verdict(body["messages"][-1]["content"], bool)),
    }
    models = [
        openai(servers["first"], "first"),
        OpenAIBackend("second", base_url=servers["second"].url),
    ]
    judge = LangChainBackend(openai(servers["judge"], "judge"))
    return servers, {"voter": models, "answer": Semantic(judge), "strategy": MajorityVote(2)}


def assert_counted(counter, servers):
    counted = {name: usage["total_tokens"] for name, usage in counter.usage_metadata.items()}
    assert counted == {name: server.billed.total_tokens for name, server in servers.items()}


@pytest.mark.parametrize("kind", [ChatVotive, VotiveRunnable, VotiveTool])
async def test_a_counter_sees_every_token_once_under_its_models_name(panel, kind):
    servers, options = panel
    component = kind(**options)
    with get_usage_metadata_callback() as counter:
        component.invoke(ASK)
        await component.ainvoke(ASK)
        list(component.stream(ASK))
        [chunk async for chunk in component.astream(ASK)]
    assert_counted(counter, servers)


@pytest.mark.parametrize("kind", [ChatVotive, VotiveRunnable])
def test_so_does_a_counter_that_is_given_to_a_chain(panel, kind):
    servers, options = panel
    counter = UsageMetadataCallbackHandler()
    chain = kind(**options) | str
    chain.invoke(ASK, {"callbacks": [counter]})
    list(chain.stream(ASK, {"callbacks": [counter]}))
    assert_counted(counter, servers)


@pytest.mark.parametrize("stream_first", [False, True])
def test_the_cost_is_the_servers_bill(serve, stream_first):
    server = serve()
    model = LangChainBackend(openai(server), price=Price(2, 8))
    *_, last = ChatVotive(model, answer=Text(), stream_first=stream_first).stream(ASK)
    bill = (2 * server.billed.input_tokens + 8 * server.billed.output_tokens) / 1e6
    assert last.response_metadata["cost"] == pytest.approx(bill)
    assert last.usage_metadata["total_tokens"] == server.billed.total_tokens
