"""A LlamaIndex query engine over a folder of documents, with sources and a confidence."""

import argparse
from pathlib import Path

from llama_index.core import SimpleDirectoryReader, SimpleKeywordTableIndex
from llama_index.core.llms import MockLLM
from llama_index.query_engine.votive import VotiveQueryEngine

from votive import EntailmentJudge, MajorityVote, Semantic, Voter

QUESTIONS = [
    "How many seats does the cafe have?",
    "On which day do school visits take place?",
    "Are dogs allowed?",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("questions", nargs="*", default=QUESTIONS)
parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "data" / "handbook")
parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-360M-Instruct")
parser.add_argument("--samples", type=int, default=8)
args = parser.parse_args()

# A keyword index needs no embedding model; any other retriever works the same. The index never
# calls its LLM, but without one it would build an OpenAI client.
documents = SimpleDirectoryReader(args.folder).load_data()
for document in documents:
    document.excluded_llm_metadata_keys = list(document.metadata)  # the model needs no file paths
index = SimpleKeywordTableIndex.from_documents(documents, llm=MockLLM(), max_keywords_per_chunk=200)
retriever = index.as_retriever(retriever_mode="simple", num_chunks_per_query=2)

# Semantic counts "32" and "32 seats" as one answer. By default the model itself judges that, which
# is too much to ask of a very small one.
judge = EntailmentJudge() if args.model.startswith("hf:") else None
voter = Voter(
    args.model,
    answer=Semantic(judge),
    strategy=MajorityVote(args.samples),
    reasoning=False,
    max_tokens=32,
    seed=1,
)
engine = VotiveQueryEngine(retriever, voter)

for question in args.questions:
    response = engine.query(question)
    result = response.metadata["result"]
    print(f"Q: {question}\nA: {response}")
    if result.abstained:
        print(f"   Abstained: {result.abstain_reason}, after {len(result.samples)} samples")
    else:
        votes = f"{result.candidates[0].votes} of {len(result.samples)} samples agree"
        print(f"   Confidence: {result.confidence:.2f} ({votes})")
    for source in response.source_nodes:
        print(f"   Source: {source.metadata['file_name']}")
    for warning in result.warnings:
        print(f"   {warning}")
    print()
print("The sources are what the model was shown. The confidence measures agreement, not truth.")
