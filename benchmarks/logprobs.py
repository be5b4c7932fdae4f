"""Whether a sample's mean token log-probability helps the confidence, the vote or the stop.

Real local models answer public questions. Every sample goes to a recording in `--folder`, so a run
that is stopped resumes, and a finished one only prints. It also checks `Calibration.default()`.
Its table of votes weighted by likelihood shows why no strategy does that: it saves no samples,
and gains accuracy in one cell of nine.
"""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from benchmarks.calibration import calibration_error
from benchmarks.live import arc, squad
from benchmarks.pool_tables import mean_with_interval, print_table
from benchmarks.pools import data_parser
from votive import Calibration, Lead, MajorityVote
from votive.analysis import evaluate, replay
from votive.confidence.curve import lead_of
from votive.parsing.text_keys import text_key
from votive.storage.recording import Recording

SAMPLES = 12
SHUFFLES = 5
RUNS = {
    "arc_easy, flan-t5-base": (arc, "google/flan-t5-base"),
    "squad, flan-t5-base": (squad, "google/flan-t5-base"),
    "squad, SmolLM2-135M": (squad, "HuggingFaceTB/SmolLM2-135M-Instruct"),
}


def record(name, data, folder, questions):
    task, model = RUNS[name]
    voter, examples, _ = task(data, questions)
    path = folder / f"{name.replace(', ', '-')}.jsonl"
    voter = voter.replace(models=f"hf:{model}", seed=0)
    evaluate(voter, examples, record=path, strategies=[MajorityVote(SAMPLES)])
    recording = Recording.load(path)
    # A few passages are too long for flan-t5.
    return recording.only(
        id for id in recording.examples if any(recording.runs.get(id, {}).values())
    )


def winners_logprob(result):
    return np.mean([s.logprob for s in result.samples if s.candidate == 0] or [-10])


def held_out_auroc(features, correct):
    scores = cross_val_predict(LogisticRegression(), features, correct, method="predict_proba")
    return roc_auc_score(correct, scores[:, 1])


def confidence_row(recording, strategy):
    """AUROC of the counts, and of a cross-validated fit that adds the log-probability."""
    found = []
    for seed in range(SHUFFLES):
        results, correct = replay(recording, strategy, seed=seed)
        lead = np.array([lead_of(result.evidence) for result in results])
        logprob = np.array([winners_logprob(result) for result in results])
        both = np.c_[lead, logprob]
        both = (both - both.mean(0)) / both.std(0)
        found.append((roc_auc_score(correct, lead), held_out_auroc(both, correct)))
    return [f"{value:.2f}" for value in np.mean(found, axis=0)]


def graded_samples(recording):
    """By question and shuffle: each sample's class, log-probability and whether it is right."""
    by_question = defaultdict(list)
    for seed in range(SHUFFLES):
        for result in replay(recording, MajorityVote(SAMPLES), seed=seed).results:
            golds = set(map(text_key, recording.examples[result.id].gold))
            right = [text_key(str(candidate)) in golds for candidate in result.candidates]
            by_question[result.id].append(
                [
                    (s.candidate, s.logprob, s.candidate is not None and right[s.candidate])
                    for s in result.samples
                ]
            )
    return list(by_question.values())


def winner_is_right(samples, weight):
    totals = Counter()
    for choice, logprob, right in samples:
        if choice is not None:
            totals[choice, right] += weight(logprob)
    return bool(totals) and totals.most_common(1)[0][0][1]


def until_lead(samples, lead, weight):
    """Draw one at a time until the weighted lead is reached."""
    totals = Counter()
    for drawn, (choice, logprob, _) in enumerate(samples, 1):
        if choice is not None:
            totals[choice] += weight(logprob)
        first, second, *_ = *sorted(totals.values(), reverse=True), 0, 0
        if first - second >= lead:
            return samples[:drawn]
    return samples


def vote_and_stop_rows(name, recording):
    questions = graded_samples(recording)
    typical = np.mean([np.exp(s[1]) for shuffles in questions for s in shuffles[0]])

    def count(logprob):
        return 1

    def likelihood(logprob):
        return np.exp(logprob) / typical

    def scores(choose, weight):
        """Each question's mean accuracy in percent, and its mean number of samples."""
        chosen = [[choose(samples) for samples in shuffles] for shuffles in questions]
        return (
            np.array([100 * np.mean([winner_is_right(s, weight) for s in q]) for q in chosen]),
            np.mean([len(s) for q in chosen for s in q]),
        )

    for label, choose in {
        "4 samples": lambda samples, weight: samples[:4],
        f"{SAMPLES} samples": lambda samples, weight: samples,
        "stop at a lead of 2": lambda samples, weight: until_lead(samples, 2, weight),
        "stop at a lead of 3": lambda samples, weight: until_lead(samples, 3, weight),
    }.items():
        (plain, spent), (weighted, spent_weighted) = (
            scores(lambda samples, w=weight, choose=choose: choose(samples, w), weight)
            for weight in (count, likelihood)
        )
        gain = mean_with_interval([weighted - plain])
        yield name, label, f"{plain.mean():.1f}", gain, f"{spent:.1f}", f"{spent_weighted:.1f}"


def default_curve_row(name, recording):
    strategy = MajorityVote(SAMPLES, stop=Lead(3))
    plain, correct = replay(recording, strategy, seed=0)
    curved, _ = replay(
        recording, strategy, seed=0, calibration=Calibration.default().for_any_setup()
    )
    figures = [np.mean(correct)]
    for results in (plain, curved):
        confidences = [result.confidence for result in results]
        figures += [np.mean(confidences), calibration_error(confidences, correct)]
    return name, *(f"{figure:.2f}" for figure in figures)


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--questions", type=int, default=210)
    parser.add_argument("--run", action="append", choices=RUNS)
    arguments = parser.parse_args()
    recordings = {
        name: record(name, arguments.data, arguments.folder, arguments.questions)
        for name in arguments.run or RUNS
    }
    strategies = (MajorityVote(4), MajorityVote(SAMPLES, stop=Lead(3)), MajorityVote(SAMPLES))
    print_table(
        ("run", "strategy", "AUROC, counts", "with log-probability"),
        [
            (name, f"`{strategy.describe()}`", *confidence_row(recording, strategy))
            for name, recording in recordings.items()
            for strategy in strategies
        ],
    )
    print_table(
        ("run", "rule", "accuracy", "gain by weighting", "samples", "weighted"),
        [row for pair in recordings.items() for row in vote_and_stop_rows(*pair)],
    )
    print_table(
        ("run", "accuracy", "agreement", "ECE", "default curve", "ECE"),
        [default_curve_row(*pair) for pair in recordings.items()],
    )


if __name__ == "__main__":
    main()
