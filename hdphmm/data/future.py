"""Continue a time index past its end."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets

_DAY = pd.Timedelta(days=1)
# A date of the year counts as a holiday once it has been skipped on this many working days, and never kept.
_HOLIDAY_EVIDENCE = 3


def continue_index(index: pd.Index, steps: int) -> pd.Index:
    """Return the next `steps` labels at the index's usual spacing, or positions if it has none."""
    count = len(index)
    if isinstance(index, pd.RangeIndex) and index.step == 1:
        return pd.RangeIndex(index.stop, index.stop + steps, name=index.name)
    if index.is_monotonic_increasing and index.is_unique and not index.hasnans:
        if isinstance(index, pd.DatetimeIndex):
            return _continue_dates(index, steps).rename(index.name)
        ahead = np.arange(1, steps + 1)
        if isinstance(index, pd.PeriodIndex):
            ordinals = index.astype(np.int64).to_numpy()
            ordinals = ordinals[-1] + _usual_gap(ordinals, index.freq.n) * ahead  # type: ignore[union-attr]
            return pd.PeriodIndex.from_ordinals(ordinals, freq=index.freq, name=index.name)  # type: ignore[arg-type]
        if index.dtype.kind in "iufm":
            values = index.to_numpy(np.int64) if index.dtype.kind in "iu" else index.to_numpy()
            unit = np.timedelta64(1, "s") if index.dtype.kind == "m" else 1
            return pd.Index(values[-1] + _usual_gap(values, unit) * ahead, name=index.name)
    return pd.RangeIndex(count, count + steps)


def without_zone(index: Any) -> np.ndarray:
    """Return dates or elapsed times as a NumPy array, in UTC if they have a time zone."""
    return (index if getattr(index, "tz", None) is None else index.tz_convert(None)).to_numpy()


def _usual_gap(values: np.ndarray, otherwise: Any) -> Any:
    """Return the lower median of the gaps, which is a gap that really occurs."""
    gaps = np.sort(np.diff(values))
    return gaps[(len(gaps) - 1) // 2] if len(gaps) else otherwise


def _continue_dates(index: pd.DatetimeIndex, steps: int) -> pd.DatetimeIndex:
    # Days and months are counted on the wall clock, which summer time does not shift.
    wall = index.tz_localize(None)
    days = wall.normalize()
    if not days.is_unique or (wall - days).nunique() > 1:
        gap = index.freq or _inferred(index) or pd.Timedelta(_usual_gap(without_zone(index), _DAY))
        return pd.date_range(index[-1], periods=steps + 1, freq=gap, unit=index.unit)[1:]
    step = index.freq or _month_step(days) or _inferred(days) or _day_step(days, steps)
    # Multiples of the step, unlike repeated steps, return to the 30th after a short February.
    if type(step) is pd.DateOffset:
        ahead = pd.DatetimeIndex([wall[-1] + step * k for k in range(1, steps + 1)]).as_unit(index.unit)
    else:
        ahead = pd.date_range(wall[-1] + step, periods=steps, freq=step, unit=index.unit)
    if index.tz is None:
        return ahead
    return ahead.tz_localize(index.tz, ambiguous=np.ones(steps, bool), nonexistent="shift_forward")


def _inferred(index: pd.DatetimeIndex) -> offsets.BaseOffset | None:
    return pd.DatetimeIndex(index, freq="infer").freq


def _month_step(days: pd.DatetimeIndex) -> offsets.BaseOffset | None:
    """Return the step of dates that keep their place in the month, even if some months are absent."""
    months = np.asarray(days.year * 12 + days.month)
    if len(days) < 2 or not np.diff(months).all():
        return None
    gap = int(_usual_gap(months, 1))
    if (days.day == days.days_in_month).all():
        return offsets.MonthEnd(gap)
    if (days.day == np.minimum(days.day.max(), days.days_in_month)).all() and days.day[-1] == days.day.max():
        return pd.DateOffset(months=gap)
    if (days.day_of_week < 5).all() and days.day_of_week.nunique() > 1:
        if (days.day <= 5).all():
            return offsets.BMonthBegin(gap) if offsets.BMonthBegin().is_on_offset(days[-1]) else None
        if (days.days_in_month - days.day <= 4).all():
            return offsets.BMonthEnd(gap) if offsets.BMonthEnd().is_on_offset(days[-1]) else None
    return None


def _day_step(days: pd.DatetimeIndex, steps: int) -> offsets.BaseOffset:
    """Return the usual gap or, for daily data, the days of the week and of the year that they keep."""
    gap = int(_usual_gap((days - days[0]).days.to_numpy(), 1))
    weekdays = np.isin(np.arange(7), days.day_of_week)
    if (days[-1] - days[0]).days < 14:
        # Too short to show which days are kept, unless it has already jumped a weekend.
        jumped = days.isocalendar().week.nunique() > 1 and not weekdays[5:].any()
        return offsets.BusinessDay() if gap == 1 and jumped else offsets.Day(gap)
    if gap >= 7 or (gap > 1 and weekdays.all()):
        return offsets.Day(gap)
    working = pd.date_range(days[0], days[-1])
    working = working[weekdays[working.day_of_week]]
    skipped = pd.Series(_date_of_year(working)).value_counts().drop(_date_of_year(days), errors="ignore")
    horizon = pd.date_range(days[-1], periods=7 * steps + 366)
    holidays = horizon[np.isin(_date_of_year(horizon), skipped.index[skipped >= _HOLIDAY_EVIDENCE])]
    mask = "".join(str(int(kept)) for kept in weekdays)
    return offsets.CustomBusinessDay(weekmask=mask, holidays=list(holidays))


def _date_of_year(days: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray(days.month * 100 + days.day)
