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


# By default the model is shown the JSON Schema. A very small one needs a worked example instead.
ASK = "Give only the vendor, number, date and total, as JSON."
EXAMPLE = [
    ("system", "You extract four fields from invoices."),
    (
        "user",
        "Alder Ford Glass\nInvoice number: 315\nDate: 2024-11-08\nTerms: 30 days\n\n"
        f"Window panes 60.00\nTax 12.00\nTotal 72.00\n\n{ASK}",
    ),
    (
        "assistant",
        '{"vendor": "Alder Ford Glass", "number": 315, "date": "2024-11-08", "total": 72}',
    ),
]
voter = Voter(
    args.model,
    # A small model cannot judge whether two spellings name one vendor.
    answer=Structured(Invoice, compare={"*": "exact"}, instruction=ASK),
    strategy=MajorityVote(args.samples),
    max_tokens=80,
    seed=1,
)

for path in args.invoices:
    result = voter.ask([*EXAMPLE, ("user", path.read_text(encoding="utf-8-sig"))])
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
