"""The runs that the release recorded. Running one again on its file must cost nothing."""

import votive
from tests.released import pickles, program, scripted
from tests.released.outcomes import vote
from votive import MajorityVote, Number, Voter, analysis

QUESTIONS = program.QUESTIONS[:3]
NAMES = ["openai", "langchain", "llama_index", "choice", "structured", "semantic", "evaluation"]


def reply(name):
    """Give the server's replies for a run."""
    answers = {
        "choice": ("B", "green", "C"),
        "structured": [scripted.invoice(total) for total in (12.5, 12.5, 99)],
        "semantic": program.RIVERS,
    }.get(name, (6, 6, 6, 7))

    def answer(body, index):
        if body["model"] == "judge":
            return scripted.sort_rivers(body["messages"][-1]["content"])
        return f"Answer: {answers[index % len(answers)]}"

    return answer


def run(name, url, path):
    models = pickles.served_models(url)
    answer = {
        "choice": votive.Choice(["red", "green", "blue"]),
        "structured": votive.Structured(scripted.Invoice),
        "semantic": votive.Semantic(votive.OpenAIBackend("judge", url, pickles.KEY)),
    }.get(name, Number())
    voter = Voter(models.get(name, models["openai"])(), answer=answer, strategy=MajorityVote(4))
    if name == "evaluation":
        examples = list(map(analysis.Example, QUESTIONS, program.GOLD))
        comparison = analysis.evaluate(voter, examples, record=path, samples=4, concurrency=1)
        return [row["accuracy"] for row in comparison.strategies.rows]
    return [vote(result) for result in voter.ask_many(QUESTIONS, record=path, concurrency=1)]
