"""How well a verifier tells a model's right tool calls from its wrong ones.

python -m benchmarks.verifying DATA_FOLDER VERIFIER [--design]

VERIFIER is "openai:NAME", or a folder as in folder_model.py.
"""

import random

from benchmarks.folder_model import model_named
from benchmarks.pools import data_parser, rows
from votive import Backend, Batch, MajorityVote, Question, Sample, ToolCall, Usage, Voter
from votive.analysis.intervals import auroc
from votive.answers.semantic import WholeReply

MODEL, DESIGN_MODEL = "gpt-4o-2024-05-13-FC", "gpt-4o-mini-2024-07-18-FC"
RIGHT_CALLS = 150


class Recorded(Backend):
    """Gives these replies in turn."""

    supports = frozenset({"tools"})

    def __init__(self, name, replies):
        self.name, self.replies = name, replies

    def draw(self, request, draw):
        replies = self.replies[draw.position : draw.position + draw.n]
        return Batch(list(map(as_sample, replies)), Usage())


def as_sample(reply):
    calls = [ToolCall(**call) for call in reply.get("calls", ())]
    return Sample(text=reply.get("text", ""), tool_calls=calls)


def reply_of(row, model):
    return next(reply for reply in row["replies"] if reply["model"] == model)


def calls_of(table, model, correct):
    pairs = ((row, reply_of(row, model)) for row in table)
    return [(row, r) for row, r in pairs if r.get("calls") and r["correct"] == correct]


def split(table):
    """Return the calls that the prompt was designed on, and those of other rows to report on."""
    draw = random.Random(0)
    easy = [row for row in table if reply_of(row, MODEL)["correct"]]
    design = calls_of(easy, DESIGN_MODEL, False)[:20]
    design += draw.sample(calls_of(easy, DESIGN_MODEL, True), 15)
    rest = [row for row in table if all(row is not other for other, _ in design)]
    right = draw.sample(calls_of(rest, MODEL, True), RIGHT_CALLS)
    return design, calls_of(rest, MODEL, False) + right


def verified(row, reply, verifier):
    voter = Voter(Recorded("model", [reply]), strategy=MajorityVote(1), verify=verifier)
    return voter.ask(Question(row["question"], tools=row["tools"], answer=WholeReply()))


def main():
    parser = data_parser(__doc__)
    parser.add_argument("verifier")
    parser.add_argument("--design", action="store_true")
    arguments = parser.parse_args()
    verifier = model_named(arguments.verifier)
    design, report = split(rows(arguments.data / "real" / "bfcl_v1.jsonl.gz"))
    cases = design if arguments.design else report
    results = [verified(row, reply, verifier) for row, reply in cases]
    print(auroc([r.confidence for r in results], [reply["correct"] for _, reply in cases]))
    for r, (row, reply) in zip(results, cases):
        if (
            r.verification
            and r.verification.score
            and (r.verification.score > 0.5) != reply["correct"]
        ):
            print(row["id"], reply, r.verification, row["question"], row["gold"], sep="\n  ")


if __name__ == "__main__":
    main()
