"""How well the local judge tells supported sentences from unsupported ones, by people's labels.

python -m benchmarks.claims DATA_FOLDER --store pairs.jsonl

Every third text, from the first, is the design split: the only rows that were used to choose the
model, the premises and the scoring. The other rows are reported.
"""

import hashlib
import json
import random
from pathlib import Path
from statistics import fmean, quantiles

from benchmarks.pools import data_parser, rows
from votive import ClaimCheck, EntailmentJudge
from votive.analysis.intervals import auroc
from votive.backends.huggingface import classifier as nli
from votive.claims.passages import terms

SETS = ("wikibio", "qags_cnndm", "qags_xsum")
SAMPLES = 4
RESAMPLES = 1000
# Each row of the table: its name, the Claim's field, and the sets whose AUROCs are averaged.
ROWS = (
    ("four samples: wikibio", "agreement", SETS[:1]),
    *((f"the source: {name}", "support", (name,)) for name in SETS),
    ("the source: mean of the sets", "support", SETS),
    ("both: wikibio", "confidence", SETS[:1]),
    ("all the evidence that a set has: mean of the sets", "confidence", SETS),
)


def keep_scores(model, store):
    """Make the classifier append each pair's scores to `store`, and reuse those found there."""
    known = dict(map(json.loads, store.read_text().splitlines())) if store.exists() else {}
    classifier = nli.classifier(model)
    compute = classifier.probabilities

    def probabilities(pairs):
        keys = [hashlib.sha256(json.dumps([model, *p]).encode()).hexdigest()[:24] for p in pairs]
        new = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known}
        with store.open("a") as file:
            for key, scores in zip(new, compute(list(new.values())), strict=True):
                known[key] = scores
                print(json.dumps([key, scores]), file=file)
        return [known[key] and nli.Probabilities(*known[key]) for key in keys]

    classifier.probabilities = probabilities


def word_overlap(claim, row):
    """Score a claim by the share of its content words that the evidence has."""
    wanted = terms(claim)

    def share(text):
        return len(wanted & terms(text)) / max(1, len(wanted))

    support = max(map(share, row["context"]))
    agreement = fmean(map(share, row["others"][:SAMPLES])) if row["others"] else support
    return {"support": support, "agreement": agreement, "confidence": (support + agreement) / 2}


def scored(check, row):
    claims = check.score(row["claims"], context=row["context"], others=row["others"][:SAMPLES])
    if any(claim.verdict == "unchecked" for claim in claims):
        raise SystemExit(f"The judge failed on text {row['id']}.")
    return [
        {"label": label, "judge": claim.model_dump(), "overlap": word_overlap(claim.text, row)}
        for claim, label in zip(claims, row["supported"], strict=True)
    ]


def mean_auroc(sets, method, field):
    claims = [[claim for text in texts for claim in text] for texts in sets]
    return fmean(auroc([c[method][field] for c in s], [c["label"] for c in s]) for s in claims)


def with_interval(sets, method, field):
    """The sentences of one text are not independent, so the interval resamples whole texts."""
    draw = random.Random(0)
    resampled = [
        mean_auroc([draw.choices(texts, k=len(texts)) for texts in sets], method, field)
        for _ in range(RESAMPLES)
    ]
    low, *_, high = quantiles(resampled, n=40)
    return f"{mean_auroc(sets, method, field):.3f} ({low:.2f} to {high:.2f})"


def print_tables(results):
    print("| evidence | AUROC of the judge (95% interval) | word overlap |\n|---|---|---|")
    for title, field, names in (row for row in ROWS if set(row[2]) <= set(results)):
        sets = [results[name] for name in names]
        cells = (with_interval(sets, method, field) for method in ("judge", "overlap"))
        print(f"| {title} | {' | '.join(cells)} |")
    print("\n| set | texts | supported claims that pass | others that pass |\n|---|---|---|---|")
    for name, texts in results.items():
        cells = []
        for label in (True, False):
            verdicts = [
                c["judge"]["verdict"] for text in texts for c in text if c["label"] == label
            ]
            cells.append(f"{verdicts.count('supported')} of {len(verdicts)}")
        print(f"| {name} | {len(texts)} | {' | '.join(cells)} |")


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--judge", help="another entailment model")
    parser.add_argument("--split", choices=("reported", "design"), default="reported")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--store", type=Path, help="a file that keeps the scores, to resume from")
    args = parser.parse_args()
    judge = EntailmentJudge(args.judge) if args.judge else EntailmentJudge()
    if args.store:
        keep_scores(judge.model, args.store)
    check, results = ClaimCheck(judge), {}
    for name in args.sets:
        texts = enumerate(rows(args.data / "claims" / f"{name}.jsonl.gz"))
        chosen = [row for at, row in texts if (at % 3 == 0) == (args.split == "design")]
        results[name] = [scored(check, row) for row in chosen]
    print_tables(results)


if __name__ == "__main__":
    main()
