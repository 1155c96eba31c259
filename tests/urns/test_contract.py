"""What every process over sequences must satisfy, checked on all sequences of a few steps."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy import stats

from hdphmm import urns
from hdphmm.errors import DataError, ModelError
from tests.urns.reference import canonical, follows, partitions

SHARES = [0.5, 0.3, 0.2]
TABLE = [[1, 2, 0], [1, 1, 1], [3, 0, 1]]
WORDS = list(product(range(3), repeat=4))
PARTITIONS = partitions(5)


def ring(state, step):
    return (state + step) % 3


# A process, every sequence it could give, and a change of settings that the frequencies must expose.
CASES = {
    "Polya": (urns.PolyaUrn([0.5, 1, 0.25]), WORDS, {"balls": [1, 2, 0.5]}),
    "Hoppe": (urns.HoppeUrn(1.3), PARTITIONS, {"alpha": 1.8}),
    "coloured": (urns.ColouredHoppeUrn(1.2, stats.binom(2, 0.4)), WORDS, {"alpha": 2.2}),
    "RUP": (urns.RUP({0: 0.5, 1: 0.7}, ring), list(product(range(3), repeat=6)), {"balls": {0: 1.5, 1: 2.1}}),
    "Hoppe RUP": (urns.HoppeRUP(0.7, SHARES), WORDS, {"alpha": 2.0}),
    "Hoppe RUP by state": (urns.HoppeRUP([0.5, 1, 2], TABLE, [1, 1, 0]), WORDS, {"alpha": [2, 4, 8]}),
    "iHMM": (urns.HierarchicalHoppeRUP(1.5, 2.0), PARTITIONS, {"gamma": 1.3}),
    "sticky": (urns.HierarchicalHoppeRUP(1.5, 2.0, 0.8), PARTITIONS, {"kappa": 1.3}),
    "known colours": (urns.HierarchicalHoppeRUP(1.5, 2.0, 0.5, SHARES), WORDS, {"gamma": 0.9}),
    "beta-Stacy": (
        urns.BetaStacy([0.3, 0.5, 1], [0.6, 0.4, 0]),
        list(product(range(3), repeat=3)),
        {"white": [0.6, 1, 1], "black": [1.2, 0.8, 0]},
    ),
}
every_case = pytest.mark.parametrize("name", CASES)
DRAWS = 2000


@cache
def law(name, wrong=False):
    process, sequences, change = CASES[name]
    process = replace(process, **change) if wrong else process
    return {sequence: np.exp(process.log_prob(sequence)) for sequence in sequences}


def outcome(name, sequence):
    return canonical(sequence) if CASES[name][1] is PARTITIONS else tuple(sequence)


@every_case
def test_probabilities_sum_to_one(name):
    assert sum(law(name).values()) == pytest.approx(1, abs=1e-12)


@every_case
def test_drawing_balls_follows_log_prob(name):
    process, sequences, _ = CASES[name]
    rng = np.random.default_rng(1)
    drawn = [tuple(process.sample(len(sequences[0]), seed=rng)) for _ in range(DRAWS)]
    assert follows(drawn, law(name))
    assert not follows(drawn, law(name, wrong=True))


@every_case
def test_drawing_the_mixing_measure_first_gives_the_same_law(name):
    process, sequences, _ = CASES[name]
    rng = np.random.default_rng(2)
    drawn = [
        outcome(name, process.sample_limit(seed=rng).sample(len(sequences[0]), rng)) for _ in range(DRAWS)
    ]
    assert follows(drawn, law(name))
    assert not follows(drawn, law(name, wrong=True))


@every_case
def test_predict_is_the_ratio_of_probabilities(name):
    process = CASES[name][0]
    for sequence in [sequence for sequence, p in law(name).items() if p > 0][::4]:
        steps = [process.predict(sequence[:step]).prob(sequence[step]) for step in range(len(sequence))]
        assert np.prod(steps) == pytest.approx(law(name)[sequence], rel=1e-10)


@every_case
def test_the_limit_after_data_has_the_predictive_as_its_mean(name):
    process = CASES[name][0]
    history = [0, 0, 0, 1, 1, 2, 0, 0, 0, 0]
    rng = np.random.default_rng(3)
    drawn = []
    for _ in range(DRAWS // 4):
        limit = process.sample_limit(history, seed=rng)
        row = limit.predict(history) if isinstance(limit, urns.MarkovChain) else limit
        drawn.append(min(3, row.sample(1, rng)[0]))
    assert follows(drawn, {x: process.predict(history).prob(x) for x in range(4)})
    assert not follows(drawn, {x: process.predict([0, 1, 1, 1, 1, 1, 2, 0, 1]).prob(x) for x in range(4)})


@every_case
def test_a_seed_decides_the_draws(name):
    process = CASES[name][0]
    assert np.array_equal(process.sample(300, seed=5), process.sample(300, seed=5))
    assert len({tuple(process.sample(300, seed=seed)) for seed in range(5)}) > 1


@every_case
def test_the_shortest_sequences(name):
    process = CASES[name][0]
    assert [process.sample(n, seed=0).shape for n in range(3)] == [(0,), (1,), (2,)]
    assert process.log_prob([]) == 0


@every_case
def test_a_long_draw_is_possible(name):
    process = CASES[name][0]
    assert -np.inf < process.log_prob(process.sample(20_000, seed=0)) < 0


@every_case
def test_bad_input_is_refused(name):
    process = CASES[name][0]
    for n in (-1, 2.5, "3", 2**40):
        with pytest.raises(ModelError, match="Give an integer"):
            process.sample(n)
    for history in ([0, np.nan], np.array([0, np.nan]), [0, None]):
        with pytest.raises(DataError, match="Draw 1"):
            process.log_prob(history)
    with pytest.raises(DataError, match="list or an array"):
        process.predict(3)
