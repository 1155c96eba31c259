"""Wrong samplers, which the tests of exactness must catch with the draws that they normally use."""

from functools import partial

import numpy as np
import pytest

from hdphmm import Categorical, Gamma
from hdphmm.models.emissions.categorical import CategoricalFamily
from hdphmm.models.emissions.linear_gaussian import LinearGaussian
from hdphmm.models.hyperpriors import as_log_density
from hdphmm.models.transitions import TransitionPrior
from hdphmm.samplers import concentrations, split_merge
from hdphmm.urns.rules import count_black_draws
from tests.exactness import InexactError
from tests.geweke import PRIORS, assert_joint, draw_categorical_total
from tests.samplers.test_contract import check
from tests.samplers.test_joint import COUNTS, POISSON, SYMBOLS, check_gaussian_strengths

ORACLE_DRAWS = concentrations.sample_oracle_draws


def without_the_sticky_correction(counts, beta, alpha, kappa, rng):
    """Counts the draws of a state's own kappa balls as the oracle's."""
    draws = counts[-1].copy()
    for (source, target), count in np.ndenumerate(counts[:-1]):
        draws[target] += count_black_draws(count, alpha * beta[target] + kappa * (source == target), 0.0, rng)
    return draws


def without_first_states(counts, beta, alpha, kappa, rng):
    return np.maximum(ORACLE_DRAWS(counts, beta, alpha, kappa, rng) - counts[-1], 1)


def plant_oracle_draws(monkeypatch, draws):
    """Uncompiled, the update looks the function up each time."""
    monkeypatch.setattr(concentrations, "_update", concentrations._update.py_func)
    monkeypatch.setattr(concentrations, "sample_oracle_draws", draws)


def test_the_uncompiled_update_passes_with_nothing_planted(monkeypatch):
    plant_oracle_draws(monkeypatch, ORACLE_DRAWS)
    check("sequences", "beam")


@pytest.mark.parametrize("error", [without_the_sticky_correction, without_first_states])
def test_enumeration_catches_wrong_oracle_counts(monkeypatch, error):
    plant_oracle_draws(monkeypatch, error)
    with pytest.raises(InexactError):
        check("sequences", "beam")


@pytest.mark.parametrize("error", [without_the_sticky_correction, without_first_states])
def test_the_joint_test_catches_wrong_oracle_counts(monkeypatch, error):
    monkeypatch.setattr(concentrations, "sample_oracle_draws", error)
    # Priors that are functions run the update uncompiled.
    priors = {name: as_log_density(prior, name) for name, prior in PRIORS.items()}
    with pytest.raises(InexactError):
        assert_joint(POISSON, COUNTS, priors=priors, draw_concentrations=TransitionPrior(**PRIORS).draw)


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("ratio", ["choice", "allocation"])
def test_enumeration_catches_a_dropped_proposal_ratio(monkeypatch, ratio, alone):
    allocate = split_merge.allocate_in_turn
    if ratio == "choice":
        monkeypatch.setattr(split_merge, "_log_choice_ratio", lambda *given: 0.0)
    else:
        monkeypatch.setattr(split_merge, "allocate_in_turn", lambda *given: (0.0, allocate(*given)[1]))
    with pytest.raises(InexactError):
        check("sequences", "beam", rate=6.0 if alone else 1.0, alone=alone, draws=5_000)


def test_the_joint_test_catches_a_dropped_jacobian():
    """Sampling log alpha without its Jacobian takes 1 from a gamma prior's shape."""
    with pytest.raises(InexactError, match="alpha"):
        assert_joint(
            POISSON,
            COUNTS,
            priors=PRIORS | {"alpha": Gamma(2, 1)},
            draw_concentrations=TransitionPrior(**PRIORS).draw,
        )


@pytest.mark.parametrize(
    ("family", "test"),
    [
        (LinearGaussian, check_gaussian_strengths),
        (
            CategoricalFamily,
            partial(assert_joint, Categorical(), SYMBOLS, draw_shared=draw_categorical_total),
        ),
    ],
)
def test_a_shared_prior_that_counts_states_twice_is_caught(monkeypatch, family, test):
    update = family.update_prior

    def wrong(self, prior, statistics, parameters, rng):
        return update(self, prior, np.tile(statistics, (2, 1)), np.tile(parameters, (2, 1)), rng)

    monkeypatch.setattr(family, "update_prior", wrong)
    with pytest.raises(InexactError):
        test()
