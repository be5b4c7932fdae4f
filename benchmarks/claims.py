"""How well a language model judges replies that people labelled, and what "retry" then shows.

python -m benchmarks.claims DATA_FOLDER --judge openai:NAME [--writers FRESH TOLD]

A model is a name or a folder (see folder_model.py). With `--writers`, one reply that failed is
written again for each source: by the first model afresh, and by the second told what failed.
"""

from statistics import fmean

from benchmarks.claim_data import TASKS, mtrag, print_detection, ragtruth, with_interval
from benchmarks.folder_model import model_named, written
from benchmarks.pools import data_parser
from votive import (
    Backend,
    BackendError,
    Batch,
    ClaimCheck,
    MajorityVote,
    Message,
    Price,
    Sample,
    Usage,
    Voter,
)
from votive.answers.text import Prose


class Recorded(Backend):
    """Plays a source's replies in order. Tokens are estimated and priced as a folder model's."""

    name = "recorded"
    price = Price(1, 4)

    def __init__(self, texts):
        self.texts = texts

    def draw(self, request, draw):
        texts = self.texts[draw.position : draw.position + draw.n]
        tokens = {"input_tokens": len(written(request)) // 4, "output_tokens": len(texts[0]) // 4}
        return Batch([Sample(text=text) for text in texts], Usage(requests=1, **tokens))


def checked(judge, source, text):
    return Voter(model_named(judge), claims=ClaimCheck()).check(source.question, text)


def is_flagged(result):
    return not all(claim.passed for claim in result.claims)


def trials(judge, source):
    """Let each of a source's replies come first in turn, with the others after it."""
    for first in range(len(source.replies)):
        replies = source.replies[first:] + source.replies[:first]
        model = Recorded([reply.text for reply in replies])
        plain = Voter(model, answer=Prose(), strategy=MajorityVote(1)).ask(source.question)
        result = Voter(model, claims=ClaimCheck(model_named(judge))).ask(source.question)
        shown = None if result.abstained else replies[len(result.samples) - 1]
        yield {
            "plain": bool(replies[0].errors),
            "wrong": bool(shown and shown.errors),
            "answered": bool(shown),
            "at_once": bool(shown) and len(result.samples) == 1,
            "requests": result.usage.requests,
            "cost": result.cost,
            "plain_cost": plain.cost,
        }


def print_retry(judge, sources):
    def mean(key):
        return lambda rows: fmean(row[key] for row in rows)

    def ratio(key, other):
        return lambda rows: sum(row[key] for row in rows) / sum(row[other] for row in rows)

    groups = [list(trials(judge, source)) for source in sources]
    at_once = [[row for row in group if row["at_once"]] for group in groups]
    for name, measure, rows, form in (
        ("One plain call shows an error", mean("plain"), groups, ".0%"),
        ("Retry shows an error", mean("wrong"), groups, ".1%"),
        ("Ratio of the two", ratio("wrong", "plain"), groups, ".2f"),
        ("Answered", mean("answered"), groups, ".0%"),
        ("Passed at once", mean("at_once"), groups, ".0%"),
        ("Requests, passed at once", mean("requests"), at_once, ".1f"),
        ("Cost in plain calls, passed at once", ratio("cost", "plain_cost"), at_once, ".2f"),
        ("Requests, all", mean("requests"), groups, ".1f"),
        ("Cost in plain calls, all", ratio("cost", "plain_cost"), groups, ".2f"),
    ):
        print(f"| {name} | {with_interval(measure, rows, form)} |")


def print_feedback(judge, writers, results):
    passed = {"afresh": [], "told what failed": []}
    for source, own in results:
        if failed := next(filter(is_flagged, own), None):
            faults = "\n".join(f"- {c.text} ({c.note})" for c in failed.claims if not c.passed)
            note = f"These claims failed a check. Write the reply again without them.\n{faults}"
            chat = source.question.messages()
            told = [*chat, Message("assistant", failed.text), Message("user", note)]
            for outcomes, writer, prompt in zip(
                passed.values(), writers, (chat, told), strict=True
            ):
                voter = Voter(model_named(writer), answer=Prose(), strategy=MajorityVote(1))
                try:
                    outcomes.append(not is_flagged(checked(judge, source, voter.ask(prompt).text)))
                except BackendError:
                    continue
    for name, outcomes in passed.items():
        print(f"Written again {name}: {sum(outcomes)} of {len(outcomes)} pass.")


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--judge", required=True)
    parser.add_argument("--writers", nargs=2)
    parser.add_argument("--split", choices=("reported", "design"), default="reported")
    parser.add_argument("--sources", type=int, default=12, help="of each task of RAGTruth")
    parser.add_argument("--turns", type=int, default=40, help="of MTRAG")
    args = parser.parse_args()
    sources = ragtruth(args.data, args.split, count=args.sources)
    results = [
        (source, [checked(args.judge, source, reply.text) for reply in source.replies])
        for source in (*sources, *mtrag(args.data, args.split, args.turns))
    ]
    warned = [w for _, own in results for r in own for w in r.warnings]
    if unchecked := sum(warning.code == "claims_unchecked" for warning in warned):
        print(f"{unchecked} replies have unchecked claims, and count as flagged.")
    sets = {"RAGTruth": TASKS, **{task: (task,) for task in TASKS}, "MTRAG": ("mtrag",)}
    print_detection({name: [r for r in results if r[0].task in sets[name]] for name in sets})
    if not unchecked:
        print_retry(args.judge, sources)
        if args.writers:
            print_feedback(args.judge, args.writers, results[: len(sources)])


if __name__ == "__main__":
    main()
