import pytest
from llama_index.llms.openai import OpenAI, OpenAIResponses
from llama_index.llms.openai_like import OpenAILike
from llama_index.query_engine.votive import LlamaIndexBackend

from tests.support.api_conformance import WEATHER, ApiConformance, codes
from tests.support.openai_server import tool_call
from tests.support.responses_server import ResponsesServer
from votive import MajorityVote, Question, Usage, Voter


class TestBothApis(ApiConformance):
    def make(self, url, *, reasoning_effort=None, **options):
        llm = OpenAILike(
            model="m",
            api_base=url,
            api_key="placeholder",
            is_chat_model=True,
            is_function_calling_model=True,
            additional_kwargs={"reasoning_effort": reasoning_effort} if reasoning_effort else {},
        )
        return LlamaIndexBackend(llm, **options)


@pytest.mark.parametrize(
    ("kind", "chat"), [(OpenAI, "no_tools"), (OpenAI, "served"), (OpenAIResponses, "refused")]
)
def test_openais_own_classes_vote_on_a_current_model(kind, chat):
    with ResponsesServer(tool_call("weather", {"city": "Oslo"}), chat=chat) as server:
        llm = kind("gpt-5.4-mini", api_base=server.url, api_key="placeholder")
        voter = Voter(LlamaIndexBackend(llm), strategy=MajorityVote(2, temperature=0.7))
        result = voter.ask(Question("Weather?", tools=[WEATHER]))
    assert (result.winner.tool_calls[0].arguments, codes(result)) == ({"city": "Oslo"}, [])
    assert server.requests[-1]["temperature"] == 0.7
    assert server.requests[-1].get("store") is (None if chat == "served" else False)


def test_the_listed_price_is_found_from_the_llms_address():
    llm = OpenAI("gpt-5.4-mini", api_base="https://api.openai.com/v1", api_key="placeholder")
    usage = Usage(requests=1, input_tokens=100_000)
    assert LlamaIndexBackend(llm).cost_of(usage) == pytest.approx(0.075)
