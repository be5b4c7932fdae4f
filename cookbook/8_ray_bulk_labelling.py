"""Bulk labelling on Ray Data, with a pickled Voter.

Each actor unpickles the Voter once. The pickle holds settings only: an actor loads its own
weights, or reads its key from its own environment.

For a large job, let vLLM generate, and keep the actors for voting:

    vllm serve Qwen/Qwen2.5-7B-Instruct
    OPENAI_BASE_URL=http://localhost:8000/v1 python 8_ray_bulk_labelling.py \\
        --model openai:Qwen/Qwen2.5-7B-Instruct --actors 2
"""

import argparse
import json
import os
import pickle
from pathlib import Path
from unittest.mock import patch

from votive import Choice, Lead, MajorityVote, Voter

# Ray reads these when it is imported: send no statistics, and listen on loopback alone.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray

DATA = Path(__file__).resolve().parent / "data"

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--model", default="hf:google/flan-t5-base")
parser.add_argument("--rows", type=int, default=24, help="how many of the tickets to label")
parser.add_argument("--actors", type=int, default=1)
parser.add_argument("--output", type=Path, default=Path("labels"), help="a new folder")
args = parser.parse_args()
if args.output.exists():
    parser.error(f"{args.output} exists, and Ray would add to it. Name another with --output.")


class Labeller:
    def __init__(self, pickled: bytes) -> None:
        self.voter = pickle.loads(pickled)

    def __call__(self, batch):
        # A row whose requests fail is marked, so that it does not take the job down with it.
        results = self.voter.ask_many(list(batch["question"]), return_exceptions=True)
        labels, confidences, problems = map(list, zip(*map(self.columns, results), strict=True))
        return batch | {"label": labels, "confidence": confidences, "problem": problems}

    @staticmethod
    def columns(result) -> tuple[str, float, str]:
        if isinstance(result, Exception):
            return "", 0.0, str(result)
        return str(result), result.confidence, result.abstain_reason or ""


teams = Choice(
    json.loads((DATA / "teams.json").read_text(encoding="utf-8")),
    instruction="What is the customer's message about? Reply with only the letter.",
)
voter = Voter(
    args.model,
    answer=teams,
    strategy=MajorityVote(12, stop=Lead(4)),
    min_confidence=0.7,
    reasoning=False,
    max_tokens=8,
    seed=1,
)
pickled = pickle.dumps(voter)

# On a cluster, `ray.init()` alone replaces this block and the two variables above. Even with the
# dashboard and the statistics off, Ray starts the dashboard's process, which probes the cloud
# providers' metadata addresses. A local job has no use for that process.
with patch("ray._private.node.Node.start_api_server"):
    ray.init("local", num_cpus=args.actors + 1, include_dashboard=False, logging_level="error")
try:
    ray.data.DataContext.get_current().enable_progress_bars = False
    tickets = ray.data.read_csv(str(DATA / "tickets.csv")).limit(args.rows)
    labelled = (
        tickets.repartition(target_num_rows_per_block=8)  # an actor takes whole blocks
        .map_batches(
            Labeller,
            fn_constructor_args=[pickled],
            batch_size=8,
            compute=ray.data.ActorPoolStrategy(size=args.actors),
        )
        .materialize()
    )
    labelled.write_parquet(str(args.output.resolve()))
    rows = labelled.to_pandas().sort_values("id")  # only for a job as small as this one
finally:
    ray.shutdown()

done = rows[rows.problem == ""]
print(f"The pickled Voter is {len(pickled):,} bytes. Wrote {len(rows)} rows to {args.output}.")
print(f"Labelled {len(done)}, of which {(done.label == done.gold).sum()} match the known label:")
for row in done.head(3).itertuples():
    print(f"  {row.label} ({row.confidence:.2f}): {row.question}")
print(f"Left {len(rows) - len(done)} without a label, for a person or a second run:")
for row in rows[rows.problem != ""].head(3).itertuples():
    print(f"  {row.problem}: {row.question}")
