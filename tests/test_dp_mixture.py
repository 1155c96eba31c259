import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from hdphmm import (
    AutoRegressive,
    Categorical,
    DataError,
    DPMixture,
    Gamma,
    Gaussian,
    ModelError,
    Poisson,
    StudentT,
)
from hdphmm.samplers import restaurant
from tests.enumeration import categorical_marginal, exact_posterior, gaussian_marginal, poisson_marginal
from tests.exactness import InexactError, assert_exact

pytestmark = pytest.mark.filterwarnings("ignore::hdphmm.FitWarning")

COUNTS = np.array([1.0, 0.0, 7.0, np.nan, 3.0])
POISSON, MARGINAL = Poisson(shape=2.0, rate=0.5), poisson_marginal(COUNTS, 2.0, 0.5)
QUICK = {"chains": 2, "warmup": 50, "draws": 100, "seed": 0, "progress": False, "workers": 1}


def enumerated(rows, log_marginal, concentration):
    """Sequences of one step each draw only from the oracle."""
    return exact_posterior([1] * rows, log_marginal, 1.0, concentration, 0.0)


def sampled(model, data, split_merge=False):
    return model.fit(data, **QUICK | {"chains": 1, "draws": 6_000, "split_merge": split_merge})


@pytest.mark.parametrize("split_merge", [False, True])
def test_counts_match_enumeration(split_merge):
    post = sampled(DPMixture(POISSON, 1.5), COUNTS, split_merge)
    assert_exact(post.partitions(), enumerated(5, MARGINAL, 1.5))


def test_symbols_match_enumeration_when_the_table_is_rebuilt_at_every_row(monkeypatch):
    values, reseat = np.array([0.0, 1.0, 0.0, 2.0, 0.0]), restaurant._reseat
    monkeypatch.setattr(
        restaurant,
        "_reseat",
        lambda table, rows, path, sizes, start, *rest: reseat(
            table, rows, path[: start + 1], sizes, start, *rest
        ),
    )
    post = sampled(DPMixture(Categorical(symbols=3, concentration=0.4), 2.0), values)
    assert_exact(post.partitions(), enumerated(5, categorical_marginal(values, 3, 0.4), 2.0))


@pytest.mark.parametrize("last", [2.0, 1e9])
def test_measurements_match_enumeration_even_beside_a_row_too_far_to_take_out_precisely(last):
    values, prior = (
        np.array([-1.1, 0.3, 2.4, -0.7, last]),
        {"mean": 0.0, "mean_weight": 0.5, "dof": 3.0, "scale": 1.5},
    )
    post = sampled(DPMixture(Gaussian(**prior), 1.0), values)
    assert_exact(post.partitions(), enumerated(5, gaussian_marginal(values, **prior), 1.0))


def test_a_learned_concentration_matches_enumeration():
    def ewens(clusters, power=0):
        def density(x):
            return (
                stats.gamma.pdf(x, 2.0)
                * x ** (clusters + power)
                * math.exp(math.lgamma(x) - math.lgamma(x + 5))
            )

        return integrate.quad(density, 0, np.inf)[0]

    factors = {clusters: ewens(clusters) for clusters in range(1, 6)}
    weights = {path: chance * factors[max(path) + 1] for path, chance in enumerated(5, MARGINAL, 1.0).items()}
    exact = {path: weight / sum(weights.values()) for path, weight in weights.items()}
    post = sampled(DPMixture(POISSON, Gamma(2.0, 1.0)), COUNTS, split_merge=True)
    assert_exact(post.partitions(), exact)
    means = {clusters: ewens(clusters, 1) / factor for clusters, factor in factors.items()}
    expected = sum(chance * means[max(path) + 1] for path, chance in exact.items())
    batches = post.concentration.reshape(50, -1).mean(axis=1)
    assert abs(batches.mean() - expected) < 4.5 * stats.sem(batches)


def test_the_enumeration_test_catches_too_many_black_balls(monkeypatch):
    reseat = restaurant._reseat
    monkeypatch.setattr(restaurant, "_reseat", lambda *given: reseat(*given[:5], 1.25 * given[5], given[6]))
    with pytest.raises(InexactError):
        assert_exact(sampled(DPMixture(POISSON, 1.5), COUNTS).partitions(), enumerated(5, MARGINAL, 1.5))


def test_a_family_that_is_not_conjugate_is_slice_sampled_exactly(monkeypatch):
    family = type(POISSON.bind(None))
    monkeypatch.setattr(family, "conjugate", False)
    monkeypatch.delattr(family, "collapse")
    assert_exact(sampled(DPMixture(POISSON, 1.5), COUNTS).partitions(), enumerated(5, MARGINAL, 1.5))


