"""A LangChain RAG chain that checks each claim of its reply, and names the claim's source.

A model that is given passages still adds facts of its own. So a reply is shown only if the passages
bear out all of it. One that fails is drawn again.
"""

import argparse
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables import RunnableLambda, RunnableParallel, RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from transformers import pipeline

from langchain_votive import VotiveRunnable, cited_documents
from votive import ClaimCheck, EntailmentJudge

DATA = Path(__file__).parent / "data"
QUESTIONS = [
    "What happened to the mill in 1842?",
    "How much did the iron wheel cost?",
    "Who painted the Mona Lisa?",
]
REASONS = {
    "no_sources": "No passage was found, so no model was asked.",
    "not_in_context": "The model says that the passages do not tell.",
    "declined": "The model declined to answer.",
    "unreadable": "No sample gave a clear answer.",
    "unsupported": "Every attempt said something that the passages do not.",
}
MIN_SIMILARITY = 0.25

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("questions", nargs="*", default=QUESTIONS)
parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-360M-Instruct")
parser.add_argument("--attempts", type=int, default=3)
args = parser.parse_args()


class MiniLM(Embeddings):
    """Small local embeddings. Any other LangChain embeddings work too."""

    def __init__(self) -> None:
        self.encode = pipeline("feature-extraction", "sentence-transformers/all-MiniLM-L6-v2")

    def embed_query(self, text: str) -> list[float]:
        return self.encode(text, return_tensors=True)[0].mean(dim=0).tolist()

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.embed_query(text) for text in texts]


files = [DATA / "mill.txt", *sorted((DATA / "handbook").glob("*.txt"))]
documents = [Document(f.read_text(encoding="utf-8"), metadata={"source": f.name}) for f in files]
store = InMemoryVectorStore.from_documents(documents, MiniLM())


def retrieve(question: str) -> list[Document]:
    """Without a threshold, a retriever always finds something, and a reply is always paid for."""
    found = store.similarity_search_with_score(question, k=2)
    return [document for document, similarity in found if similarity >= MIN_SIMILARITY]


def reply(output: dict) -> str:
    result = output["result"]
    lines = [result.prose, f"Confidence: {result.confidence:.2f}, attempt {len(result.samples)}"]
    if result.abstained:
        lines = [f"I don't know. {REASONS.get(result.abstain_reason, '')}"]
    for claim in result.claims:
        names = [found.metadata["source"] for found in cited_documents(claim, output["context"])]
        lines.append(f"{claim.verdict}: {claim.text!r} ({claim.note or ', '.join(names)})")
    return "\n   ".join(lines)


# By default the model itself judges the claims, which is too much to ask of a very small one.
is_local = args.model.startswith("hf:")
vote = VotiveRunnable(
    args.model,  # or any LangChain chat model
    claims=ClaimCheck(EntailmentJudge() if is_local else None, attempts=args.attempts),
    max_tokens=96 if is_local else None,
    seed=1,
)
found = RunnableParallel(context=RunnableLambda(retrieve), question=RunnablePassthrough())
chain = found | RunnablePassthrough.assign(result=vote) | reply

for question in args.questions:
    print(f"Q: {question}\nA: {chain.invoke(question)}\n")
print(
    "The confidence is that of the weakest claim. It measures support by the passages, not truth."
)
