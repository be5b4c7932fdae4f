"""How well a verifier, and a vote on tool calls, tell right answers from wrong ones.

python -m benchmarks.verifying DATA_FOLDER calls|design|no_call|no_call_verified|top_two MODEL
python -m benchmarks.verifying DATA_FOLDER trivia

MODEL verifies and judges. It is "openai:NAME", or a folder as in folder_model.py.
"""

import math
import random
from functools import partial
from statistics import fmean, quantiles

from benchmarks.folder_model import model_named
from benchmarks.pools import data_parser, rows
from votive import Backend, Batch, MajorityVote, Question, Sample, Text, ToolCall, Usage, Voter
from votive.analysis.intervals import auroc
from votive.answers.semantic.answer import WholeReply
from votive.confidence.settle import agreement
from votive.result import Evidence

MODEL, DESIGN_MODEL = "gpt-4o-2024-05-13-FC", "gpt-4o-mini-2024-07-18-FC"
PANEL = (
    MODEL,
    "claude-3-5-sonnet-20240620-FC",
    "gemini-1.5-pro-preview-0514",
    "mistral-large-2407-FC-Auto",
    "firefunction-v2-FC",
)
TRIVIA_PANEL = ("llama3.1-8b", "llama3.1-70b", "gpt-4o-mini", "qwen2.5-72b-instruct", "gpt-4o")
RIGHT_CALLS = 150
GUARD_SAMPLES, GUARD_THRESHOLD = 7, 0.85


class Recorded(Backend):
    """Gives one recorded reply, as often as it is asked."""

    supports = frozenset({"tools"})

    def __init__(self, name, sample):
        self.name, self.sample = name, sample

    def draw(self, request, draw):
        return Batch([self.sample] * draw.n, Usage())


def recorded(reply):
    calls = [ToolCall(**call) for call in reply.get("calls", ())]
    return Recorded(reply["model"], Sample(text=reply.get("text", ""), tool_calls=calls))


def reply_of(row, model):
    return next(reply for reply in row["replies"] if reply["model"] == model)


def calls_of(table, model, correct):
    pairs = ((row, reply_of(row, model)) for row in table)
    return [(row, r) for row, r in pairs if r.get("calls") and r["correct"] == correct]


def split(table):
    """Return the calls that the prompt was tried on first, and those of other rows."""
    draw = random.Random(0)
    easy = [row for row in table if reply_of(row, MODEL)["correct"]]
    design = calls_of(easy, DESIGN_MODEL, False)[:20]
    design += draw.sample(calls_of(easy, DESIGN_MODEL, True), 15)
    rest = [row for row in table if all(row is not other for other, _ in design)]
    right = draw.sample(calls_of(rest, MODEL, True), RIGHT_CALLS)
    return design, calls_of(rest, MODEL, False) + right


def vote(row, replies, judge=None, samples=1, compare=None, **settings):
    voter = Voter(list(map(recorded, replies)), strategy=MajorityVote(samples), **settings)
    answer = WholeReply(judge)
    return voter.ask(Question(row["question"], tools=row["tools"], answer=answer, compare=compare))


def with_interval(scores, right):
    draw, pairs = random.Random(0), list(zip(scores, right, strict=True))
    again = (auroc(*zip(*draw.choices(pairs, k=len(pairs)), strict=True)) for _ in range(1000))
    cuts = quantiles(again, n=40)
    return f"{auroc(scores, right):.2f} ({cuts[0]:.2f} to {cuts[-1]:.2f})"


def calls(cases, verifier):
    """The model is taken to repeat its call, so all that the guard stops is the verifier's work."""
    settings = {"samples": GUARD_SAMPLES, "verify": verifier, "min_confidence": GUARD_THRESHOLD}
    results = [vote(row, [reply], **settings) for row, reply in cases]
    right = [reply["correct"] for _, reply in cases]
    print("AUROC", with_interval([result.confidence for result in results], right))
    for name, label in (("wrong", False), ("right", True)):
        own = [result for result, each in zip(results, right, strict=True) if each == label]
        invalid = sum(result.verification is None for result in own)
        stopped = sum(result.abstained for result in own)
        print(f"Stopped {stopped} of {len(own)} {name} calls, {invalid} by the tool's schema")


