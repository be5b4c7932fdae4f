import pytest

from tests.released import program
from tests.released.outcomes import assert_holds, stored

# The changelog lists these.
CHANGED = {"llama_index": {"text": "Let me see.\nAnswer: 1820"}}


@pytest.mark.parametrize("step", program.STEPS, ids=lambda step: step.__name__)
def test_a_program_written_against_the_release_gives_the_same_results(step):
    released, changed = stored("program.json")[step.__name__], CHANGED.get(step.__name__)
    assert_holds(step(), released | changed if changed else released)


@pytest.mark.parametrize("today", [{"a": [1, 0.6]}, {"a": [2, 0.5]}, {"a": [1]}, {"b": [1, 0.5]}])
def test_the_comparison_allows_an_added_field_and_no_other_change(today):
    released = {"a": [1, 0.5]}
    assert_holds(released | {"added": None}, released)
    with pytest.raises(AssertionError):
        assert_holds(today, released)
