import json

import pytest

from votive.backends.huggingface.classifier import check_model, classifier


def test_nobody_is_asked_to_run_the_code_in_an_entailment_models_folder(tmp_path, monkeypatch):
    """A saved Voter from anyone may name the folder."""
    config = {
        "model_type": "own",
        "id2label": {0: "entailment", 1: "neutral", 2: "contradiction"},
        "auto_map": {"AutoConfig": "own.Config", "AutoModelForSequenceClassification": "own.Model"},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text("")
    offers = []
    monkeypatch.setattr("builtins.input", lambda offer: offers.append(offer) or "n")
    check_model(str(tmp_path))
    with pytest.raises(ValueError):
        classifier(str(tmp_path))
    assert offers == []
