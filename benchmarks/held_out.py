"""Held-out log predictive density, against the best of hmmlearn's fits over a grid of state counts.

Usage: python -m benchmarks.held_out [alice] [sp500]

hmmlearn's best fit is picked by its held-out score, which favours it. Every model scores the held-out steps as
continuing the training data. A variational fit is scored at its posterior means.
"""

import logging
import re
import sys
from itertools import product

import numpy as np
import pandas as pd
from hmmlearn import hmm, vhmm

import hdphmm
from benchmarks.real_data import DATA

SEEDS = range(3)


def alice():
    """1,000 characters and the next 4,000, in lower case with single spaces, as codes of the whole book's symbols."""
    text = re.sub(r"\s+", " ", (DATA / "alice" / "alice.txt").read_text(encoding="utf-8").lower()).strip()
    symbols, codes = np.unique(list(text), return_inverse=True)
    return codes[:1_000, None], codes[1_000:5_000, None], hdphmm.Categorical(symbols=len(symbols))


def sp500():
    """Daily returns to the end of 2012, and the rest."""
    returns = pd.read_csv(DATA / "sp500" / "sp500.csv", index_col=0, parse_dates=True)
    return returns[:"2012"].to_numpy(), returns["2013":].to_numpy(), None


def text_peers(train, symbols, seed):
    """Fits by smoothed EM and by variational Bayes, at several strengths of prior."""
    for states, prior in product((2, 4, 6, 8, 12, 16, 24, 32), (0.1, 0.3)):
        common = {"n_features": symbols, "n_iter": 100, "random_state": seed}
        smoothed = {f"{name}_prior": 1 + prior for name in ("startprob", "transmat", "emissionprob")}
        yield f"smoothed EM, {states} states", hmm.CategoricalHMM(states, **smoothed, **common).fit(train)
        fit = vhmm.VariationalCategoricalHMM(states, emissionprob_prior=prior, **common).fit(train)
        means = hmm.CategoricalHMM(states, n_features=symbols)
        for name in ("startprob", "transmat", "emissionprob"):
            counts = getattr(fit, f"{name}_posterior_")
            setattr(means, f"{name}_", counts / counts.sum(axis=-1, keepdims=True))
        yield f"variational, {states} states", means


def return_peers(train, seed):
    for states in range(2, 9):
        yield f"EM, {states} states", hmm.GaussianHMM(states, n_iter=200, random_state=seed).fit(train)


def row(name):
    train, test, emission = {"alice": alice, "sp500": sp500}[name]()
    fits = [hdphmm.HDPHMM(emission).fit(train, seed=seed, progress=False) for seed in SEEDS]
    ours = [post.score(test, continues=True) / len(test) for post in fits]
    best, which = max(
        ((peer.score(np.vstack([train, test])) - peer.score(train)) / len(test), description)
        for seed in SEEDS
        for description, peer in (
            text_peers(train, emission.symbols, seed) if emission else return_peers(train, seed)
        )
    )
    states = np.median([post.n_states for post in fits])
    spread = f"{min(ours):.4f} to {max(ours):.4f}"
    return f"| {name} | {np.median(ours):.4f} | {spread} | {states:.0f} | {best:.4f} | {which} |"


if __name__ == "__main__":
    if not DATA.is_dir():
        sys.exit(f"Skipped: the real data are not at {DATA}.")
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print("| data | hdphmm, nats per step | over 3 seeds | states | best of hmmlearn | which |")
    print("| --- " * 6 + "|")
    for name in sys.argv[1:] or ("alice", "sp500"):
        print(row(name), flush=True)
