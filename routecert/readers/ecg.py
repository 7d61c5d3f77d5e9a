"""Reads ECG leads from WFDB records, for training and for deployment alike."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from routecert.errors import InputError


def read_leads(
    record: Path, leads: Sequence[str], *, sampling_rate: float, n_samples: int
) -> NDArray[np.float32]:
    """Return (leads, time) in mV. Leads are picked by name, in any case, and no other lead is checked.

    Args:
        record: The record's path, with or without `.hea` or `.dat`.
        leads: The leads to return, in order.
        sampling_rate: The rate in Hz that the record must have.
        n_samples: The length that the record must have.
    """
    import wfdb

    if record.suffix in (".hea", ".dat"):
        record = record.with_suffix("")
    try:
        read = wfdb.rdrecord(str(record.absolute()))
    except FileNotFoundError as error:
        missing = Path(error.filename or f"{record}.hea").name
        raise InputError(f"The record {record} lacks its file {missing}. Restore that file.") from None
    except Exception as error:  # wfdb has no error type of its own for a damaged record
        raise InputError(
            f"The record {record} is truncated or damaged ({error}). Restore it from a copy."
        ) from None
    if read.fs != sampling_rate or read.sig_len != n_samples:
        raise InputError(
            f"The record {record} has {read.sig_len} samples at {read.fs:g} Hz. "
            f"Supply {n_samples} samples at {sampling_rate:g} Hz."
        )
    names = [str(name).strip().casefold() for name in read.sig_name or ()]
    signals = np.empty((len(leads), n_samples), dtype=np.float32)
    for row, lead in enumerate(leads):
        if (count := names.count(lead.casefold())) != 1:
            raise InputError(
                f"The record {record} has {count or 'no'} leads named {lead}; its leads are "
                f"{', '.join(map(str, read.sig_name or ()))}. Supply a record with that lead once."
            )
        column = names.index(lead.casefold())
        if read.units[column] not in ("mV", "mv"):
            raise InputError(f"Lead {lead} of {record} is in {read.units[column]}. Convert it to mV.")
        signals[row] = read.p_signal[:, column]
        if not np.isfinite(signals[row]).all():
            raise InputError(f"Lead {lead} of {record} has missing samples (NaN). Supply a whole recording.")
    return signals
