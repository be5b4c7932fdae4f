"""Whatever works with the plain model works through votive.

Each job runs on a provider's real client, first alone and then through each component, against a
loopback server that enforces that provider's rules. The model behind it knows only its request.
"""

import json
import pickle
import re

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from llama_index.core import PromptTemplate, SummaryIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.schema import TextNode
from llama_index.core.tools import FunctionTool
from llama_index.llms.anthropic import Anthropic
from llama_index.llms.google_genai import GoogleGenAI
from llama_index.llms.openai import OpenAI, OpenAIResponses
from llama_index.llms.votive import LlamaIndexBackend, VotiveLLM
from llama_index.query_engine.votive import VotiveQueryEngine
from pydantic import BaseModel

from langchain_votive import ChatVotive, LangChainBackend, VotiveMiddleware, VotiveRunnable
from tests.support.anthropic_server import CLAUDE, AnthropicServer, anthropic_error
from tests.support.api_conformance import WEATHER
from tests.support.gemini_server import BLOCKED_PROMPT, GEMINI, GeminiServer, gemini_error
from tests.support.openai_server import tool_call
from tests.support.responses_server import ResponsesServer
from tests.support.verifiers import verdict
from votive import (
    BackendError,
    ConfigError,
    MajorityVote,
    Number,
    Price,
    Question,
    Structured,
    Voter,
    VotiveError,
)

KEY = "loopback-0123456789"
GPT = "gpt-5.4-mini"
SERVERS = {
    "openai": ResponsesServer,
    "openai-responses": ResponsesServer,
    "anthropic": AnthropicServer,
    "gemini": GeminiServer,
}
THREE = {"strategy": MajorityVote(3)}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def working_anthropic_llm(monkeypatch):
    """llama-index-llms-anthropic calls two of the SDK's types, which are now unions of dicts."""
    for name in ("MessageParam", "BetaMessageParam"):
        monkeypatch.setattr(f"llama_index.llms.anthropic.utils.{name}", dict)


def langchain_model(provider, server, **options):
    if provider == "anthropic":
        return ChatAnthropic(**{"model": CLAUDE, **options}, base_url=server.origin, api_key=KEY)
    if provider == "gemini":
        return ChatGoogleGenerativeAI(model=GEMINI, base_url=server.origin, api_key=KEY)
    responses = provider == "openai-responses"
    return ChatOpenAI(model=GPT, base_url=server.url, api_key=KEY, use_responses_api=responses)


def llama_index_model(provider, server, **options):
    if provider == "anthropic":
        return Anthropic(**{"model": CLAUDE, **options}, base_url=server.origin, api_key=KEY)
    if provider == "gemini":
        limits = {"max_tokens": 512, "context_window": 100_000}
        return GoogleGenAI(GEMINI, KEY, http_options={"base_url": server.origin}, **limits)
    kind = OpenAIResponses if provider == "openai-responses" else OpenAI
    return kind(model=GPT, api_base=server.url, api_key=KEY)


BACKENDS = {
    "langchain": lambda *args, **options: LangChainBackend(langchain_model(*args, **options)),
    "llama-index": lambda *args, **options: LlamaIndexBackend(llama_index_model(*args, **options)),
}


class Receipt(BaseModel):
    """What was refunded."""

    order_number: int
    note: str = ""


def clerk(body, index):
    """Look an order up, refund it, and say so: as a Receipt, if the request calls for one."""
    if "Check an assistant's next step" in (request := json.dumps(body)):
        return verdict(0)
    tools = json.dumps(body.get("tools"))
    order = int(re.findall(r"Refund order (\d)", request)[-1])
    for tool, done in (("look_up", "FOUND"), ("refund", "REFUNDED")):
        if f'"{tool}"' in tools and f"{done}-{order}" not in request:
            call = tool_call(tool, {"order": order}, id=f"call_{index}")
            return {**call, "reasoning_content": f"Next, {tool}."}
    # Left to choose between an agent's tools and a reply, a model may well just reply.
    is_free = "look_up" in tools and not re.search('"(required|any|ANY)"(?!:)', request)
    if '"Receipt"' in tools and not is_free:
        return tool_call("Receipt", {"order_number": order}, id=f"call_{index}")
    if "order_number" in json.dumps({**body, "tools": None}):
        return json.dumps({"order_number": order})
    return f"Order {order} is refunded."


