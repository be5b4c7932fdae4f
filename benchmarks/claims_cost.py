"""What a claim check costs: requests to a language model, and the time of the local judge.

python -m benchmarks.claims_cost

Five samples each give a reply of ten sentences, over about 2,000 tokens of passages and then ten
times as many. The texts are generated, so no data is needed.
"""

import argparse
import time

from tests.claims.catalogue import passages, replies
from tests.claims.judging import word_judge
from tests.support.scripted import Scripted
from votive import ClaimCheck, EntailmentJudge, Voter
from votive.backends.huggingface import classifier as nli

SIZES = {
    "5 passages": passages(5),
    "ten times as many": passages(50),
    "each ten times as long": passages(5, length=10),
}


def ask(judge, context):
    return Voter(Scripted(replies()), claims=ClaimCheck(judge)).ask("Compare.", context=context)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", help="another entailment model")
    args = parser.parse_args()
    local = EntailmentJudge(args.judge) if args.judge else EntailmentJudge()
    nli.classifier(local.model).probabilities([("It rains.", "It is wet.")])  # loads the weights
    print("| passages | words | requests to a model | local judge: CPU s | ratio | claims passed |")
    print("|---" * 6 + "|")
    first = None
    for name, context in SIZES.items():
        model = word_judge()
        ask(model, context)
        start = time.process_time()
        claims = ask(local, context).claims
        seconds = time.process_time() - start
        first = first or seconds
        passed = sum(claim.verdict == "supported" for claim in claims)
        print(
            f"| {name} | {len(' '.join(context).split()):,} | {len(model.prompts)} | "
            f"{seconds:.1f} | {seconds / first:.2f} | {passed} of {len(claims)} |"
        )


if __name__ == "__main__":
    main()
