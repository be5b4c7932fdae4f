import asyncio
import copy
import gc
import json
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import PIL.Image
import pytest
import torch
import transformers

from tests.support import tiny_models as tiny
from tests.support.conformance import BackendConformance
from votive import BackendError, Draw, HuggingFaceBackend, MajorityVote, Price, Voter, VotiveError
from votive.backends.huggingface import checkpoint


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model = tiny.causal(max_position_embeddings=1024).to(torch.bfloat16)
    return tiny.saved(tmp_path_factory.mktemp("model"), model)


@pytest.fixture
def loads(monkeypatch):
    counted, load = [], checkpoint.load_model
    monkeypatch.setattr(checkpoint, "load_model", lambda c: counted.append(1) or load(c))
    return counted


class TestHuggingFace(BackendConformance):
    takes_seed = True

    @pytest.fixture
    def backend(self, folder):
        return HuggingFaceBackend(folder)


def test_making_a_backend_imports_no_torch():
    code = (
        "import sys, votive; votive.Voter('hf:some/model');"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(VotiveError, match=r"votive\[hf\]"):
        HuggingFaceBackend("some/model")


@pytest.mark.parametrize(
    ("model", "settings", "said"),
    [
        (" ", {}, "empty"),
        ("./no-such-folder", {}, "does not exist"),
        ("no/such/folder", {}, "does not exist"),
        (__file__, {}, "is a file"),
        (None, {}, "not a NoneType"),
        ("a/b", {"dtype": "int3"}, "dtype must be"),
        ("a/b", {"device": "gpu"}, "device must be"),
        ("a/b", {"device": "cpu", "device_map": "auto"}, "not both"),
        ("a/b", {"batch_size": 0}, "batch_size"),
        ("a/b", {"top_p": 1.5}, "top_p"),
        ("a/b", {"trust_remote_code": "no"}, "True or False"),
        ("a/b", {"model_kwargs": "x"}, "must be a dict"),
    ],
)
def test_a_bad_argument_is_refused_at_once(model, settings, said):
    with pytest.raises(VotiveError, match=said):
        HuggingFaceBackend(model, **settings)


def test_a_model_object_needs_a_tokenizer_and_takes_no_loading_options():
    with pytest.raises(VotiveError, match="tokenizer="):
        HuggingFaceBackend(tiny.causal())
    with pytest.raises(VotiveError, match="used as it is"):
        tiny.backend(dtype="float16")


def with_remote_code(path):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (path / "own.py").write_text("raise SystemExit('The code was run.')")


def with_broken_weights(path):
    (tiny.saved(path) / "model.safetensors").write_bytes(b"broken")


@pytest.mark.parametrize(
    ("fill", "said"),
    [
        (lambda path: None, "holds no config.json"),
        (lambda path: tiny.causal().save_pretrained(path), "tokenizer"),
        (lambda path: tiny.causal("gpt2").save_pretrained(path), "holds no tokenizer"),
        (lambda path: tiny.saved(path, tiny.causal().model), "lacks weights"),
        (
            lambda path: transformers.BertConfig(architectures=["BertForMaskedLM"]).save_pretrained(
                path
            ),
            "does not write text",
        ),
        (with_remote_code, "trust_remote_code=True"),
        (with_broken_weights, "Cannot load"),
    ],
)
def test_a_model_that_cannot_be_used_is_one_fatal_line(tmp_path, fill, said):
    fill(tmp_path)
    with pytest.raises(BackendError, match=said) as caught:
        tiny.draw(HuggingFaceBackend(tmp_path))
    assert caught.value.fatal
    assert "\n" not in str(caught.value)


def test_a_device_that_is_not_there_is_named(folder):
    with pytest.raises(BackendError, match="no device 'cuda:99'"):
        HuggingFaceBackend(folder, device="cuda:99").load()


def test_measuring_and_refusing_load_no_weights(folder, loads):
    backend = HuggingFaceBackend(folder)
    assert (backend.context_window, backend.count_tokens("héllo")) == (1024, 6)
    with pytest.raises(BackendError, match="reads only text"):
        Voter(backend).ask("What is it?", images=[PIL.Image.new("RGB", (2, 2))])
    with pytest.raises(BackendError, match="context window"):
        Voter(backend).ask("x" * 2000)
    assert loads == []


def test_threads_load_the_weights_once_and_get_their_own_replies(folder, loads, capfd):
    backend = HuggingFaceBackend(folder)

    def ask(number):
        return tiny.texts(tiny.draw(backend, text=f"Question {number}", seed=number))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == list(map(ask, range(4)))
    assert loads == [1]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("asked", "used"), [(None, torch.float32), ("auto", torch.bfloat16), (torch.half, torch.half)]
)
def test_a_cpu_runs_float32_unless_told_otherwise(folder, asked, used):
    backend = HuggingFaceBackend(folder, device="cpu", dtype=asked)
    assert len(tiny.draw(backend).samples) == 4
    assert backend._load().runner.model.dtype == used