class Shop:
    def __init__(self):
        self.calls = []

        def look_up(order: int) -> str:
            """Find an order."""
            self.calls.append(("look_up", order))
            return f"FOUND-{order}"

        def refund(order: int) -> str:
            """Refund an order."""
            self.calls.append(("refund", order))
            return f"REFUNDED-{order}"

        self.tools = [look_up, refund]


ORDERS = (7, 8, 9)
EACH_ONCE = [(tool, order) for order in ORDERS for tool in ("look_up", "refund")]
SAID = [f"Order {order} is refunded." for order in ORDERS]


@pytest.fixture(params=SERVERS)
def provider(request):
    return request.param


@pytest.fixture
def server(provider):
    with SERVERS[provider](clerk) as running:
        yield running
    # votive finds out that a model takes no forced call by trying one.
    assert [said for said in getattr(running, "refusals", ()) if "tool_choice" not in said] == []
    assert getattr(running, "skipped", 0) == 0


def langchain_agent(component, model, shop, **options):
    middleware = [VotiveMiddleware(["refund"])] if component == "middleware" else []
    if component.startswith("ChatVotive"):
        model = ChatVotive(model, streaming=component.endswith("streaming"), **THREE)
    return create_agent(
        model, shop.tools, system_prompt="Be brief.", middleware=middleware, **options
    )


def three_turns(agent):
    messages = []
    for order in ORDERS:
        state = agent.invoke({"messages": [*messages, HumanMessage(f"Refund order {order}.")]})
        messages = state["messages"]
        yield state


@pytest.mark.parametrize("component", ["plain", "ChatVotive", "ChatVotive-streaming", "middleware"])
class TestLangChainAgents:
    def test_three_turns_of_two_tools(self, component, provider, server):
        agent = langchain_agent(component, langchain_model(provider, server), shop := Shop())
        assert [state["messages"][-1].text for state in three_turns(agent)] == SAID
        assert shop.calls == EACH_ONCE
        if provider == "openai-responses":
            assert json.dumps(server.requests[-1]).count("sealed") == len(EACH_ONCE)

    def test_three_turns_with_a_response_format(self, component, provider, server):
        model, shop = langchain_model(provider, server), Shop()
        agent = langchain_agent(component, model, shop, response_format=Receipt)
        receipts = [state["structured_response"] for state in three_turns(agent)]
        assert (receipts, shop.calls) == ([Receipt(order_number=n) for n in ORDERS], EACH_ONCE)


@pytest.mark.parametrize("component", ["plain", "ChatVotive"])
@pytest.mark.parametrize("method", [{}, {"method": "json_schema"}], ids=["default", "json_schema"])
def test_with_structured_output(component, method, provider, server):
    model = langchain_model(provider, server)
    model = ChatVotive(model, **THREE) if component == "ChatVotive" else model
    receipt = model.with_structured_output(Receipt, **method).invoke("Refund order 7.")
    assert receipt == Receipt(order_number=7)


def test_the_runnable_votes_on_objects(provider, server):
    runnable = VotiveRunnable(
        langchain_model(provider, server), answer=Structured(Receipt), **THREE
    )
    assert runnable.invoke("Refund order 7.").answer == Receipt(order_number=7)


