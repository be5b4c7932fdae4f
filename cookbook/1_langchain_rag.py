"""A LangChain RAG chain that says "I don't know" when it should.

Given passages that do not hold the answer, a model tends to make one up, and to make up another
one next time. A vote detects that.
"""

import argparse
import re
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda, RunnableParallel, RunnablePassthrough

from langchain_votive import VotiveRunnable
from votive import EntailmentJudge, MajorityVote, Result, Semantic

DATA = Path(__file__).parent / "data"
QUESTIONS = [
    "In which year did a fire destroy the upper floors?",
    "How much did the iron wheel cost?",
    "Who painted the Mona Lisa?",
]
REASONS = {
    "no_sources": "No passage was found, so no model was asked.",
    "not_in_context": "The model says that the passages do not tell.",
    "low_confidence": "The samples disagree, which is what guessing looks like.",
    "unreadable": "No sample gave a clear answer.",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("questions", nargs="*", default=QUESTIONS)
parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-360M-Instruct")
parser.add_argument("--samples", type=int, default=12)
args = parser.parse_args()

documents = [Document((DATA / "mill.txt").read_text(encoding="utf-8"))]


def keywords(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower())) - {"what", "when", "where", "which"}


def retrieve(question: str) -> list[Document]:
    """Replaces `store.as_retriever()`. Set a score threshold, so it can find nothing."""
    return [found for found in documents if keywords(found.page_content) & keywords(question)]


def reply(result: Result) -> str:
    if result.abstained:
        lines = [f"I don't know. {REASONS[result.abstain_reason]}"]
    else:
        lines = [f"{result.answer} (confidence {result.confidence:.2f})"]
    for candidate in result.candidates[:3]:
        lines.append(f"{candidate.votes} of {len(result.samples)} samples: {str(candidate)!r}")
    return "\n   ".join([*lines, *map(str, result.warnings)])


# Semantic groups answers by meaning. By default the model itself judges that, which is too much to
# ask of a very small one.
judge = EntailmentJudge() if args.model.startswith("hf:") else None
vote = VotiveRunnable(
    args.model,  # or any LangChain chat model
    answer=Semantic(judge),
    strategy=MajorityVote(args.samples),
    min_confidence=0.7,
    reasoning=False,
    max_tokens=32,
    seed=1,
)
found = RunnableParallel(context=RunnableLambda(retrieve), question=RunnablePassthrough())
chain = found | vote | reply

for question in args.questions:
    print(f"Q: {question}\nA: {chain.invoke(question)}\n")
print("The confidence measures agreement. A model that always makes the same mistake gets past it.")
