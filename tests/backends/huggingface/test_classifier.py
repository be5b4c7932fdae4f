"""The trained checkers, on tiny random models of their forms. This says nothing of accuracy."""

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from votive import ClaimCheck, ConfigError, EntailmentJudge, Semantic
from votive.backends.huggingface import classifier as nli

PASSAGE, CLAIM = "Towels cost 2 dollars.", "Towels cost 1 dollar."
WORDS = "<pad> </s> <unk> 0 1 2 Towels cost dollars dollar predict Summarize output Choose Yes No"
BERT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2}


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setenv("VOTIVE_HF_FAST", "0")


def saved(folder, kind, config):
    vocabulary = {word: at for at, word in enumerate(WORDS.split())}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(
        single="$A </s>", pair="$A </s> $B </s>", special_tokens=[("</s>", 1)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    torch.manual_seed(0)
    model = kind(config).eval().requires_grad_(False)
    for part in (tokenizer, model):
        part.save_pretrained(folder)
    return lambda *texts, **more: model(**tokenizer(*texts, return_tensors="pt"), **more).logits[0]


def bert():
    return transformers.BertConfig(vocab_size=16, initializer_range=0.5, **BERT)


def lettuce(folder):
    run = saved(folder, transformers.BertForTokenClassification, bert())
    logits = run(f"Summarize the following text:\n{PASSAGE}\noutput:", CLAIM)
    return 1 - logits.softmax(-1)[-6:-1, 1].max()


def factcg(folder):
    run = saved(folder, transformers.BertForSequenceClassification, bert())
    asked = f'based on the paragraph above can we conclude that "{CLAIM}"?'
    text = (
        f"{PASSAGE}\n\nChoose your answer: {asked}\n\nOPTIONS:\n- Yes\n- No\nI think the answer is "
    )
    return run(text).softmax(-1)[1]


def minicheck(folder):
    run = saved(folder, transformers.BertForSequenceClassification, bert())
    return run(PASSAGE, CLAIM).softmax(-1)[1]


def minicheck_t5(folder):
    config = transformers.T5Config(vocab_size=16, decoder_start_token_id=0, **T5)
    run = saved(folder, transformers.T5ForConditionalGeneration, config)
    logits = run(f"predict: {PASSAGE}", CLAIM, decoder_input_ids=torch.tensor([[0]]))
    return logits[0, [3, 4]].softmax(-1)[1]


@pytest.mark.parametrize("form", [lettuce, factcg, minicheck, minicheck_t5])
def test_a_checker_is_asked_in_its_own_form_and_its_score_is_the_support(form, tmp_path):
    folder = tmp_path / form.__name__.title()
    expected = float(form(folder))
    pairs = [(PASSAGE, CLAIM), (f"{PASSAGE} {PASSAGE}", "Yes")]
    found, _ = nli.classifier(str(folder)).probabilities(pairs)
    assert found == (pytest.approx(expected, abs=1e-4), 0)
    (claim,) = ClaimCheck(EntailmentJudge(folder)).score(CLAIM, context=PASSAGE)
    assert claim.support == pytest.approx(min(expected, 0.95), abs=1e-4)
    with pytest.raises(ConfigError, match="only checks claims"):
        Semantic(EntailmentJudge(folder))


def test_a_classifier_of_another_kind_is_refused(tmp_path):
    factcg(tmp_path / "sentiment")
    with pytest.raises(ConfigError, match="LettuceDetect, FactCG or MiniCheck in its name"):
        EntailmentJudge(tmp_path / "sentiment")
