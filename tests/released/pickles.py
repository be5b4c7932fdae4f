"""The objects that the release pickled, and how they are stored without a path or a port."""

import io
import pickle
import zipfile

import votive
from tests.released import program, scripted
from tests.released.outcomes import DATA, plain, vote
from votive import MajorityVote, Number, Voter, analysis

ARCHIVE = DATA / "pickles.zip"
QUESTION = "What is twice 3?"
# A pickle holds no key, so a loaded backend reads this one from the environment.
KEY = "sk-loopback-0123456789"


def dumps(value, places):
    """Pickle `value`, with each string in `places` stored under its name."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj):
            return next(
                (name for name, place in places.items() if isinstance(obj, str) and obj == place),
                None,
            )

    Pickler(file := io.BytesIO(), protocol=4).dump(value)
    return file.getvalue()


def load_folder(folder):
    with zipfile.ZipFile(ARCHIVE) as archive:
        paths = (zipfile.Path(archive) / folder).iterdir()
        return {path.name: pickle.loads(path.read_bytes()) for path in paths}


def read(name):
    with zipfile.ZipFile(ARCHIVE) as archive:
        return archive.read(name)


def loads(data, places):
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name):
            return places[name]

    return Unpickler(io.BytesIO(data)).load()


def save_tiny_model(folder):
    from tests.support import tiny_models

    return str(tiny_models.saved(folder, tiny_models.causal(max_position_embeddings=1024)))


def served_models(url):
    """Give a function that builds each backend that talks to a server."""

    def openai():
        return votive.OpenAIBackend("m", url, KEY, extra_body={"top_p": 0.9, "user": "tests"})

    def langchain():
        from langchain_openai import ChatOpenAI

        from langchain_votive import LangChainBackend

        return LangChainBackend(ChatOpenAI(model="m", base_url=url, api_key=KEY, top_p=0.9))

    def llama_index():
        from llama_index.llms.openai_like import OpenAILike
        from llama_index.response_synthesizers.votive import LlamaIndexBackend

        llm = OpenAILike(model="m", api_base=url, api_key=KEY, is_chat_model=True)
        return LlamaIndexBackend(llm)

    return {"openai": openai, "langchain": langchain, "llama_index": llama_index}


def voters(places):
    """Give a function that builds a Voter, for every answer type, strategy and backend."""

    def served(build):
        return lambda: Voter(build(), answer=Number(), strategy=MajorityVote(4))

    def local():
        return Voter(
            votive.HuggingFaceBackend(places["folder"], name="tiny", device="cpu", batch_size=2),
            answer=votive.Choice(["five", "six"]),
            strategy=votive.EntropySelection(probabilities=True),
            reasoning=False,
        )

    def replayed():
        recording = analysis.Recording.load(DATA / "recording-openai.jsonl")
        return Voter(votive.ReplayBackend(recording), answer=Number(), strategy=MajorityVote(4))

    def entailment():
        answer = votive.Semantic(votive.EntailmentJudge())
        return Voter(scripted.model("The Seine"), answer=answer, strategy=MajorityVote(3))

    return (
        program.voters()
        | {name: served(build) for name, build in served_models(places["url"]).items()}
        | {"huggingface": local, "replay": replayed, "semantic_entailment": entailment}
    )


def outcome(name, voter):
    fields = vote(voter.ask(QUESTION))
    # A real model's probabilities differ in their last digits from one processor to another.
    return {"answer": fields["answer"]} if name == "huggingface" else fields


def components():
    """Give the LangChain and LlamaIndex components, and a response."""
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.response_synthesizers.votive import VotiveSynthesizer

    from langchain_votive import ChatVotive, VotiveRunnable, VotiveTool

    options = {"answer": Number(), "strategy": MajorityVote(7)}
    kinds = (ChatVotive, VotiveRunnable, VotiveTool, VotiveSynthesizer)
    built = {kind.__name__: kind(scripted.model(6, 6, 7), **options) for kind in kinds}
    nodes = [NodeWithScore(node=TextNode(text="Twice three is six.", id_="six"))]
    response = VotiveSynthesizer(scripted.model(6), **options).synthesize(QUESTION, nodes)
    return built | {"response": response}


def used(components):
    """Use each of the components, and give what came of it as plain data."""
    response = components["response"]
    return {
        "chat": str(components["ChatVotive"].invoke(QUESTION).text),
        "runnable": vote(components["VotiveRunnable"].invoke(QUESTION)),
        "tool": components["VotiveTool"].invoke({"question": QUESTION}),
        "synthesizer": str(
            components["VotiveSynthesizer"].synthesize(QUESTION, response.source_nodes)
        ),
        "response": vote(response.metadata["result"]),
    }


def values():
    """Give the values other than Voters that a program may have pickled."""
    voters = program.voters()
    try:
        Voter(votive.FunctionBackend(scripted.failing)).ask_many(["first", "second"])
    except votive.BatchError as error:
        batch_error = error
    examples = list(map(analysis.Example, program.QUESTIONS[:4], program.GOLD))
    voter = Voter(scripted.Counting(), answer=Number())
    comparison = analysis.evaluate(voter, examples, strategies=[MajorityVote(4)])
    return {
        "result": voters["cascade"]().ask(QUESTION),
        "structured_result": voters["structured"]().ask(QUESTION),
        "tally": next(iter(voter.stream(QUESTION))),
        "question": votive.Question(
            [("system", "Be brief."), ("user", QUESTION)],
            answer=Number(),
            images=[votive.Image(url="https://example.invalid/sum.png")],
            context=["Twice three is six."],
            id="q3",
            stop=["END"],
        ),
        "batch_error": batch_error,
        "calibration": program.calibration(),
        "plan": analysis.plan(voter, examples),
        "comparison": comparison,
        "diagnosis": analysis.diagnose(comparison),
    }


def described(values):
    """Use each of the values, and give what came of it as plain data."""
    answered, failed = values["batch_error"].results
    asked = Voter(scripted.model(6)).ask(values["question"])
    replayed, _ = analysis.replay(values["comparison"].recording, MajorityVote(4))
    return {
        "result": plain(values["result"]),
        "usage": (values["result"].usage + values["result"].usage).total_tokens,
        "structured_result": plain(values["structured_result"]),
        "prose": values["result"].prose,
        "tally": [values["tally"].drawn, values["tally"].confidence],
        "question": vote(asked) | {"id": asked.id, "text": values["question"].text},
        "batch_error": [plain(answered), type(failed).__name__, failed.status],
        "calibration": values["calibration"].probability(6, 1, 7),
        "plan": [values["plan"].questions, values["plan"].most],
        "comparison": values["comparison"].to_dict()["strategies"],
        "recording": [vote(result) for result in replayed],
        "diagnosis": list(values["diagnosis"].by_samples.rows),
    }
