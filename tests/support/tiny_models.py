"""Tiny random models of real architectures, with a tokenizer of single bytes."""

from functools import cache
from itertools import pairwise

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from votive import Draw, HuggingFaceBackend, Message, Request

SPECIAL = ["<pad>", "<start>", "<end>", "<image>"]
PAD, START, END, IMAGE = range(4)
VOCABULARY = len(SPECIAL) + 256
TEMPLATE = (
    "{% for m in messages %}<start>{{ m.role }}\n{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "pad_token_id": PAD,
    "bos_token_id": START,
    "eos_token_id": END,
}


def tokenizer(template=TEMPLATE, special=()):
    """Further `special` tokens follow the bytes."""
    pieces = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    inner = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens([*SPECIAL, *special])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<end>", pad_token="<pad>", chat_template=template
    )


def build(auto, config):
    """Weights far larger than at initialisation, so that a wrong attention changes the logits."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = auto.from_config(config).eval()
        for name, weight in model.named_parameters():
            if weight.ndim > 1 or name.endswith("bias"):
                weight.normal_(0, 0.2)
            elif "norm" in name:
                weight.add_(0.2 * torch.randn_like(weight))
    return model


def causal(kind="llama", **changes):
    config = transformers.AutoConfig.for_model(kind, **{**SIZES, **changes})
    return build(transformers.AutoModelForCausalLM, config)


def backend(model=None, template=TEMPLATE, **settings):
    return HuggingFaceBackend(model or causal(), tokenizer=tokenizer(template), **settings)


def saved(folder, model=None):
    (model or causal()).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def reciting(*replies, template=TEMPLATE, endless=False, **settings):
    """A backend whose model gives one of `replies`, each as likely, and the calls that it got.

    Only the choice of the next token is scripted. The replies may repeat no character, except that
    an `endless` one ends with its first.
    """
    model, calls = causal(), []
    following = torch.full((VOCABULARY, VOCABULARY), -1e4)
    spelled = [_bytes().encode(reply if endless else f"{reply}<end>") for reply in replies]
    following[:, [tokens[0] for tokens in spelled]] = 0
    for tokens in spelled:
        for token, after in pairwise(tokens):
            following[token] = -1e4
            following[token, after] = 0

    def recite(module, args, kwargs, output):
        calls.append(tuple(kwargs["input_ids"].shape))
        kept = kwargs["logits_to_keep"]
        output.logits = following[kwargs["input_ids"][:, kept if torch.is_tensor(kept) else [-1]]]

    model.register_forward_hook(recite, with_kwargs=True)
    return backend(model, template, **settings), calls


def saying(reply, *, special=(), template=TEMPLATE, response_template=None, **settings):
    """A backend whose model favours the next token of `reply` at each step of one sample."""
    reader = tokenizer(template, special)
    reader.response_template = response_template
    model = causal(vocab_size=len(reader), max_position_embeddings=4096)
    tokens, said = reader.encode(f"{reply}<end>"), []

    def say(module, args, kwargs, output):
        said[:] = [*said, 1] if kwargs["input_ids"].shape[1] == 1 else []
        output.logits[..., tokens[min(len(said), len(tokens) - 1)]] += 100

    model.register_forward_hook(say, with_kwargs=True)
    return HuggingFaceBackend(model, tokenizer=reader, **settings)


def request(text="Hello there", **fields):
    return Request((Message("user", text),), **{"max_tokens": 8, **fields})


def draw(backend, n=4, temperature=1.0, seed=0, cancelled=bool, **fields):
    opened = backend.open(request(**fields))
    try:
        return backend.draw(opened, Draw(n, temperature, seed, cancelled=cancelled))
    finally:
        backend.close(opened)


def texts(batch):
    return [sample.text for sample in batch.samples]


_bytes = cache(tokenizer)
