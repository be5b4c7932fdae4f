"""A LlamaIndex query engine over a folder of documents, which checks each claim of its reply."""

import argparse
from pathlib import Path

from llama_index.core import SimpleDirectoryReader, SimpleKeywordTableIndex
from llama_index.core.llms import MockLLM
from llama_index.query_engine.votive import VotiveQueryEngine

from votive import ClaimCheck, EntailmentJudge

QUESTIONS = [
    "How many seats does the cafe have?",
    "What should a teacher know about school visits?",
    "Are dogs allowed?",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("questions", nargs="*", default=QUESTIONS)
parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "data" / "handbook")
parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-360M-Instruct")
parser.add_argument("--attempts", type=int, default=3)
args = parser.parse_args()

# A keyword index needs no embedding model; any other retriever works the same. The index never
# calls its LLM, but without one it would build an OpenAI client.
documents = SimpleDirectoryReader(args.folder).load_data()
for document in documents:
    document.excluded_llm_metadata_keys = list(document.metadata)  # the model needs no file paths
index = SimpleKeywordTableIndex.from_documents(documents, llm=MockLLM(), max_keywords_per_chunk=200)
retriever = index.as_retriever(retriever_mode="simple", num_chunks_per_query=2)

# By default the model itself judges the claims, which is too much to ask of a very small one.
is_local = args.model.startswith("hf:")
engine = VotiveQueryEngine(
    retriever,
    args.model,  # or any LlamaIndex LLM
    claims=ClaimCheck(EntailmentJudge() if is_local else None, attempts=args.attempts),
    max_tokens=96 if is_local else None,
    seed=1,
)

for question in args.questions:
    response = engine.query(question)
    vote = response.metadata
    print(f"Q: {question}\nA: {response}")
    if vote["abstained"]:
        print(
            f"   Abstained: {vote['abstain_reason']}, after {len(vote['result'].samples)} samples"
        )
    else:
        print(f"   Confidence: {vote['confidence']:.2f}")
    for claim in vote.get("claims", ()):
        files = [vote[node_id]["file_name"] for node_id in claim["node_ids"]]
        print(f"   {claim['verdict']}: {claim['text']!r} ({claim['note'] or ', '.join(files)})")
    print()
print("The confidence is that of the weakest claim. It measures support by the files, not truth.")
