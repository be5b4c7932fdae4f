"""The runs that the releases recorded. Running one again on its file must draw no sample."""

import json

import votive
from tests.released import program, scripted
from tests.released.outcomes import vote
from tests.released.program import RIVERS
from tests.support.openai_server import OpenAIServer, tool_call
from votive import MajorityVote, Number, Question, Voter, analysis

KEY = "sk-loopback-0123456789"
QUESTIONS = program.QUESTIONS[:3]
UNREADABLE = "Somewhere near half of twelve, or else thereabouts"
REFUNDS = ("You have 30 days to send it back.", "You have 90 days to send it back.")
POLICY = ["Unused items can be returned within 30 days."]

_FIRST = ["openai", "langchain", "llama_index", "choice", "structured", "semantic", "evaluation"]
DEFAULTS = ["default", "default-panel", "default-semantic", "default-claims", "default-evaluation"]
"""These runs leave settings to the release, so a later one may count their votes differently."""
NAMES = {"0.1.0": _FIRST, "0.2.0": [*_FIRST, "types", "task", "tools", "reader", *DEFAULTS]}

# The first vote is clear, the second is clear only by meaning, and the third is split.
_RIVER_REPLIES = {
    "Which river runs through Paris?": RIVERS[:1],
    "Which river runs through Rouen?": (*RIVERS[:2], "The Seine, of course", *RIVERS),
    "Which river runs through Troyes?": (*RIVERS, RIVERS[2], RIVERS[0]),
}
_REFUND_REPLIES = {
    "How long do I have for a return?": REFUNDS[:1],
    "Is it too late for a return?": (REFUNDS[1], *REFUNDS[:1] * 4),
    "When must I return it?": REFUNDS[1:],
}


def file_name(name):
    return f"recording-{name}.jsonl"


def run(name, path, judge):
    """Run `name` on the recording at `path`. Give its votes, and how many samples it drew."""
    drawn = []
    with OpenAIServer(model(name, judge, drawn)) as server:
        if name.endswith("evaluation"):
            results = _evaluate(name, server.url, path)
        else:
            voter, questions = setup(name, server.url)
            results = voter.ask_many(questions, record=path, concurrency=1)
    return [vote(result) for result in results], len(drawn)


def model(name, judge, drawn):
    """Give the server's `reply` for a run. It adds the question of each sample to `drawn`."""

    def reply(body, index):
        prompt = "\n".join(str(message["content"]) for message in body["messages"])
        # Only a judge is shown what the model said.
        if any(text in prompt for text in ("Seine", "Loire", "send it back", UNREADABLE)):
            return judge(body["messages"][-1]["content"])
        question, replies = next(item for item in _replies(name).items() if item[0] in prompt)
        drawn.append(question)
        return replies[(drawn.count(question) - 1) % len(replies)]

    return reply


def setup(name, url):
    """Give the Voter and the questions of a run."""
    backend = _backend(name, url)
    four = {"strategy": MajorityVote(4)}
    match name:
        case "default":
            grounded = Question("Which river runs through Paris?", context=["Paris has a river."])
            return Voter(backend), [*_RIVER_REPLIES, grounded]
        case "default-panel":
            others = [votive.OpenAIBackend(other, url, KEY) for other in ("second", "third")]
            return Voter([backend, *others]), list(_RIVER_REPLIES)
        case "default-semantic":
            return Voter(backend, answer=votive.Semantic()), list(_RIVER_REPLIES)
        case "default-claims":
            questions = [Question(text, context=POLICY) for text in _REFUND_REPLIES]
            questions.append(Question("How long do I have for a return?"))
            return Voter(backend, claims=votive.ClaimCheck()), questions
        case "types":
            questions = [Question(f"{key}?", answer=a) for key, (a, *_) in _types().items()]
            return Voter(backend, answer=Number(), **four), questions
        case "task":
            prompt = {"system": "Be exact.", "task": "Work it out.", "examples": [("Twice 9?", 18)]}
            limits = {"reasoning": False, "max_tokens": 50, "seed": 3}
            return Voter(backend, answer=Number(), **four, **prompt, **limits), QUESTIONS
        case "tools":
            return Voter(backend, **four), [Question("Double two.", tools=[program.TOOL])]
        case "reader":
            reader = votive.OpenAIBackend("reader", url, KEY)
            return Voter(backend, answer=Number(), reader=reader, **four), QUESTIONS[:1]
    answer = {
        "choice": votive.Choice(["red", "green", "blue"]),
        "structured": votive.Structured(scripted.Invoice),
        "semantic": votive.Semantic(votive.OpenAIBackend("judge", url, KEY)),
    }.get(name, Number())
    return Voter(backend, answer=answer, **four), QUESTIONS