@pytest.mark.parametrize(
    ("cuda", "mps", "best"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_cuda_is_preferred_to_mps_and_that_to_the_cpu(monkeypatch, cuda, mps, best):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert checkpoint.best_device().type == best


def test_a_pickle_keeps_the_settings_but_not_a_token(folder):
    backend = HuggingFaceBackend(folder, name="mine", top_k=3, model_kwargs={"token": "hf_secret"})
    expected = tiny.texts(tiny.draw(backend))
    data = pickle.dumps(backend)
    assert b"hf_secret" not in data
    again = pickle.loads(data)
    assert (again.name, tiny.texts(tiny.draw(again))) == ("mine", expected)


def test_a_model_object_can_be_copied_but_not_pickled():
    backend = tiny.backend()
    assert copy.deepcopy(backend) is backend
    with pytest.raises(VotiveError, match="save_pretrained"):
        pickle.dumps(backend)


def state_of(model):
    modules = [
        (type(m), m.training, sorted(vars(m)), len(m._forward_hooks), len(m._forward_pre_hooks))
        for m in model.modules()
    ]
    tensors = {name: (t.data_ptr(), t.sum().item()) for name, t in model.state_dict().items()}
    return modules, tensors, model.config.to_dict(), model.config._attn_implementation


def test_a_users_model_is_as_it_was_during_a_draw_and_after():
    model, seen = tiny.causal(attention_dropout=0.5).train(), []
    model.model.norm.register_forward_hook(lambda *_: seen.append(state_of(model)))
    tokenizer = tiny.tokenizer()
    tokenizer.backend_tokenizer.enable_truncation(5)
    before = state_of(model)

    replies = tiny.texts(tiny.draw(HuggingFaceBackend(model, tokenizer=tokenizer)))

    assert len(seen) > 1
    assert all(state == before for state in [*seen, state_of(model)])
    assert tokenizer.backend_tokenizer.truncation["max_length"] == 5
    assert replies == tiny.texts(tiny.draw(tiny.backend())), "dropout was applied"


def test_later_training_of_a_users_model_is_followed():
    model = tiny.causal()
    backend = tiny.backend(model)
    before = tiny.texts(tiny.draw(backend))
    model.lm_head.weight.data.neg_()
    assert before != tiny.texts(tiny.draw(backend)) == tiny.texts(tiny.draw(tiny.backend(model)))


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


def test_closing_frees_the_prompt_at_once(without_collector):
    backend = tiny.backend()
    opened = backend.open(tiny.request())
    backend.draw(opened, Draw(2, 1.0))
    keys = weakref.ref(opened.session.prompt.spans[0].segment.slab.data)
    backend.close(opened)
    assert keys() is None


def test_a_question_may_close_while_its_draw_runs():
    model = tiny.causal()
    model.register_forward_hook(lambda *_: backend.close(opened))
    backend = tiny.backend(model)
    opened = backend.open(tiny.request())
    assert len(backend.draw(opened, Draw(2, 1.0)).samples) == 2
    assert opened.session is None


async def test_the_event_loop_runs_while_the_model_does():
    model, loop, answered = tiny.causal(), asyncio.get_running_loop(), []

    def wait_for_the_loop(*_):
        ran = threading.Event()
        loop.call_soon_threadsafe(ran.set)
        answered.append(ran.wait(5))

    model.register_forward_hook(wait_for_the_loop)
    await Voter(tiny.backend(model), strategy=MajorityVote(2), max_tokens=2).aask("Hi")
    assert set(answered) == {True}


def test_a_price_is_applied_pickled_and_saved(folder, tmp_path):
    backend = HuggingFaceBackend(folder, price=Price(1e6, 2e6))
    voter = Voter(backend, strategy=MajorityVote(2), max_tokens=2)
    result = voter.ask("Hi")
    assert result.cost == result.usage.input_tokens + 2 * result.usage.output_tokens > 0
    voter.save(tmp_path / "voter.json")
    for again in (Voter.load(tmp_path / "voter.json"), pickle.loads(pickle.dumps(voter))):
        assert again.models[0].price == Price(1e6, 2e6)


def test_pickling_does_not_look_for_the_folder_again(tmp_path):
    (folder := tmp_path / "model").mkdir()
    backend = HuggingFaceBackend(folder)
    folder.rmdir()
    assert pickle.loads(pickle.dumps(backend)).name == str(folder)
