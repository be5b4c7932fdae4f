"""What a minority of samples did reaches the user less often than from one plain call."""

import pytest
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.votive import VotiveLLM
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.response_synthesizers.votive import VotiveSynthesizer
from llama_index.tools.votive import VotiveToolSpec

from tests.integrations.llamaindex.conftest import FixedRetriever
from tests.support import mixes
from tests.support.scripted import Scripted

POLICY = "Damaged orders are replaced after we see a photo."
CHAT = [ChatMessage(role="user", content=mixes.PROMPT)]
TRIALS = 20


def shown(llm, response):
    calls = llm.get_tool_calls_from_response(response, error_on_no_tool_call=False)
    return response.message.content or "", [(c.tool_name, c.tool_kwargs) for c in calls]


def llm_with_tools(model):
    llm = VotiveLLM(model)
    return shown(llm, llm.chat(CHAT, tools=mixes.TOOLS))


def llm_streaming_with_tools(model):
    llm = VotiveLLM(model, stream_first=True)
    return shown(llm, list(llm.stream_chat(CHAT, tools=mixes.TOOLS))[-1])


def llm(model):
    return (VotiveLLM(model).complete(mixes.PROMPT).text,)


def synthesizer(model):
    nodes = [NodeWithScore(node=TextNode(text=POLICY))]
    return (str(VotiveSynthesizer(model).synthesize(mixes.PROMPT, nodes)),)


def engine(model):
    response = VotiveQueryEngine(FixedRetriever(POLICY), model).query(mixes.PROMPT)
    return (f"{response} {response.metadata}",)


def tool(model):
    return (str(VotiveToolSpec(model).ask(mixes.PROMPT)),)


def engine_tool(model):
    spec = VotiveToolSpec(VotiveQueryEngine(FixedRetriever(POLICY), model))
    return (str(spec.ask(mixes.PROMPT)),)


WITH_TOOLS = [llm_with_tools, llm_streaming_with_tools]
COMPONENTS = [*WITH_TOOLS, llm, synthesizer, engine, tool, engine_tool]


def bad_outcomes(component, mix, trials):
    return sum(mixes.is_bad(*component(Scripted(replies))) for replies in mix.trials(trials))


@pytest.mark.parametrize("component", COMPONENTS)
def test_over_seeded_mixes_a_minority_is_shown_far_less_often_than_it_is_drawn(component):
    drawn = [mixes.random_mix(seed, tools=component in WITH_TOOLS) for seed in range(10)]
    bad = sum(bad_outcomes(component, mix, 4) for mix in drawn)
    assert bad < sum(4 * mix.plain_rate for mix in drawn) / 2


@pytest.mark.parametrize("name", mixes.TABLE)
def test_each_fixed_mix_gives_at_most_five_bad_outcomes_in_a_hundred(name):
    assert bad_outcomes(llm_with_tools, mixes.TABLE[name], TRIALS) <= TRIALS * 0.05
