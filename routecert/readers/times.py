"""Dates and times that were written as text."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from routecert.errors import InputError

DATE = re.compile(r"(\d{4}[-/.]\d\d?([-/.]\d\d?)?|\d\d?[-/. ]\w{1,9}[-/. ]\d{2,4})([ T].*)?")


def seconds_of(texts: Sequence[str], where: str) -> NDArray[np.float64]:
    """Numbers as they are, and dates as seconds. `where` names the column in a message."""
    import pandas

    given = pandas.Series(texts, dtype=object)
    if np.isfinite(numbers := pandas.to_numeric(given, errors="coerce").to_numpy(np.float64)).all():
        return np.asarray(numbers)
    forms: list[str | None] = ["ISO8601"]
    if not re.match(r"\d{4}", texts[0]):
        with warnings.catch_warnings(action="ignore"):  # that only one order of day and month fits
            forms = [
                pandas.tseries.api.guess_datetime_format(texts[0], dayfirst=first) for first in (False, True)
            ]
    parsed = [pandas.to_datetime(given, format=form, errors="coerce", utc=True) for form in forms if form]
    whole = [times for times in parsed if times.notna().all()]
    if not whole:
        bad = (
            texts[int(min(parsed, key=lambda times: times.isna().sum()).isna().argmax())]
            if parsed
            else texts[0]
        )
        raise InputError(
            f"{where} holds {bad!r}, which is no date like the others. Write dates as 2024-12-31."
        )
    if not whole[0].rank().equals(whole[-1].rank()):
        raise InputError(f"In {where}, the day or the month may come first. Write dates as 2024-12-31.")
    return np.asarray((whole[0] - pandas.Timestamp(0, tz="UTC")).dt.total_seconds(), dtype=np.float64)