def is_right(row, result):
    """BFCL counts any reply without a call as right where none is wanted, a refusal too."""
    if result.winner is None:
        return row["kind"] == "relevance"
    return reply_of(row, result.model)["correct"]


def no_call(table, judge, verify):
    part = [row for row in table if row["kind"] == "relevance"]
    results = [vote(r, [reply_of(r, model) for model in PANEL], judge, verify=verify) for r in part]
    right = list(map(is_right, part, results))
    found = with_interval([result.confidence for result in results], right)
    print(f"No call is wanted on {len(part)} rows: {sum(right)} are right, AUROC {found}")


def top_two(table, verifier):
    """Count what the verifier changes in the votes that hang on a choice between the top two."""
    right, changes = 0, []
    for row in table:
        # All plain replies are one candidate here, and strings are exact, so no judge is needed.
        panel = [reply_of(row, model) for model in PANEL]
        ask = partial(vote, row, panel, lambda *_: True, compare={"*": "exact"})
        right += (was_right := is_right(row, result := ask()))
        first, second, *_ = [*(candidate.votes for candidate in result.candidates), 0, 0]
        if second and first - second <= 1 and result.winner is not None:
            rival = next(sample for sample in result.samples if sample.candidate == 1)
            if reply_of(row, rival.model)["correct"] != was_right:
                changes.append(is_right(row, ask(verify=verifier)) - was_right)
    best = max(fmean(reply_of(row, model)["correct"] for row in table) for model in PANEL)
    print(f"Best model {best:.1%}, vote {right / len(table):.1%}; {len(changes)} votes hang on it")
    accuracy = (right + sum(changes)) / len(table)
    print(f"Verified: {changes.count(1)} mended, {changes.count(-1)} broken, {accuracy:.1%}")


def trivia(table):
    """Score each model's answer by its own P(True), by the four others' answers, and by both."""
    key = Text().key
    print("| Model | Agreement | Verification | Both |\n|---|---|---|---|")
    for model in TRIVIA_PANEL:
        scores, right = [], []
        for row in table:
            own = reply_of(row, model)
            votes = sum(key(reply_of(row, m)["text"]) == key(own["text"]) for m in TRIVIA_PANEL)
            cases = ((votes, 5, None), (1, 1, p := math.exp(own["logprob"])), (votes, 5, p))
            scores.append(
                [agreement(Evidence(votes=v, samples=n, verified=s)) for v, n, s in cases]
            )
            right.append(own["correct"])
        figures = (f"{auroc(column, right):.3f}" for column in zip(*scores, strict=True))
        print(f"| {model} | {' | '.join(figures)} |")


def main():
    parser = data_parser(__doc__)
    parser.add_argument(
        "what", choices=["calls", "design", "no_call", "no_call_verified", "top_two", "trivia"]
    )
    parser.add_argument("model", nargs="?")
    arguments = parser.parse_args()
    if arguments.what == "trivia":
        table = rows(arguments.data / "real" / "confidence_nine_models.jsonl.gz")
        # The weight of the score was chosen on the other half.
        trivia([row for row in table if row["task"] == "triviaqa"][1::2])
        return
    model, table = model_named(arguments.model), rows(arguments.data / "real" / "bfcl_v1.jsonl.gz")
    if arguments.what in ("calls", "design"):
        calls(split(table)[arguments.what == "calls"], model)
    elif arguments.what == "top_two":
        top_two(table, model)
    else:
        no_call(table, model, verify=arguments.what == "no_call_verified" and model)
    if missing := getattr(model, "missing", ()):
        print(f"These figures are void: {len(missing)} prompts have no reply yet.")


if __name__ == "__main__":
    main()