@pytest.mark.parametrize("component", ["plain", "VotiveLLM"])
class TestLlamaIndex:
    @pytest.fixture
    def llm(self, component, provider, server):
        llm = llama_index_model(provider, server)
        return VotiveLLM(llm, **THREE) if component == "VotiveLLM" else llm

    async def test_three_turns_of_two_tools(self, llm):
        shop, memory = Shop(), ChatMemoryBuffer.from_defaults(token_limit=50_000)
        streaming = isinstance(llm, VotiveLLM)  # not every loopback server streams
        agent = FunctionAgent(
            llm=llm, tools=shop.tools, system_prompt="Be brief.", streaming=streaming
        )
        said = [str(await agent.run(f"Refund order {n}.", memory=memory)) for n in ORDERS]
        assert (said, shop.calls) == (SAID, EACH_ONCE)

    def test_structured_predict(self, llm):
        receipt = llm.structured_predict(Receipt, PromptTemplate("Refund order {n}."), n=7)
        assert receipt == Receipt(order_number=7)


def test_the_query_engine_votes_on_objects(provider, server):
    retriever = SummaryIndex([TextNode(text="Refunds are free.")]).as_retriever()
    llm = llama_index_model(provider, server)
    engine = VotiveQueryEngine(retriever, llm, answer=Structured(Receipt), **THREE)
    assert engine.query("Refund order 7.").metadata["answer"]["order_number"] == 7


def second_step(first, second):
    """Return the tool that `second` calls, after the one that `first` called."""
    tools = list(map(FunctionTool.from_defaults, Shop().tools))
    history = [ChatMessage(role="user", content="Refund order 7.")]
    reply = first.chat_with_tools(tools, chat_history=list(history))
    (call,) = first.get_tool_calls_from_response(reply)
    found = ChatMessage(
        role="tool", content="FOUND-7", additional_kwargs={"tool_call_id": call.tool_id}
    )
    reply = second.chat_with_tools(tools, chat_history=[*history, reply.message, found])
    return second.get_tool_calls_from_response(reply)[0].tool_name


def test_a_tool_loop_can_pass_between_the_plain_llm_and_the_vote(provider, server):
    voting = VotiveLLM(plain := llama_index_model(provider, server), **THREE)
    assert second_step(plain, voting) == second_step(voting, plain) == "refund"


def test_claude_and_gemini_go_on_from_each_others_tool_calls():
    with AnthropicServer(clerk) as claude, GeminiServer(clerk) as gemini:
        llms = [llama_index_model("anthropic", claude), llama_index_model("gemini", gemini)]
        both = VotiveLLM(llms, **THREE)
        assert [second_step(VotiveLLM(llm, **THREE), both) for llm in llms] == ["refund"] * 2
    assert claude.refusals == gemini.refusals == []
    assert (gemini.skipped, "Thought number" in str(gemini.requests)) == (3, False)


