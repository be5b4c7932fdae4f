import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AutoModeMiddleware, ModelChoice, ModelRouterMiddleware
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.decisions import Choice, Noul, Score

from langchain_votive import VotiveDecisionModel
from tests.integrations.langchain.providers import openai
from tests.support.openai_server import tool_call
from tests.support.scripted import Scripted, voting
from votive import MajorityVote, VotiveError

TEAM = Choice(instructions="Which team?", criteria={"billing": "Charges", "shipping": "Parcels"})


def ask(question, answers, **options):
    model = VotiveDecisionModel(voting(answers), strategy=MajorityVote(len(answers)), **options)
    return model.invoke({"state": "I was charged twice.", "questions": {"q": question}}).answers[
        "q"
    ]


def test_a_choice_has_the_votes_confidence():
    answer = ask(TEAM, ["billing", "shipping", "billing"])
    assert (answer.choice, answer.confidence) == ("billing", 3 / 5)
    assert answer.probabilities == pytest.approx({"billing": 3 / 5, "shipping": 2 / 5})


def test_a_yes_or_no_is_a_smoothed_share_that_unread_samples_pull_to_a_half():
    question = Noul(instructions="Is it urgent?")
    assert ask(question, ["no"] * 3).noul == pytest.approx(1 / 5)
    assert ask(question, ["yes", "yes", "."]).noul == pytest.approx(3.5 / 5)


def test_a_score_is_the_expected_level():
    answer = ask(Score(instructions="How angry?", criteria=["calm", "cross", "furious"]), "2221")
    assert answer.score == pytest.approx((1 * (1 + 2 / 3) + 2 * (3 + 2 / 3)) / 6)


@pytest.mark.parametrize("usual", ["I'm sorry, but I can't help with that.", ""])
def test_a_rare_answer_among_refusals_or_noise_is_no_decision(usual):
    model = VotiveDecisionModel(Scripted([usual] * 4 + ["Answer: billing"]))
    with pytest.raises(VotiveError, match="'team' was not answered"):
        model.invoke({"state": "Hello", "questions": {"team": TEAM}})


async def test_several_questions_are_counted_once(serve):
    server = serve(lambda body, i: "Answer: billing" if "team" in str(body) else "Answer: yes")
    questions = {"team": TEAM, "urgent": Noul(instructions="Is it urgent?")}
    with get_usage_metadata_callback() as counter:
        model = VotiveDecisionModel(openai(server, "small"))
        response = await model.ainvoke({"state": {"text": "Help!"}, "questions": questions})
    assert (response.answers["team"].choice, response.answers["urgent"].noul) == ("billing", 6 / 7)
    counted = {name: usage["total_tokens"] for name, usage in counter.usage_metadata.items()}
    assert counted == {"small": server.billed.total_tokens}


def test_it_routes_an_agent_to_a_model(serve):
    server = serve("Done.")
    choices = {
        name: ModelChoice(model=openai(server, name), criteria=f"{name} tasks")
        for name in ("easy", "hard")
    }
    classifier = VotiveDecisionModel(voting(["hard"]))
    router = ModelRouterMiddleware(choices=choices, instructions="Pick.", classifier=classifier)
    create_agent(openai(server), middleware=[router]).invoke({"messages": [("user", "Prove it.")]})
    assert [body["model"] for body in server.requests] == ["hard"]


@pytest.mark.parametrize(("risky", "runs"), [("yes", 0), ("no", 1)])
def test_it_blocks_a_risky_tool(serve, risky, runs):
    def wipe() -> str:
        """Wipe the disk."""
        ran.append(True)
        return "wiped"

    ran = []
    guard = AutoModeMiddleware(tools=["wipe"], classifier=VotiveDecisionModel(voting([risky])))
    agent = create_agent(
        openai(serve([tool_call("wipe", {}), "Done."])), [wipe], middleware=[guard]
    )
    agent.invoke({"messages": [("user", "Tidy up.")]})
    assert len(ran) == runs
