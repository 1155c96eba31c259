"""The model that the flags of `model_flags` describe."""

import argparse
from collections.abc import Hashable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import hdphmm
from hdphmm.cli.console import EMISSIONS
from hdphmm.cli.flags import given
from hdphmm.errors import ModelError

if TYPE_CHECKING:
    from hdphmm.data import Sequences

_SETTINGS = (
    *("covariance", "order", "covariates", "df", "outliers", "components", "concentration", "symbols"),
    *("mean", "mean_weight", "dof", "scale", "shape", "rate"),
)
_FIELDS = {"components": "truncation"}  # --truncation is the sampler's.
_MOST_COUNT = 10_000  # Far below this, a Poisson is already a Gaussian.


def build_model(arguments: argparse.Namespace, data: Sequences) -> tuple[hdphmm.HDPHMM, list[str]]:
    """The model, and sentences that say which emissions it has."""
    from hdphmm.data.sequences import listing

    settings = given(arguments, *_SETTINGS)
    for name in {"mean", "scale", "shape", "rate"} & settings.keys():
        settings[name] = settings[name][0] if len(settings[name]) == 1 else settings[name]
    if "covariates" in settings:
        settings["covariates"] = _features(settings["covariates"], data, "--covariates")
    groups = _groups(arguments.emission or [], data, settings.get("covariates", ()))
    for name in settings:
        if not any(_takes(family, name) for _, family in groups):
            takers = " or ".join(family for family in EMISSIONS if _takes(family, name))
            raise ModelError(f"--{name.replace('_', '-')} needs --emission {takers}.")
    parts = {columns: _build(family, settings, data.select(columns)) for columns, family in groups}
    if len(parts) == 1:
        (emission,) = parts.values()
    else:
        emission = hdphmm.Independent({own if own[1:] else own[0]: part for own, part in parts.items()})
    named = (family if len(groups) == 1 else f"{family} for {listing(own)}" for own, family in groups)
    notes = [f"Emission: {'; '.join(named)}."]
    if not arguments.emission and (counts := _count_columns(data)):
        own = "poisson" if len(counts) == len(data.columns) else "COLUMN=poisson"
        notes.append(f"If the whole numbers in {listing(counts)} are counts of events, try --emission {own}.")
    choices = given(arguments, "alpha", "gamma", "kappa", "dwell", "likelihood_weight")
    return hdphmm.HDPHMM(emission, **choices), notes


def _features(names: list[str], data: Sequences, flag: str) -> tuple[Hashable, ...]:
    from hdphmm.data.sequences import listing

    features = [column.name for column in data.columns]
    if absent := [name for name in names if name not in features]:
        raise ModelError(
            f"{flag} names {listing(absent)}, but the features are {listing(features)}. Choose them with --columns."
        )
    return tuple(names)


def _groups(
    chosen: list[tuple[list[str], str]], data: Sequences, covariates: tuple[Hashable, ...]
) -> list[tuple[tuple[Hashable, ...], str]]:
    """Columns and their family. A family with no columns named gets the remaining numbers, or else all."""
    groups = [(_features(columns, data, "--emission"), family) for columns, family in chosen if columns]
    named, general = (
        [name for own, _ in groups for name in own],
        [own for columns, own in chosen if not columns],
    )
    if len(general) > 1 or len(set(named)) < len(named):
        raise ModelError("--emission gives some column two families. Name the columns, as in calls=poisson.")
    rest = [column for column in data.columns if column.name not in (*named, *covariates)]
    numbers = tuple(column.name for column in rest if column.symbols is None)
    groups += [(numbers, general[0] if general else "gaussian")] if numbers else []
    for_text = general[0] if general and not numbers else "categorical"
    groups += [((column.name,), for_text) for column in rest if column.symbols is not None]
    if not groups:
        raise ModelError("--covariates names every feature, which leaves none to model.")
    single = [((name,), family) for own, family in groups if family == "categorical" for name in own]
    return [group for group in groups if group[1] != "categorical"] + single


def _takes(family: str, setting: str) -> bool:
    return any(
        field.name == _FIELDS.get(setting, setting) for field in fields(getattr(hdphmm, EMISSIONS[family]))
    )


def _build(family: str, settings: dict[str, Any], data: Sequences) -> Any:
    own = {_FIELDS.get(name, name): value for name, value in settings.items() if _takes(family, name)}
    if "symbols" in own:
        own["symbols"] = _typed_like(own["symbols"], data.columns[0].symbols)
    return getattr(hdphmm, EMISSIONS[family])(**own)


def _typed_like(texts: list[str], symbols: tuple[Any, ...] | None) -> list[Any]:
    """Symbols from the command line, as numbers where the column holds numbers."""
    if symbols is not None and isinstance(symbols[0], str | bool):
        spelled = {str(symbol): symbol for symbol in symbols}
        return [spelled.get(text, text) for text in texts]
    try:
        return [int(number) if number.is_integer() else number for number in map(float, texts)]
    except ValueError:
        raise ModelError(f"--symbols must be numbers, as the column's are, not {', '.join(texts)}.") from None


def _count_columns(data: Sequences) -> list[Hashable]:
    """The columns of whole numbers that vary from step to step about as much as Poisson counts do."""
    import numpy as np

    found = []
    for column, values in zip(data.columns, data.values[:10_000].T, strict=True):
        values = values[~np.isnan(values)]
        whole = column.symbols is None and len(values) > 1 and ((values % 1 == 0) & (values >= 0)).all()
        if (
            whole
            and values.max() < _MOST_COUNT
            and values.mean() < np.mean(np.diff(values) ** 2) < 6 * values.mean()
        ):
            found.append(column.name)
    return found
