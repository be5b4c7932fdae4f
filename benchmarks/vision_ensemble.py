"""Two sizes of SmolVLM through `votive eval`, on a Parquet file of drawn images.

It writes the questions, a Voter, the recording and the report into a folder, and resumes there.
"""

import argparse
import io
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.live_images import ONE_WORD, drawn_questions
from votive import HuggingFaceBackend, Voter
from votive.cli import main as votive

MODELS = ("HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolVLM-500M-Instruct")


def write_questions(path, count):
    """Store the images as `{bytes, path}`, as the datasets library does."""
    rows = []
    for example in drawn_questions(count):
        question = example.question
        question.images[0].save(png := io.BytesIO(), "PNG")
        rows.append(
            {
                "id": question.id,
                "task": question.id.partition("-")[0],
                "question": question.text,
                "image": {"bytes": png.getvalue(), "path": None},
                "answer": example.gold[0],
            }
        )
    pq.write_table(pa.Table.from_pylist(rows), path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--questions", type=int, default=30)
    arguments = parser.parse_args()
    (folder := arguments.folder).mkdir(parents=True, exist_ok=True)
    write_questions(folder / "shapes.parquet", arguments.questions)
    # One tile of 512 pixels holds the whole image, where the default would make 17.
    models = [HuggingFaceBackend(m, processor_kwargs={"do_image_splitting": False}) for m in MODELS]
    Voter(models, answer=ONE_WORD, reasoning=False, max_tokens=8, seed=0).save(folder / "both.json")
    words = [
        *("eval", folder / "shapes.parquet", "--voter", folder / "both.json", "--samples", 8),
        *("--concurrency", 1),  # each question in flight holds its image in both models
        *("--by", "task", "--record", folder / "run.jsonl", "--report", folder / "report.html"),
    ]
    print("votive", shlex.join(map(str, words)), flush=True)
    votive(list(map(str, words)))


if __name__ == "__main__":
    main()
