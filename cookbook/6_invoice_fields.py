"""Extracting fields from invoices, with the doubtful fields flagged for a person to check."""

import argparse
import datetime
from pathlib import Path

from pydantic import BaseModel

from votive import MajorityVote, Structured, Voter

INVOICES = sorted((Path(__file__).parent / "data" / "invoices").glob("*.txt"))
DOUBTFUL_BELOW = 0.7

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("invoices", nargs="*", type=Path, default=INVOICES, help="text files")
parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-360M-Instruct")
parser.add_argument("--samples", type=int, default=10)
args = parser.parse_args()


class Invoice(BaseModel):
    # Values are compared after validation, so 240, 240.0 and "240.00" are one total.
    vendor: str
    number: int
    date: datetime.date
    total: float


# By default the model is shown the JSON Schema. A very small one copies that, so show it the shape.
SHAPE = (
    "Extract this invoice as JSON. Reply with only one object, with the keys "
    '"vendor" (the company name), "number", "date" (YYYY-MM-DD) and "total".'
)
voter = Voter(
    args.model,
    answer=Structured(Invoice, instruction=SHAPE),
    strategy=MajorityVote(args.samples),
    max_tokens=80,
    seed=1,
)

for path in args.invoices:
    result = voter.ask(path.read_text(encoding="utf-8-sig"))
    valid = [sample.answer for sample in result.samples if sample.answer is not None]
    print(f"{path.name}: {len(valid)} of {len(result.samples)} samples were valid")
    if result.abstained:
        print("  CHECK the whole invoice: nothing could be read.")
    for field, agreement in result.field_agreement.items():
        value = getattr(result.answer, field)
        line = f"  {field:<7}{value!s:<24}{agreement:.2f}"
        if agreement < DOUBTFUL_BELOW:
            rivals = sorted({str(getattr(other, field)) for other in valid} - {str(value)})
            line += f"  CHECK: also read as {', '.join(rivals)}" if rivals else "  CHECK"
        print(line)
    for warning in result.warnings:
        print(f"  {warning}")
    print()
print(f"Each figure is how far the samples agree on that field. Under {DOUBTFUL_BELOW}, check it.")
print("An invalid sample counts against every field.")
