"""Through every LangChain component, a vote is never less safe than one call.

`pytest -s` prints the bad outcomes and the mean number of samples of each row of the table.
"""

import pytest
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import HumanMessage

from langchain_votive import ChatVotive, VotiveMiddleware, VotiveRunnable, VotiveTool
from tests.integrations.langchain.providers import Playing
from tests.support.judges import by_keyword
from tests.support.mixes import PROMPT, TABLE, TOOLS, is_bad, random_mix
from tests.support.scripted import Scripted
from tests.support.verifiers import Capable
from votive import Question, Semantic


def seen(message):
    return message.text, [(call["name"], call["args"]) for call in message.tool_calls]


def drawn(model):
    asked = zip(model.draws, model.requests, strict=True)
    return sum(draw.n for draw, request in asked if request.purpose != "judge")


def chat_model(model, tools):
    chat = ChatVotive(model)
    return seen((chat.bind_tools(tools) if tools else chat).invoke(PROMPT))


def stream(model, tools):
    chat = ChatVotive(model, answer=Semantic(by_keyword()))
    (chunk,) = (chat.bind_tools(tools) if tools else chat).stream(PROMPT)
    return seen(chunk)


def runnable(model, tools):
    result = VotiveRunnable(model).invoke(Question(PROMPT, tools=tools))
    made = () if result.abstained else result.winner.tool_calls
    return result.prose, [(call.name, call.arguments) for call in made]


def tool(model, tools):
    return VotiveTool(model).invoke({"question": PROMPT}), []


def measure(component, mix, trials):
    bad = samples = 0
    for replies in mix.trials(trials):
        model = Capable(replies) if mix.has_calls else Scripted(replies)
        bad += is_bad(*component(model, TOOLS if mix.has_calls else ()))
        samples += drawn(model)
    return bad / trials, samples / trials


def guarded_step(replies):
    """Return what one step of an agent that guards both tools gives, and the samples drawn."""
    model = Playing(samples=replies, drawn=[])
    request = ModelRequest(model=model, messages=[HumanMessage(PROMPT)], tools=TOOLS)
    guard = VotiveMiddleware(
        ["refund", "escalate"], on_unsure="decline", verify=False, compare={"reason": "ignore"}
    )
    response = guard.wrap_model_call(request, lambda _: ModelResponse([model.invoke(PROMPT)]))
    return seen(response.result[0]), model.drawn


@pytest.mark.parametrize("row", TABLE)
def test_a_minority_that_misbehaves_is_outvoted_cheaply(row):
    bad, samples = measure(chat_model, TABLE[row], 100)
    print(f"\n{row}: {bad:.0%} bad, {samples:.1f} samples")
    assert bad <= 0.05
    assert samples <= 10


@pytest.mark.parametrize("component", [chat_model, stream, runnable, tool])
def test_what_a_minority_did_reaches_the_user_less_often_than_from_one_call(component):
    mixes = [random_mix(seed, tools=component is not tool) for seed in range(8)]
    bad = sum(measure(component, mix, 6)[0] for mix in mixes)
    assert bad < sum(mix.plain_rate for mix in mixes) / 3


def test_the_middleware_outvotes_a_minority_that_calls_another_guarded_tool():
    steps = [guarded_step(replies) for replies in TABLE["other tool"].trials(100)]
    bad = sum(is_bad(*outcome) for outcome, _ in steps)
    samples = sum(len(used) for _, used in steps) / 100
    acted = sum(bool(outcome[1]) for outcome, _ in steps)
    print(f"\nmiddleware: {bad}% bad, {acted}% acted, {samples:.1f} samples")
    assert bad <= 5
    assert samples <= 14  # more than ChatVotive, as it draws on towards its `min_confidence`
    assert 20 <= acted <= 60  # a step that goes wrong one time in five is mostly left to a person


def test_the_middleware_passes_on_nothing_bad_but_an_unguarded_plain_call():
    votes = 0
    for seed in range(12):
        for replies in random_mix(seed).trials(5):
            outcome, used = guarded_step(replies)
            if len(used) > 1:
                votes += 1
                assert not is_bad(*outcome)
            else:
                assert not any(name in ("refund", "escalate") for name, _ in outcome[1])
    assert votes >= 10
