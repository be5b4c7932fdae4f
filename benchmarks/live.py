"""Votes with real small models on this machine: `squad`, `arc` or `images`.

Every sample goes to a recording, so a run that is stopped resumes, and a finished one only prints.
"""

import random
import sys
import time
from itertools import islice
from pathlib import Path

from benchmarks.live_images import drawn_questions
from benchmarks.pools import data_parser, rows
from votive import Choice, HuggingFaceBackend, Lead, MajorityVote, Question, Text, Voter
from votive.analysis import Example, diagnose, evaluate
from votive.cli.terminal import show

# So small a model replies in sentences whatever it is told, unless it is shown otherwise.
SHORT_ANSWERS = [
    ("system", "Answer with a few words from the context."),
    ("user", "Context:\nAnn Roe built the mill in 1820.\n\nQuestion: Who built the mill?"),
    ("assistant", "Ann Roe"),
    ("user", "Context:\nBees use wax to make their combs.\n\nQuestion: What are combs made of?"),
    ("assistant", "wax"),
]


def some(data, name, count):
    """Draw a seeded sample of questions. A smaller count gives a prefix of a larger one."""
    questions = rows(data / "questions" / f"{name}.jsonl.gz")
    random.Random(0).shuffle(questions)
    return questions[:count]


def votes(samples):
    return [MajorityVote(5), MajorityVote(samples), MajorityVote(samples, stop=Lead(2))]


def squad(data, count):
    """A vote against one sample, on questions about a passage."""
    examples = []
    for row in some(data, "squad_xquad_en", count or 100):
        chat = [*SHORT_ANSWERS, ("user", row["question"])]
        question = Question(chat, context=row["context"], id=row["id"], stop="\n")
        examples.append(Example(question, row["gold"]))
    model = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
    voter = Voter(model, answer=Text(instruction=None), reasoning=False, max_tokens=14)
    return voter, examples, {"strategies": votes(10)}


def arc(data, count):
    """An ensemble of three unequal models, on multiple choice."""
    examples = []
    distinct = (
        r for r in some(data, "arc_easy", None) if len({*r["options"]}) == len(r["options"])
    )
    for row in islice(distinct, count or 100):
        # The letter is all that counts, so a reply may end where the option's text would begin.
        question = Question(
            row["question"], answer=Choice(row["options"]), id=row["id"], stop=[".", "\n"]
        )
        examples.append(Example(question, row["options"]["ABCDE".index(row["gold"])]))
    names = ["google/flan-t5-small", "google/flan-t5-base", "HuggingFaceTB/SmolLM2-1.7B-Instruct"]
    return Voter([f"hf:{name}" for name in names], reasoning=False, max_tokens=10), examples, {}


def images(data, count):
    """A vote against one sample, on drawn shapes and charts."""
    model = HuggingFaceBackend(
        "HuggingFaceTB/SmolVLM-256M-Instruct", processor_kwargs={"do_image_splitting": False}
    )
    voter = Voter(model, reasoning=False, max_tokens=8)
    return voter, drawn_questions(count or 60), {"strategies": votes(10)}


def main():
    tasks = {task.__name__: task for task in (squad, arc, images)}
    parser = data_parser(__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--record", type=Path, required=True)
    parser.add_argument("--questions", type=int)
    arguments = parser.parse_args()
    voter, examples, settings = tasks[arguments.task](arguments.data, arguments.questions)
    start = time.perf_counter()

    def progress(done, total):
        print(f"{done} of {total}, {time.perf_counter() - start:.0f} s", file=sys.stderr)

    comparison = evaluate(
        voter.replace(seed=0), examples, record=arguments.record, progress=progress, **settings
    )
    found = diagnose(comparison)
    show((found.dependency, found.certainty), comparison)


if __name__ == "__main__":
    main()
