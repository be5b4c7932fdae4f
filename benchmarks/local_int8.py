"""How far dtype="int8" moves a model's probabilities and answers from those in float32.

python -m benchmarks.local_int8 DATA_FOLDER [--model NAME] [--passages N] [--questions N]
"""

import operator
from itertools import islice

import torch

from benchmarks.local_workloads import TEXT_MODEL
from benchmarks.pools import data_parser, rows
from votive import Choice, HuggingFaceBackend, MajorityVote, Question, Voter


@torch.inference_mode()
def compare_tokens(backends, passages):
    losses, divergences, same = [], [], []
    for passage in passages:
        tokens = torch.tensor([backends[0]._read().token_ids(passage)])
        exact, short = (
            backend._load().runner.model(tokens).logits[0, :-1].log_softmax(-1)
            for backend in backends
        )
        losses.append(-torch.cat([p.gather(1, tokens[0, 1:, None]) for p in (exact, short)], 1))
        divergences.append((exact.exp() * (exact - short)).sum(1))
        same.append(exact.argmax(1) == short.argmax(1))
    before, after = torch.cat(losses).mean(0).exp().tolist()
    print(
        f"{len(torch.cat(same))} tokens: perplexity {before:.2f} in float32, {after:.2f} in int8; "
        f"KL divergence {torch.cat(divergences).mean():.4f}; "
        f"same likeliest token {torch.cat(same).float().mean():.1%}",
        flush=True,
    )


def compare_answers(backends, exam):
    questions = [Question(r["question"], answer=Choice(r["options"], letters=False)) for r in exam]
    gold = [row["options"][ord(row["gold"]) - ord("A")] for row in exam]
    answers = []
    for backend in backends:
        voter = Voter(backend, strategy=MajorityVote(1, temperature=0), reasoning=False)
        answers.append([result.answer for result in voter.ask_many(questions)])
    before, after = (sum(map(operator.eq, given, gold)) for given in answers)
    same = sum(first == second for first, second in zip(*answers, strict=True))
    print(f"{len(exam)} questions: right {before} in float32, {after} in int8; same answer {same}")


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--model", default=TEXT_MODEL)
    parser.add_argument("--passages", type=int, default=20)
    parser.add_argument("--questions", type=int, default=200)
    args = parser.parse_args()
    backends = [HuggingFaceBackend(args.model, device="cpu", dtype=d) for d in ("float32", "int8")]
    folder = args.data / "questions"
    passages = dict.fromkeys(row["context"] for row in rows(folder / "squad_xquad_en.jsonl.gz"))
    compare_tokens(backends, islice(passages, args.passages))
    exam = (
        r for r in rows(folder / "arc_easy.jsonl.gz") if len(set(r["options"])) == len(r["options"])
    )
    compare_answers(backends, list(islice(exam, args.questions)))


if __name__ == "__main__":
    main()
