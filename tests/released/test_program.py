import pytest

from tests.released import program
from tests.released.outcomes import assert_holds, stored


@pytest.mark.parametrize("step", program.STEPS, ids=lambda step: step.__name__)
def test_a_program_written_against_the_release_gives_the_same_results(step):
    assert_holds(step(), stored("program.json")[step.__name__])


@pytest.mark.parametrize("today", [{"a": [1, 0.6]}, {"a": [2, 0.5]}, {"a": [1]}, {"b": [1, 0.5]}])
def test_the_comparison_allows_an_added_field_and_no_other_change(today):
    released = {"a": [1, 0.5]}
    assert_holds(released | {"added": None}, released)
    with pytest.raises(AssertionError):
        assert_holds(today, released)
