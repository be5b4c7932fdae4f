"""Answer types describe themselves exactly as recording format 1 stores them."""

import enum
import json

import pydantic
import pytest

import votive
from votive import AnswerType, Choice, Custom, Math, Number, Semantic, Structured, Text
from votive.answers.base import built_in_type
from votive.storage.descriptions import answer_code, describe_answer, recorded_answer


class Colour(enum.Enum):
    RED = "red"
    BLUE = 2


class Invoice(pydantic.BaseModel):
    total: int
    note: str


REBUILT = [
    (Text(), '{"type": "Text"}'),
    (Number(instruction=None), '{"type": "Number", "instruction": null}'),
    (Math(instruction="Box it."), '{"type": "Math", "instruction": "Box it."}'),
    (Semantic(), '{"type": "Semantic"}'),
    (Semantic("openai:judge"), '{"type": "Semantic"}'),
    (Choice(Colour), '{"type": "Choice", "options": ["red", "BLUE"]}'),
    (
        Choice({"spam": "junk", "ham": ""}, letters=False, instruction="Pick."),
        '{"type": "Choice", "options": ["spam", "ham"], "descriptions": ["junk", ""], '
        '"letters": false, "instruction": "Pick."}',
    ),
]
NEED_USER_CODE = [
    (Custom(int), '{"type": "Custom"}'),
    (Structured(Invoice), '{"type": "Structured", "model": "Invoice", "fields": null}'),
    (
        Structured(Invoice, fields=["total"]),
        '{"type": "Structured", "model": "Invoice", "fields": ["total"]}',
    ),
    (
        Semantic(lambda question, a, b: True, instruction=""),
        '{"type": "Semantic", "own": true, "instruction": ""}',
    ),
]


@pytest.mark.parametrize(("answer", "stored"), REBUILT + NEED_USER_CODE)
def test_the_description_is_that_of_format_1(answer, stored):
    assert json.dumps(describe_answer(answer)) == stored


@pytest.mark.parametrize(("answer", "stored"), REBUILT)
def test_a_rebuilt_type_has_the_same_description_and_instruction(answer, stored):
    rebuilt = recorded_answer(json.loads(stored))
    assert type(rebuilt) is type(answer)
    assert json.dumps(rebuilt.for_recording()) == stored
    flags = {"reasoning": True, "grounded": False}
    assert rebuilt.instruct(**flags) == answer.instruct(**flags)


@pytest.mark.parametrize("stored", [*(s for _, s in NEED_USER_CODE), '{"type": "Voter"}', "null"])
def test_a_type_that_needs_user_code_or_is_unknown_is_not_rebuilt(stored):
    assert recorded_answer(json.loads(stored)) is None


@pytest.mark.parametrize("module", [__name__, "votive.plugin"])
@pytest.mark.parametrize(("base", "given"), [(Number, ()), (Choice, ([1, 2],)), (Semantic, ())])
def test_a_subclass_is_the_users_own_even_under_the_same_name(base, given, module):
    answer = type(base.__name__, (base,), {"__module__": module})(*given, instruction="secret")
    assert answer.for_recording() == {"type": base.__name__, "own": True}
    assert recorded_answer(answer.for_recording()) is None
    assert answer_code(answer, {"judge": "j"}) == f"{base.__name__}(...)"


def test_every_public_answer_type_is_known_as_built_in():
    public = {name: getattr(votive, name) for name in votive.__all__ if name != "AnswerType"}
    kinds = {n: k for n, k in public.items() if isinstance(k, type) and issubclass(k, AnswerType)}
    assert len(kinds) >= 7
    assert {name: built_in_type(name) for name in kinds} == kinds


@pytest.mark.parametrize(
    ("answer", "settings", "code"),
    [
        (Choice(["a", "b"]), {"judge": "j"}, "Choice(['a', 'b'])"),
        (Semantic(), {}, "Semantic()"),
        (Semantic(), {"judge": "j"}, "Semantic(judge=...)"),
        (Semantic(lambda question, a, b: True), {}, "Semantic(judge=...)"),
        (
            Semantic(instruction=None),
            {"judge": "j", "judge_spec": "openai:j"},
            "Semantic(judge='openai:j', instruction=None)",
        ),
    ],
)
def test_the_code_names_the_judge_of_the_recording(answer, settings, code):
    assert answer_code(answer, settings) == code


def test_only_an_importable_pydantic_model_gets_an_import_line():
    class Local(Invoice):
        pass

    assert Structured(Invoice).code_imports() == f"from {__name__} import Invoice\n"
    assert Structured(Local).code_imports() == Text().code_imports() == ""
