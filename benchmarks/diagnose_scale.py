"""How the time of `votive diagnose` grows with the number of questions.

Each recording is a file of simulated multiple-choice questions with 40 samples, and every reply
has a text of its own. The time runs from opening the file to the recommendation.
"""

import argparse
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

from votive import Batch, Choice, FunctionBackend, Question, Sample, Usage, Voter
from votive.analysis import Example, Recording, diagnose
from votive.storage.journal import Journal
from votive.storage.recorder import Recorder
from votive.storage.recording import sample_key
from votive.voter import config_of

SAMPLES = 40
WORDS = "the rate of heat flow depends on area and on how thick each layer is so we compare".split()  # noqa: SIM905


def write_recording(path, questions, words):
    rng = random.Random(questions)
    voter = Voter(FunctionBackend(lambda messages, temperature: "", name="simulated"))
    with closing(Journal(path)) as journal:
        recorder = Recorder(config_of(voter), journal, retain=False)
        for number in range(questions):
            answer = Choice([f"{name} {number}" for name in ("oak", "tin", "clay", "wool")])
            question = Question(f"Question {number}?", id=str(number), answer=answer)
            recorder.register(Example(question, rng.choice(answer.options)))
            weights = [rng.random() ** 3 for _ in answer.options]
            samples = [
                Sample(
                    text=f"{' '.join(rng.choices(WORDS, k=words))}.\n\nAnswer: {letter}",
                    temperature=0.7,
                )
                for letter in rng.choices("ABCD", weights, k=SAMPLES)
            ]
            usage = Usage(requests=1, input_tokens=80, output_tokens=words * SAMPLES)
            recorder.keep(
                str(number), sample_key("simulated", 0.7, True), 0, Batch(samples, usage), None
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, nargs="+", default=[1250, 2500, 10_000])
    parser.add_argument("--words", type=int, default=60, help="the length of a reply")
    parser.add_argument(
        "--reread", action="store_true", help="read every reply again, as a later release would"
    )
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the recordings")
    arguments = parser.parse_args()
    print("| questions | file, MB | seconds | ms per question | against the first row |")
    print("|---|---|---|---|---|")
    first = None
    with tempfile.TemporaryDirectory() as folder:
        write_recording(warm_up := Path(folder, "warm-up.jsonl"), 10, arguments.words)
        diagnose(warm_up)
        for questions in arguments.questions:
            path = Path(arguments.keep or folder, f"{questions}-{arguments.words}.jsonl")
            if not path.exists():
                write_recording(path, questions, arguments.words)
            start = time.perf_counter()
            recording = Recording.load(path)
            if arguments.reread:
                recording.readings.clear()
            assert diagnose(recording).comparison.questions == questions
            seconds = time.perf_counter() - start
            del recording
            first = first or seconds / questions
            print(
                f"| {questions:,} | {path.stat().st_size / 1e6:.0f} | {seconds:.1f} "
                f"| {seconds / questions * 1000:.2f} | {seconds / questions / first:.2f} |"
            )


if __name__ == "__main__":
    main()
