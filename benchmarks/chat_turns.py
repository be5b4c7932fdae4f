"""Measure the drop-ins' default on varied chat turns, with a capable model that also judges.

    python -m benchmarks.chat_turns DATA_FOLDER MODEL_OR_FOLDER

The model writes five samples of each turn, and votive votes on them under min_confidence=0.7. For
each turn that got an answer, the model then rewrites the first sample twice, once with one fact
changed, and the two rewrites are judged among three of the samples.
"""

import argparse
import gzip
import json
import random
from collections import Counter
from pathlib import Path
from statistics import mean, median

from benchmarks.folder_model import model_named
from votive import BackendError, MajorityVote, Question, Sample, Voter
from votive.answers.semantic.answer import WholeReply

REWRITE = """\
Rewrite the reply below twice, each time in your own words and in its language. "same" keeps every \
fact. "changed" keeps every fact but one that matters to the user, such as a number, a name, a \
condition or a yes or no, and states that one differently, as naturally as the rest. Give only \
JSON: {{"same": "...", "changed": "..."}}. If the reply states no fact, give {{}}.

The user said: {asked}

The reply: {reply}"""


def real_rows(data, name):
    with gzip.open(data / "real" / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def rag_messages(row):
    passages = "\n\n".join(row["context"])
    system = f"Answer from these documents, in under 120 words.\n\n{passages}"
    return [{"role": "system", "content": system}, *row["messages"]]


def turns(data):
    """Yield each turn's kind and messages. The real turns have no kind."""
    own = Path(__file__).with_name("data") / "chat_turns.jsonl"
    for line in own.read_text("utf-8").splitlines():
        yield json.loads(line).values()
    draw = random.Random(0)
    for row in draw.sample(real_rows(data, "mtrag"), 16):
        yield "mtrag", rag_messages(row)
    for row in draw.sample(real_rows(data, "tau_conversations"), 12):
        chat = row["messages"][:14]
        spoken = [
            i for i, m in enumerate(chat) if m["role"] == "assistant" and not m.get("tool_calls")
        ]
        yield "tau", chat[: draw.choice(spoken or [2])]


def rewrites(model, question, reply):
    """Return the reply in other words, and with one fact changed; or None if it states no fact."""
    prompt = REWRITE.format(asked=json.dumps(question.text), reply=json.dumps(reply))
    text = Voter(model, answer=WholeReply(), strategy=MajorityVote(1)).ask(prompt).text
    written = json.loads(text[text.index("{") : text.rindex("}") + 1])
    return (written["same"], written["changed"]) if written else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("--show", action="store_true", help="print each turn's outcome")
    arguments = parser.parse_args()
    model = model_named(arguments.model)
    voter = Voter(model, answer=WholeReply(), strategy=MajorityVote(5), min_confidence=0.7)
    outcomes, rewritten, costs = Counter(), Counter(), {}
    for kind, messages in turns(arguments.data):
        question = Question(messages)
        try:
            result = voter.ask(question)
            texts = [sample.text for sample in result.samples]
            pair = kind in ("answer", "mtrag", "tau") and rewrites(model, question, texts[0])
        except BackendError:
            continue
        votes = [candidate.votes for candidate in result.candidates]
        outcomes[kind, result.kind, result.abstain_reason or "shown"] += 1
        clear = result.kind in ("conversation", "open") or votes == [5]
        outcomes["all", "ends after one round" if clear else "needs more", ""] += 1
        if clear:
            plain = voter.replace(strategy=MajorityVote(1), min_confidence=None).ask(question)
            for group in ("all", kind if kind in ("mtrag", "tau") else "short prompts"):
                costs.setdefault(group, []).append((result.cost, plain.cost, result.usage.requests))
        places = None
        if pair:
            given = [Sample(text=text) for text in (*texts[:3], *pair)]
            places = [s.candidate for s in voter.ask(Question(messages, samples=given)).samples]
            rewritten.update(turns=1, together=places[3] == places[0], apart=places[4] != places[0])
        if arguments.show:
            print(kind, repr(question.text[:50]), result.kind, votes, places, *result.warnings)
    if missing := getattr(model, "missing", None):
        print(f"{len(missing)} prompts have no reply yet, so these figures are incomplete.")
    for outcome, count in sorted(outcomes.items()):
        print(count, *outcome, sep="\t")
    print(dict(rewritten))
    for kind, rows in costs.items():
        votes, plains, requests = zip(*rows, strict=True)
        print(
            f"{kind}: {len(rows)} clear turns, ${mean(votes):.5f} against ${mean(plains):.5f}, "
            f"median ratio {median(v / p for v, p, _ in rows):.1f}, requests <= {max(requests)}"
        )


if __name__ == "__main__":
    main()