def samples_in(path):
    """Count the samples in a recording, by reading its lines."""
    lines = map(json.loads, path.read_text("utf-8").splitlines())
    return sum(len(line["samples"]) for line in lines if line.get("type") == "samples")


def _evaluate(name, url, path):
    examples = list(map(analysis.Example, QUESTIONS, program.GOLD))
    if name in DEFAULTS:
        voter = Voter([_backend(name, url), votive.OpenAIBackend("second", url, KEY)])
        comparison = analysis.evaluate(voter, examples, record=path, concurrency=1)
    else:
        voter, _ = setup(name, url)
        comparison = analysis.evaluate(voter, examples, record=path, samples=4, concurrency=1)
    return analysis.replay(comparison.recording, MajorityVote(4), models=["m"])[0]


def _types():
    """Give each answer type that has no recording of its own, with a common and a rare answer."""
    colours = ["red", "green", "blue"]
    return {
        "Which city": (votive.Text(), "Paris", "Lyon"),
        "Which price": (Number(locale="de", tolerance=0.01), "1.200,5", "7"),
        "Which colour": (votive.Choice(colours, rotate=True), "green", "red"),
        "Which colours": (votive.MultiChoice(colours), "A, C", "B"),
        "Which fruit": (votive.Items(), "apples, pears", "plums"),
        "Is it so": (votive.Boolean(), "yes", "no"),
        "Which day": (votive.Date(), "2020-03-04", "2021-01-01"),
        "Which fraction": (votive.Math(timeout=60), r"\frac{1}{2}", "3"),
        "Which code": (votive.Custom(str.upper, wanted="a code"), "ab", "cd"),
    }


def _replies(name):
    """Give the replies that the model takes in turn, by a text that its prompt holds."""

    def answering(*answers):
        return [f"Answer: {answer}" for answer in answers]

    match name:
        case "default" | "default-panel" | "default-semantic":
            return {text: answering(*answers) for text, answers in _RIVER_REPLIES.items()}
        case "default-claims":
            return _REFUND_REPLIES
        case "types":
            return {f"{key}?": answering(a, a, b, a) for key, (_, a, b) in _types().items()}
        case "tools":
            return {"": [tool_call("double", {"a": a}) for a in (2, 2, 3, 2)]}
        case "reader":
            return {"": [*answering(6, 6, 7), UNREADABLE]}
    answers = {
        "choice": ("B", "green", "C"),
        "structured": [scripted.invoice(total) for total in (12.5, 12.5, 99)],
        "semantic": RIVERS,
    }
    return {"": answering(*answers.get(name, (6, 6, 6, 7)))}


def _backend(name, url):
    if name == "langchain":
        from langchain_openai import ChatOpenAI

        from langchain_votive import LangChainBackend

        return LangChainBackend(ChatOpenAI(model="m", base_url=url, api_key=KEY, top_p=0.9))
    if name == "llama_index":
        from llama_index.llms.openai_like import OpenAILike
        from llama_index.response_synthesizers.votive import LlamaIndexBackend

        llm = OpenAILike(model="m", api_base=url, api_key=KEY, is_chat_model=True)
        return LlamaIndexBackend(llm)
    fields = None if name in DEFAULTS else {"top_p": 0.9, "user": "tests"}
    return votive.OpenAIBackend("m", url, KEY, extra_body=fields)