@pytest.mark.parametrize("framework", BACKENDS)
class TestBackends:
    def voter(self, framework, provider, server, samples=5, **options):
        backend = BACKENDS[framework](provider, server, **options)
        return Voter(backend, answer=Number(), strategy=MajorityVote(samples))

    def test_the_schema_goes_in_the_providers_own_form(self, framework, provider, server):
        answer = Structured(Receipt, instruction=None)
        voter = self.voter(framework, provider, server, 1).replace(answer=answer)
        assert voter.ask("Refund order 7.").answer == Receipt(order_number=7)

    def test_claude_is_asked_for_a_forced_call_only_once(self, framework):
        tools = [
            {**WEATHER, "function": {**WEATHER["function"], "name": name}}
            for name in ("refund", "cancel")
        ]
        asked = Question("Refund order 7.", tools=tools, tool_choice="refund")
        replies = [tool_call("cancel", {}), "No need.", *[tool_call("refund", {})] * 3]
        with AnthropicServer(replies) as server:
            voter = self.voter(framework, "anthropic", server)
            first, second = voter.ask(asked), voter.ask(asked)
        assert (first.usage.failed_requests > 0, second.usage.failed_requests) == (True, 0)
        assert [(c.answer[0]["name"], c.votes) for c in second.candidates] == [("refund", 3)]

    @pytest.mark.parametrize(
        ("ending", "reason"),
        [
            ({"finish_reason": "content_filter"}, "declined"),
            (BLOCKED_PROMPT, "declined"),
            ({"content": "Let me work", "finish_reason": "length"}, "unreadable"),
        ],
    )
    def test_geminis_blocked_and_cut_off_replies_are_samples(self, framework, ending, reason):
        with GeminiServer([ending] * 3 + ["Answer: 4"]) as server:
            result = self.voter(framework, "gemini", server, 16).ask("q")
        assert (len(result.samples), result.abstain_reason) == (16, reason)
        assert (result.usage.requests, result.usage.failed_requests) == (16, 0)
        # LangChain's client reports no tokens for a blocked prompt.
        assert result.usage.input_tokens == 160 or (framework, ending) == (
            "langchain",
            BLOCKED_PROMPT,
        )

    @pytest.mark.parametrize(
        "limit",
        [
            anthropic_error(
                429,
                "Limit.",
                "rate_limit_error",
                details={"error_code": "enforced_spend_limit_reached"},
            ),
            anthropic_error(400, "You have reached your specified API usage limits."),
        ],
    )
    def test_claudes_spend_limits_stop_a_job(self, framework, limit):
        with AnthropicServer(fault=lambda *_: limit) as server, pytest.raises(VotiveError):
            self.voter(framework, "anthropic", server, 1).ask_many(list("abcdefgh"), concurrency=1)
        assert len(server.requests) == 1

    def test_geminis_400_for_a_bad_key_is_read(self, framework):
        refusal = gemini_error(400, "API key not valid. Please pass a valid API key.")
        with (
            GeminiServer(fault=lambda *_: refusal) as server,
            pytest.raises(BackendError) as caught,
        ):
            self.voter(framework, "gemini", server, 1).ask("q")
        assert (caught.value.cause, len(server.requests)) == ("bad_key", 1)

    def test_a_token_in_the_path_is_not_pickled(self, framework):
        with ResponsesServer() as server:
            server.url = server.url.replace("/v1", "/9f86d081884c7d659a2feaa0c55ad015/v1")
            with pytest.raises(ConfigError, match="token in its path"):
                pickle.dumps(BACKENDS[framework]("openai", server))

    @pytest.mark.parametrize("part", ["system", "task", "examples"])
    def test_a_prefix_that_questions_share_costs_half_its_price(self, framework, part):
        rules = "Add the numbers with care. " * 1000
        with AnthropicServer() as server:
            voter = self.voter(framework, "anthropic", server)
            voter.models[0].price = Price(1, 0, 0.1, cache_write=1.25)
            voter = voter.replace(**{part: [(rules, "2")] if part == "examples" else rules})
            costs = [voter.ask(f"{n} + 2?").cost * 1e6 / len(rules.split()) for n in range(3)]
        # One write at 1.25 and four reads at 0.1; from then on, five reads.
        assert costs == pytest.approx([1.65, 0.5, 0.5], abs=0.03)

    def test_one_hour_writes_and_fast_mode_have_their_own_prices(self, framework):
        def cost(ttl="5m", **settings):
            block = {
                "type": "text",
                "text": "word " * 2000,
                "cache_control": {"type": "ephemeral", "ttl": ttl},
            }
            with AnthropicServer() as server:
                voter = self.voter(framework, "anthropic", server, 1, model="claude-opus-5-5")
                voter.models[0]._url = "https://api.anthropic.com"  # only the price list reads it
                prompt = [{"role": "system", "content": [block]}, ("user", "2 + 2?")]
                return voter.ask(Question(prompt, provider_settings=settings)).cost

        # A write is 1.25 times the input's price, or twice it for an hour.
        assert cost("1h") / cost() == pytest.approx(2 / 1.25, rel=0.02)
        assert cost(extra_body={"speed": "fast"}) / cost() == pytest.approx(2)
