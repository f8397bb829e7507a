import numpy as np
import pytest
from lifelines import AalenJohansenFitter, KaplanMeierFitter

from model.survival import incidence

SEEDS = range(5)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_no_competing_event_it_is_kaplan_meier(seed):
    random = np.random.default_rng(seed)
    days, status = random.integers(0, 40, 60), random.integers(0, 2, 60)
    own, reference = incidence(days, status), KaplanMeierFitter().fit(days, status)
    for day in own.days:
        assert own.risk_by(day) == pytest.approx(reference.cumulative_density_.loc[day].item())
        assert own.at_risk_on(day) == reference.event_table.at_risk[day]
        if 0 < own.risk_by(day) < 1:
            assert own.interval_by(day) == pytest.approx(sorted(1 - reference.confidence_interval_.loc[day]))


@pytest.mark.parametrize("seed", SEEDS)
def test_where_death_competes_it_is_aalen_johansen(seed):
    random = np.random.default_rng(seed)
    days, status = random.permutation(500)[:40] + 1, random.integers(0, 3, 40)  # lifelines would jitter tied days
    own, reference = incidence(days, status), AalenJohansenFitter().fit(days, status, event_of_interest=1)
    assert own.risk == pytest.approx(reference.cumulative_density_.loc[own.days].to_numpy().ravel())
    assert own.variance[:-1] == pytest.approx(reference.variance_.loc[own.days[:-1]].to_numpy(), abs=1e-12)


def test_an_interval_holds_its_risk_has_a_width_and_stays_possible():
    random = np.random.default_rng(0)
    for size in random.integers(1, 8, 300):
        own = incidence(random.integers(0, 5, size), random.integers(0, 3, size))
        for day in range(7):
            if (risk := own.risk_by(day)) is not None:
                low, high = own.interval_by(day)
                assert 0 <= low <= risk <= high <= 1
                assert high - low > 0.1


def test_amounts_stand_for_repeated_times():
    days, status, amounts = np.array([3, 1, 3, 9]), np.array([1, 0, 2, 1]), np.array([2, 5, 1, 3])
    assert incidence(days, status, amounts) == incidence(days.repeat(amounts), status.repeat(amounts))


def test_there_is_no_risk_past_the_follow_up_unless_nobody_was_lost():
    last_one_died = incidence(np.array([3, 4, 20]), np.array([0, 0, 1]))
    assert (last_one_died.risk_by(20), last_one_died.risk_by(21), last_one_died.interval_by(21)) == (1, None, None)
    assert last_one_died.interval_by(20)[0] < 0.25
    assert incidence(np.array([3, 4]), np.array([1, 2])).risk_by(365) == 0.5
