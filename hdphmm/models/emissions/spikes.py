"""Keeps one wild value from spoiling the steps of an autoregression that have it as a lag."""

import numpy as np

from hdphmm.arrays import Floats, Ints

_FAR, _RETURN = 10.0, 0.1


def as_lags(values: Floats, offsets: Ints) -> Floats:
    """Standardised responses (T, ...) as later steps see them: a spike is replaced by the value before it.

    A spike lies over ten spreads from the median, between two values within a tenth of that distance. The
    series has then not followed it, as it would a shock or a change of level. Step t + 1 is the first to
    use the verdict on step t, so there is no look-ahead.

    Examples
    --------
    >>> as_lags(np.array([0.5, 900.0, 0.2, 900.0, 800.0]), np.array([0, 5])).tolist()
    [0.5, 0.5, 0.2, 900.0, 800.0]
    """
    far = np.nonzero(np.abs(values[:-1]) > _FAR)
    steps, columns, reach = far[0], far[1:], _RETURN * np.abs(values[far])
    before = np.where(np.isin(steps, offsets), 0.0, np.nan_to_num(values[steps - 1, *columns]))
    spikes = (np.abs(before) < reach) & (np.abs(values[steps + 1, *columns]) < reach)
    result = values.copy()
    result[far] = np.where(spikes, before, values[far])
    return result
