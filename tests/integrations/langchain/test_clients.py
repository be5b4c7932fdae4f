import asyncio

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

from langchain_votive import LangChainBackend
from tests.integrations.langchain.providers import KEY, AnthropicServer
from tests.support.openai_server import OpenAIServer, error
from votive import MajorityVote, Voter


def first_three_refused(body, number):
    return error(429, "Wait.", headers={"retry-after-ms": 1}) if number < 3 else None


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize(
    ("chat", "kind"), [(ChatOpenAI, OpenAIServer), (ChatAnthropic, AnthropicServer)]
)
def test_the_voter_sees_every_refusal_and_the_model_keeps_its_own_retries(chat, kind, blocking):
    with kind(fault=first_three_refused) as server:
        url = server.url if chat is ChatOpenAI else server.url.removesuffix("/v1")
        model = chat(model="m", base_url=url, api_key=KEY)
        voter = Voter(LangChainBackend(model), strategy=MajorityVote(1))
        result = voter.ask("2 + 2?") if blocking else asyncio.run(voter.aask("2 + 2?"))
    assert (result.answer, result.usage.failed_requests) == ("4", 3)
    assert (model.root_client if chat is ChatOpenAI else model._client).max_retries == 2
