"""A process that is forked during a question can ask its own."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support import tiny_models as tiny
from votive.backends.huggingface.checkpoint import loading

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


def in_a_child(work):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(60), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_a_child_answers_though_another_thread_was_inside_the_model(kind):
    model, inside, forked = tiny.causal(kind), threading.Event(), threading.Event()

    def pause(*_):
        if threading.current_thread().name.startswith("asker") and not inside.is_set():
            inside.set()
            forked.wait(90)

    def ask():
        torch.ones(2**20).exp()  # large enough for OpenMP's threads
        return tiny.texts(tiny.draw(backend))

    model.get_input_embeddings().register_forward_hook(pause)
    backend = tiny.backend(model)
    expected = ask()
    with ThreadPoolExecutor(1, "asker") as pool:
        parent = pool.submit(tiny.draw, backend, text="Another", cancelled=inside.is_set)
        assert inside.wait(60)
        try:
            assert in_a_child(ask) == expected
        finally:
            forked.set()
        assert not parent.result().samples


def test_a_child_loads_a_model_though_another_thread_was_loading():
    backend, expected = tiny.backend(), tiny.texts(tiny.draw(tiny.backend()))
    with ThreadPoolExecutor(1) as pool, loading("another model"):
        answered = pool.submit(in_a_child, lambda: tiny.texts(tiny.draw(backend)))
        assert answered.result() == expected
