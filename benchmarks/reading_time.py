"""Reading time against the reply's length: ten times the text should take ten times as long.

python -m benchmarks.reading_time
"""

import time

from pydantic import BaseModel

import votive
from votive.parsing.final_answer import is_declining, without_answer_line

UNITS = {
    "digits": "1",
    "digits and commas": "1,",
    "opening braces": "{",
    "braces": "{}",
    "nested objects": '{"a":',
    "asterisks": "*",
    "emphasis": "**a ",
    "spaces": " ",
    "line ends": "\n",
    "quotes": '"',
    "combining marks": "\u0301\u0316",
    "prose": "It is 12 or a rod. ",
    "`Answer:`": "Answer: ",
    "`the answer is`": "the answer is ",
    "`\\boxed{`": "\\boxed{",
    "`\\text{`": "\\text{",
    "`####`": "#### ",
    "`<answer>`": "<answer>",
    "`<think>`": "<think></think>",
    '`"answer":`': '"answer": ',
    "`Score:` lines": "Score: 1\n",
    "`Question:` lines": "\nQuestion: why?\nAnswer: 1",
    "German": "Es sind nicht 3 Mio. oder 4. ",
    "Chinese": "答案不是3千万",
    "list items": "\n- a, b",
    "opening tags": "<analysis>",
}


class Point(BaseModel):
    a: int


OPTIONS = ["a wire", "a rod"]
TYPES = (
    *(votive.Text(), votive.Number(), votive.Choice(OPTIONS), votive.Structured(Point)),
    *(votive.Math(), votive.Semantic(), votive.MultiChoice(OPTIONS), votive.Items()),
    *(votive.Boolean(), votive.Date()),
)


def read_every_way(reply):
    sample = votive.Sample(text=reply)
    for answer_type in TYPES:
        answer_type.declines(sample)
        if (answer := answer_type.read_sample(sample)) is not None:
            answer_type.key(answer)
    is_declining(reply)
    without_answer_line(reply)


def milliseconds(unit, size):
    """CPU time for one reply: the mean of the filler alone and the filler after a marker."""
    filler = unit * (size // len(unit))
    start = time.process_time()
    read_every_way(f"x{filler}x")
    read_every_way(f"Answer: x{filler}x")
    return 1000 * (time.process_time() - start) / 2


def main():
    print("| reply | 20 kB, ms | 200 kB, ms | ratio |\n|---|---|---|---|")
    for name, unit in UNITS.items():
        milliseconds(unit, 1000)  # compiles the patterns
        small, large = milliseconds(unit, 20_000), milliseconds(unit, 200_000)
        print(f"| {name} | {small:.0f} | {large:.0f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
