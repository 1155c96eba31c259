"""The flags of the model and the sampler."""

import argparse
from typing import Any

import hdphmm
from hdphmm.cli.console import EMISSIONS
from hdphmm.cli.flags import Names, add_workers, split_names

SAMPLING = (
    *("sampler", "chains", "warmup", "draws", "thin", "seed", "workers", "device"),
    *("split_merge", "truncation", "slice_cap"),
)
"""The flags that are keywords of `HDPHMM.fit`."""

_PRIORS = {"gamma": "Gamma", "lognormal": "LogNormal"}


def add_modelling(parser: Any) -> None:
    """The flags of the emissions, the transitions and the sampler. One that is left out is None."""
    add = parser.add_argument_group("what a state emits").add_argument
    text = (
        f"{', '.join(EMISSIONS)} (default: gaussian for numbers, counts included, and categorical for text). "
        "Repeat it as COLUMN,COLUMN=FAMILY to give columns their own families"
    )
    add("--emission", "-e", type=_emission, action="append", metavar="FAMILY", help=text)
    add(
        "--covariance",
        choices=("full", "diagonal", "shared"),
        help="of the columns in a state (default: full)",
    )
    add("--order", type=int, metavar="N", help="ar: how many earlier steps a step depends on (default: 1)")
    add("--covariates", action=Names, help="gaussian, ar: features that the others are regressed on")
    add("--df", type=float, metavar="X", help="student-t: the degrees of freedom")
    add("--outliers", type=float, metavar="X", help="student-t: the expected share of wild values")
    add("--components", type=int, metavar="N", help="mixture: the most Gaussians in a state")
    add(
        "--symbols",
        action=Names,
        metavar="SYMBOL",
        help="categorical: all symbols, with any that the data lack",
    )
    add = parser.add_argument_group(
        "emission priors", "In the data's units; by default, from the data."
    ).add_argument
    add("--mean", type=float, nargs="+", metavar="X", help="the prior mean: one, or one per column")
    add("--mean-weight", type=float, metavar="X", help="how many steps the prior mean is worth")
    add("--dof", type=float, metavar="X", help="the inverse-Wishart prior's degrees of freedom")
    add("--scale", type=float, nargs="+", metavar="X", help="the diagonal of its scale matrix")
    add("--shape", type=float, nargs="+", metavar="X", help="poisson: the gamma prior's shape")
    add("--rate", type=float, nargs="+", metavar="X", help="poisson: the gamma prior's rate")
    add("--concentration", type=float, metavar="X", help="categorical, mixture: the Dirichlet prior's weight")
    text = "Learned by default. VALUE is a number, gamma:SHAPE,RATE or lognormal:MEDIAN,SIGMA."
    add = parser.add_argument_group("transitions", text).add_argument
    add("--alpha", type=_hyperparameter, metavar="VALUE", help="how alike the states' transitions are")
    add("--gamma", type=_hyperparameter, metavar="VALUE", help="how readily new states arise")
    add("--kappa", type=_hyperparameter, metavar="VALUE", help="the stickiness; 0 gives the infinite HMM")
    add(
        "--dwell",
        type=float,
        metavar="STEPS",
        help="in place of --kappa: how long a state is expected to last",
    )
    group = parser.add_argument_group("sampling")
    add = group.add_argument
    add(
        "--seed",
        type=int,
        metavar="N",
        help="makes the fit repeatable (default: a random one, which is printed)",
    )
    add("--chains", type=int, metavar="N", help="independent chains (default: 4)")
    add("--draws", type=int, metavar="N", help="draws kept from each chain (default: 500)")
    add("--warmup", type=int, metavar="N", help="sweeps discarded first (default: 200)")
    add("--thin", type=int, metavar="N", help="sweeps per kept draw (default: 1)")
    text = "auto (default), or up to 1: below 1, correlated steps count as fewer observations"
    add("--likelihood-weight", type=_weight, metavar="X", help=text)
    add(
        "--known",
        metavar="COLUMN",
        help="a column that gives the states of some steps, and is empty elsewhere",
    )
    add("--init", metavar="COLUMN", help="a column of labels to start the chains from")
    add("--sampler", choices=("beam", "direct", "weak-limit"), help="(default: beam)")
    add("--truncation", type=int, metavar="N", help="weak-limit: the number of states (default: 20)")
    add("--slice-cap", type=float, metavar="X", help="beam: the cap on its slices")
    add("--split-merge", type=float, metavar="X", help="split-merge proposals per sweep; 0 for none")
    add("--device", metavar="NAME", help="a JAX device for the path step, such as gpu")
    add_workers(group)


def _emission(text: str) -> tuple[list[str], str]:
    columns, _, family = text.rpartition("=")
    spellings = {
        own.lower().replace("-", ""): flag for flag, name in EMISSIONS.items() for own in (flag, name)
    }
    if (spelled := family.lower().replace("-", "")) not in spellings:
        raise argparse.ArgumentTypeError(f"{family!r} is not one of {', '.join(EMISSIONS)}")
    return split_names(columns), spellings[spelled]


def _hyperparameter(text: str) -> Any:
    name, _, numbers = text.rpartition(":")
    try:
        if not name:
            return float(text)
        first, second = map(float, numbers.split(","))
        return getattr(hdphmm, _PRIORS[name.lower()])(first, second)
    except KeyError, ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number, gamma:SHAPE,RATE or lognormal:MEDIAN,SIGMA with positive numbers"
        ) from None


def _weight(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither auto nor a number") from None
