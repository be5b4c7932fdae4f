import pytest

from tests.support.scripted import voting
from votive import AdaptiveTemperature, Lead, Voter, VotiveError


def rounds(letters, strategy):
    result = Voter(voting(letters), strategy=strategy).ask("Which?")
    return [(entry.samples, entry.temperature) for entry in result.rounds]


@pytest.mark.parametrize(
    ("start", "letters", "temperatures"),
    [
        (0.7, "xxxxy" + "xyyyz", [0.7, 0.8, 0.7]),  # 4-1, then 5-4-1
        (0.7, "xxxyy" + "xxxxy", [0.7, 0.6, 0.6]),  # 3-2, then 7-3 in the dead zone
        (1.0, "xxxxx" + "xxxxx", [1.0, 1.0, 1.0]),
        (0.1, "xyzuv" + "xyzuv", [0.1, 0.1, 0.1]),
        (0.1, "xxxxx" + "xxxxx", [0.1, 0.2, 0.3]),  # 0.1 + 0.1 + 0.1 drifts in floats
    ],
)
def test_temperature_follows_the_margin(start, letters, temperatures):
    expected = list(zip([5, 5, 10], temperatures, strict=True))
    assert rounds(letters, AdaptiveTemperature(20, start=start)) == expected


def test_the_backend_is_sent_each_phases_temperature():
    model = voting("xxxxy" + "xyyyz")
    result = Voter(model, strategy=AdaptiveTemperature(20)).ask("Which?")
    assert [(draw.n, draw.temperature) for draw in model.draws] == [(5, 0.7), (5, 0.8), (10, 0.7)]
    assert [s.temperature for s in result.samples] == [0.7] * 5 + [0.8] * 5 + [0.7] * 10


def test_an_empty_second_phase_sends_nothing_and_both_updates_apply():
    assert rounds("x", AdaptiveTemperature(10)) == [(5, 0.7), (5, 0.9)]


@pytest.mark.parametrize(
    ("samples", "sizes"), [(1, [1]), (2, [1, 1]), (7, [3, 4]), (13, [5, 1, 7]), (40, [5, 15, 20])]
)
def test_phases_end_at_five_half_and_all(samples, sizes):
    assert [size for size, _ in rounds("x", AdaptiveTemperature(samples))] == sizes


def test_unreadable_samples_count_in_the_margin():
    # 2 of 5 is 0.4, under 0.519 - 0.05; 2 of 2 would have warmed.
    assert rounds("xx...", AdaptiveTemperature(20))[1] == (5, 0.6)


def test_the_threshold_can_use_the_whole_budget():
    # 3-1-1 is 0.4: under the 0.519 of five samples, over the 0.259 of twenty.
    assert rounds("xxxyz", AdaptiveTemperature(20))[1] == (5, 0.6)
    assert rounds("xxxyz", AdaptiveTemperature(20, threshold_n="budget"))[1] == (5, 0.8)


def test_step_dead_zone_and_clamp_are_settings():
    strategy = AdaptiveTemperature(20, start=1.0, step=0.3, clamp=(0.5, 1.5))
    assert [t for _, t in rounds("x", strategy)] == [1.0, 1.3, 1.5]
    assert [t for _, t in rounds("x", AdaptiveTemperature(20, dead_zone=0.7))] == [0.7] * 3


def test_a_stop_rule_is_checked_only_between_phases():
    assert rounds("x", AdaptiveTemperature(20, stop=Lead(2))) == [(5, 0.7)]
    assert len(rounds("xxxxy" + "xxxxx", AdaptiveTemperature(20, stop=Lead(4)))) == 2


@pytest.mark.parametrize(
    "settings",
    [{"samples": 0}, {"start": 1.4}, {"stop": 4}, {"clamp": (1, 0.5)}, {"threshold_n": "all"}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(VotiveError, match=next(iter(settings))):
        AdaptiveTemperature(**settings)


def test_equal_settings_have_one_description_without_the_defaults():
    described = "AdaptiveTemperature(samples=20, start=1.0, clamp=(0.0, 2.0))"
    assert AdaptiveTemperature(start=1, clamp=[0, 2]).describe() == described
    assert AdaptiveTemperature(20, 1.0, clamp=(0.0, 2.0), step=0.1).describe() == described
