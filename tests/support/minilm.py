"""Real sentence embeddings from all-MiniLM-L6-v2, on plain transformers."""

from functools import cache

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def embed(texts):
    """One unit vector, as a list of 384 floats, for each of `texts`."""
    return [list(_vector(text)) for text in texts]


@cache
def _vector(text):
    import torch

    tokenizer, model = _load()
    tokens = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
    with torch.inference_mode():
        mean = model(**tokens).last_hidden_state[0].mean(dim=0)
    return tuple((mean / mean.norm()).tolist())


@cache
def _load():
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL).eval()
