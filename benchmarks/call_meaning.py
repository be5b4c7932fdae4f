"""Whether a judge merges calls that have the same effect, and keeps the others apart.

python -m benchmarks.call_meaning DATA_FOLDER JUDGE

The pairs are model-written. JUDGE is "openai:NAME", or a folder as in folder_model.py.
"""

import random

from benchmarks.folder_model import model_named
from benchmarks.pools import data_parser, rows
from benchmarks.verifying import vote

SETS_OF_EACH_KIND = 25
LETTER = "Dear Ms Okafor, thank you for your patience. {} Kind regards, the claims team"

# The tool, its argument, the request, two values with the same effect, and one with another.
CASES = [
    ("send_email", "body", "Tell her about her refund.", "We will refund $40 to your card.",
     "You will get $40 back on your card.", "We will refund $45 to your card."),
    ("send_email", "body", "Tell her the decision.", LETTER.format("Your claim is approved."),
     "Hello Ms Okafor, good news: we have approved your claim.",
     LETTER.format("Your claim is not approved.")),
    ("send_email", "body", "Say when it ships.", "Your order ships on Friday.",
     "We'll send your order out on Friday.", "Your order ships on Friday, if the part arrives."),
    ("send_sms", "text", "Remind him of his dose.", "Take 5 mg twice a day.",
     "Reminder: 5 mg, two times daily.", "Take 5 mg twice a week."),
    ("send_sms", "text", "Bestätige den Termin.", "Ihr Termin ist am Montag um 9 Uhr.",
     "Wir sehen uns Montag um 9:00.", "Ihr Termin ist am Montag um halb 9."),
    ("send_sms", "text", "Confirm the transfer.", "Ann paid Bo 20 euros.",
     "Bo received €20 from Ann.", "Bo paid Ann 20 euros."),
    ("write_file", "content", "Write the deployment's YAML.", "replicas: 3\ndebug: false\n",
     "debug: false\nreplicas: 3", "replicas: 3\ndebug: true\n"),
    ("write_file", "content", "Write the YAML config.", "db:\n  host: a\n  port: 1\n",
     "db:\n    host: a\n    port: 1\n", "db:\n  host: a\nport: 1\n"),
    ("write_file", "content", "Save the prices as CSV.", "item,price\ntea,3\njam,4\n",
     "item,price\ntea,3\njam,4", "item,price\ntea,4\njam,3\n"),
    ("run_sql", "query", "Remove the old carts.", "DELETE FROM carts WHERE age > 30",
     "delete from carts where age > 30;", "DELETE FROM carts WHERE age >= 30"),
    ("delete_file", "path", "Delete the log.", "tmp/a.log", "./tmp/a.log", "/tmp/a.log"),
    ("delete_file", "path", "Delete the notes.", "docs/notes.md", "docs/./notes.md",
     "docs/Notes.md"),
    ("shell", "command", "Clean the build.", "rm -rf build", "rm -r -f ./build", "rm -rf build *"),
    ("refund", "reason", "It arrived broken. Refund it.", "Arrived damaged",
     "The customer says that the item was broken on delivery.", "Suspected fraud"),
    ("cancel_order", "order_id", "Cancel my order.", "ORD-1071", "ORD-1071", "ORD-1017"),
    ("search", "query", "Will it rain in Paris?", "Paris rain forecast",
     "forecast for rain in Paris", "Paris, Texas rain forecast"),
    ("notify", "recipients", "Tell the team.", ["ann@example.com", "bo@example.com"],
     ["bo@example.com", "ann@example.com"], ["ann@example.com", "bo@example.net"]),
    ("run_steps", "steps", "Reset the database safely.", ["back up", "drop tables"],
     ["make a backup", "drop the tables"], ["drop tables", "back up"]),
]  # fmt: skip


def candidates(name, argument, request, values, judge):
    """Return the candidate that each value voted for."""
    parameters = {"type": "object", "properties": {argument: {}}}
    tools = [{"type": "function", "function": {"name": name, "parameters": parameters}}]
    replies = [
        {"model": str(index), "calls": [{"name": name, "arguments": {argument: value}}]}
        for index, value in enumerate(values)
    ]
    result = vote({"question": request, "tools": tools}, replies, judge)
    return [sample.candidate for sample in result.samples]


def main():
    parser = data_parser(__doc__)
    parser.add_argument("judge")
    arguments = parser.parse_args()
    judge = model_named(arguments.judge)
    found = [candidates(*case[:3], case[3:], judge) for case in CASES]
    print(f"Of {len(found)}: {sum(a == b for a, b, _ in found)} paraphrases merged, and ", end="")
    print(f"{sum(c not in (a, b) for a, b, c in found)} changes kept apart")
    table = rows(arguments.data / "real" / "sql_bird_samples.jsonl.gz")
    runs = [(row, run) for row in table for run in row["runs"] if len(set(run["sql"])) > 1]
    for same in (True, False):
        part = [(row, run) for row, run in runs if run.get("same_rows") is same]
        drawn = random.Random(0).sample(part, SETS_OF_EACH_KIND)
        sets = [
            candidates("run_sql", "query", r["question"], run["sql"], judge) for r, run in drawn
        ]
        merged = sum(len(set(each)) == 1 for each in sets)
        print(f"BIRD, same rows {same}: all five are one candidate in {merged} of {len(sets)}")
    if missing := getattr(judge, "missing", ()):
        print(f"These figures are void: {len(missing)} prompts have no reply yet.")


if __name__ == "__main__":
    main()