def test_the_score_of_a_new_row_is_the_ratio_of_enumerated_evidences():
    def log_evidence(values):
        marginal, prior = poisson_marginal(values, 2.0, 0.5), enumerated(len(values), lambda _: 0.0, 1.5)
        blocks = ([np.flatnonzero(np.array(path) == k).tolist() for k in set(path)] for path in prior)
        return math.log(
            sum(
                chance * math.exp(sum(map(marginal, own)))
                for chance, own in zip(prior.values(), blocks, strict=True)
            )
        )

    exact = [log_evidence(np.append(COUNTS, new)) - log_evidence(COUNTS) for new in (0.0, 4.0, 11.0)]
    fits = [DPMixture(POISSON, 1.5).fit(COUNTS, **QUICK | {"seed": seed}) for seed in range(10)]
    densities = np.exp([post.score([0, 4, 11], per_row=True) for post in fits])
    assert (abs(densities.mean(axis=0) - np.exp(exact)) < 5 * stats.sem(densities)).all()
    assert fits[0].score([0, 4, 11]) == pytest.approx(np.log(densities[0]).sum())


@pytest.fixture(scope="module")
def blobs():
    rng, centres = np.random.default_rng(0), np.array([[0.0, 100.0], [15.0, 100.0], [0.0, 115.0]])
    truth = np.append([0, 1, 2], rng.choice(3, 297, p=[0.6, 0.3, 0.1]))
    table = pd.DataFrame(rng.normal(centres[truth]), pd.Index(rng.permutation(300), name="id"), ["x", "y"])
    return table, truth, DPMixture().fit(table, **QUICK)


def test_clusters_are_found_and_described_in_the_users_terms(blobs):
    table, truth, post = blobs
    pd.testing.assert_series_equal(post.labels, pd.Series(truth, table.index, name="cluster"))
    assert np.median(post.n_clusters) == 3 and "most often 3" in repr(post)
    summary = post.summary()
    np.testing.assert_allclose(summary["share"], np.bincount(truth) / 300, atol=0.01)
    np.testing.assert_allclose(summary[["mean[x]", "mean[y]"]], table.groupby(truth).mean(), atol=0.2)
    np.testing.assert_allclose(post.probabilities.sum(axis=1), 1.0)
    assert list(post.diagnose().table.index[:3]) == ["n_clusters", "log_joint", "concentration"]


def test_new_rows_are_judged_one_by_one_in_any_form(blobs):
    table, _, post = blobs
    assert post.predict(table[["y", "x"]]).equals(post.labels)
    np.testing.assert_allclose(post.predict_proba(table[::-1]), post.probabilities[::-1], atol=1e-12)
    assert post.predict([[15, 100], [0, 115], [None, 115]]).tolist() == [1, 2, 2]
    assert post.predict({"y": [100, 115], "x": [15, 0]}).tolist() == [1, 2]
    assert post.predict([[900.0, -900.0]]).tolist() == [post.probabilities.shape[1] - 1]


def test_resuming_and_threads_change_no_draw(blobs):
    table, _, post = blobs
    again = DPMixture().fit(table, **QUICK | {"draws": 40, "workers": 2}).resume(60, progress=False)
    np.testing.assert_array_equal(again.concentration, post.concentration)


@pytest.mark.parametrize("emission", [None, StudentT()])
def test_families_with_latent_variables_find_the_clusters(blobs, emission):
    table, truth, _ = blobs
    gappy = table.mask(np.outer((truth == 1) & (np.arange(300) % 5 == 0), [False, True]))
    assert DPMixture(emission).fit(gappy, **QUICK).labels.tolist() == truth.tolist()


def test_one_row_is_one_cluster():
    assert DPMixture(POISSON).fit([4], **QUICK).n_clusters.max() == 1


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: DPMixture(concentration=0), ModelError, "concentration must be a positive"),
        (lambda: DPMixture(concentration="high"), ModelError, "concentration must be a number"),
        (lambda: DPMixture("gaussian"), ModelError, "emission must be"),
        (lambda: DPMixture(AutoRegressive()).fit(np.sin(np.arange(20.0))), ModelError, "no order"),
        (lambda: DPMixture().fit([[1.0, 2.0], [3.0]]), DataError, "rows must have one length"),
        (lambda: DPMixture().fit(np.zeros((3, 4, 2))), DataError, "3 tables"),
        (lambda: DPMixture().fit([[1.0, 2.0], [3.0, np.inf]]), DataError, "row 1, column 1"),
    ],
)
def test_bad_input_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()
