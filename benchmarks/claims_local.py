"""How well the local judge finds the errors that people marked, and how its scorer is fitted.

python -m benchmarks.claims_local DATA_FOLDER --store pairs.jsonl [--fit] [--cases FILE]
"""

import hashlib
import json
import math
import time
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from benchmarks.claim_data import in_split, print_detection, ragtruth, with_interval
from benchmarks.pools import data_parser, rows
from votive import ClaimCheck, EntailmentJudge, FunctionBackend, Voter
from votive.analysis.intervals import auroc
from votive.backends.huggingface import classifier as nli
from votive.claims.case import Case, Turn, as_parts, cut
from votive.claims.local_judge import Checker

SETS = ("qa", "qags_xsum", "qags_cnndm", "wikibio")
SAMPLES = 4
SUMMARY_WEIGHT = 0.5  # of a sentence in the fit; at 1, fewer errors in answers are caught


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


def design_cases(data):
    """Yield the name of a set, a case, whether each part is supported, and whether all are."""
    for source in ragtruth(data, "design", ["qa"]):
        asked = source.question.text
        for text, errors in source.replies:
            parts, turns = cut(text), [Turn("user", asked, True)]
            labels = [all(b <= p.start or p.end <= a for a, b in errors) for p in parts]
            case = Case(parts, source.question.sources, turns, question=asked)
            yield "qa", case, labels, not errors
    for name in ("qags_cnndm", "qags_xsum"):
        for row in in_split(rows(data / f"claims/{name}.jsonl.gz"), "design"):
            labels = row["supported"]
            yield name, Case(as_parts(row["claims"]), row["context"]), labels, all(labels)


def fit(model, data):
    """Fit the weights on sentences, then set the bias so that a fifth of clean answers fail."""
    from sklearn.linear_model import LogisticRegression

    values, labels, counts, clean, failed = [], [], [], [], 0
    for name, case, supported, is_clean in design_cases(data):
        checker = Checker(nli.classifier(model), case)
        stated = [pair for pair in zip(checker.statements, supported, strict=True) if pair[0]]
        own = [found.values for found in checker.features([text for text, _ in stated])]
        values += own
        labels += [bool(label) for _, label in stated]
        counts += [1 if name == "qa" else SUMMARY_WEIGHT] * len(own)
        if name == "qa" and is_clean:
            # With so high a bias the scorer passes everything, and only the exact checks fail.
            with patch("votive.claims.local_judge.BIAS", 99):
                passes = all(claim.passed for claim in checker.claims())
            clean += [own] * passes
            failed += not passes
    weights = LogisticRegression().fit(values, labels, counts).coef_[0].round(2)
    lowest = sorted(min((weights @ row for row in own), default=9) for own in clean)
    spare = max(0, (len(clean) + failed) // 5 - failed)
    print(f"WEIGHTS, BIAS = {tuple(weights.tolist())}, {math.ceil(-100 * lowest[spare]) / 100}")


def print_sentences(check, data, name, split):
    """wikibio was written without its source, so it is checked against other samples."""
    groups = []
    for row in in_split(rows(data / f"claims/{name}.jsonl.gz"), split):
        given = (
            {"others": row["others"][:SAMPLES]} if row["others"] else {"context": row["context"]}
        )
        labels = dict(zip(row["claims"], row["supported"], strict=True))
        groups.append([(c, labels[c.text]) for c in check.score(row["claims"], **given)])
    pairs = [pair for group in groups for pair in group]
    ranking = with_interval(
        lambda p: auroc([c.confidence for c, _ in p], [y for _, y in p]), groups
    )
    passed = ([claim.passed for claim, label in pairs if label == wanted] for wanted in (1, 0))
    print("", name, ranking, *(f"{sum(own)} of {len(own)}" for own in passed), "", sep=" | ")


def print_cases(voter, path):
    """A case is `{question, context, reply, bad}`, where `bad` is null or text that must fail."""
    cases, right = list(map(json.loads, path.read_text("utf-8").splitlines())), 0
    for case in cases:
        claims = voter.check(case["question"], case["reply"], case["context"]).claims
        failed = [claim.text for claim in claims if not claim.passed]
        if any(case["bad"] in text for text in failed) if case["bad"] else not failed:
            right += 1
        else:
            print(f"Wrong: {case['reply']!r} {[claim.note for claim in claims]}")
    print(f"{right} of {len(cases)} cases are right.")


def print_speed(voter, sources):
    """Take one reply of each source, by each model in turn. The first loads the weights."""
    seconds = []
    for at, source in enumerate(sources):
        start = time.process_time()
        voter.check(source.question, source.replies[at % len(source.replies)].text)
        seconds.append(time.process_time() - start)
    print(f"{fmean(seconds[1:]):.2f} CPU seconds a reply")


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--judge", help="another model")
    parser.add_argument("--split", choices=("reported", "design"), default="reported")
    parser.add_argument("--sets", nargs="*", choices=SETS, default=SETS)
    parser.add_argument("--store", type=Path, help="a file that keeps the scores, to resume from")
    parser.add_argument("--fit", action="store_true", help="print the scorer's weights")
    parser.add_argument("--cases", type=Path)
    parser.add_argument("--speed", type=int, help="time this many replies; give no --store")
    args = parser.parse_args()
    judge = EntailmentJudge(args.judge) if args.judge else EntailmentJudge()
    if args.store:
        keep_scores(judge.model, args.store)
    check = ClaimCheck(judge)
    voter = Voter(FunctionBackend(lambda messages, temperature: ""), claims=check)
    if args.fit:
        fit(judge.model, args.data)
    if args.speed:
        print_speed(voter, ragtruth(args.data, args.split, ["qa"], args.speed + 1))
    if args.cases:
        print_cases(voter, args.cases)
    for name in args.sets:
        if name == "qa":
            sources = ragtruth(args.data, args.split, ["qa"])
            results = [(s, [voter.check(s.question, r.text) for r in s.replies]) for s in sources]
            print_detection({name: results})
        else:
            print_sentences(check, args.data, name, args.split)


if __name__ == "__main__":
    main()
