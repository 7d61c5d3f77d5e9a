"""Reads ECG leads from WFDB records, for training and for deployment alike."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from routecert.errors import InputError

RECORD_SUFFIXES = (".hea", ".dat", ".mat")
_PER_MILLIVOLT = {"mv": 1, "uv": 1000, "\u03bcv": 1000}  # casefold makes a Greek mu of the micro sign
_GAP = -32768
# wfdb spends 90% of its time on a header, drops the µ of µV, and refuses ISO dates. So we parse headers.
_RECORD_LINE = re.compile(
    r"\S+\s+(?P<n_leads>\d+)(\s+(?P<rate>\d+\.?\d*)(/\S*)?(\s+(?P<length>\d+)(\s.*)?)?)?"
)
_LEAD_LINE = re.compile(
    r"(?P<file>[^\s/\\]+)\s+(?P<format>\d+(x\d+)?(:\d+)?)(\+(?P<offset>\d+))?"
    r"\s+(?P<gain>-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)(\((?P<baseline>-?\d+)\))?(/(?P<unit>\S+))?"
    r"\s+\d+\s+(?P<zero>-?\d+)\s+-?\d+\s+(?P<checksum>-?\d+)\s+\d+\s+(?P<name>.+)"
)
_DIAGNOSES = re.compile(r"#\s*dx\s*:(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class _Signals:
    rate: float
    names: Sequence[str]
    units: Sequence[str]
    values: NDArray[np.float64]  # (leads, time), each in its own unit
    is_intact: Sequence[bool]


class Record:
    """One WFDB record. Its files are read once, on first need, and stay in memory as long as it does.

    Attributes:
        path: Its path without a suffix.
        notes: What was done to the leads so far, each once, in words that fit any record.
    """

    def __init__(self, path: Path) -> None:
        self.path = _without_suffix(Path(path))
        self.notes: list[str] = []

    @property
    def codes(self) -> tuple[str, ...]:
        """The diagnoses in the header's `#Dx:` comment."""
        listed = " ".join(match[1] for match in map(_DIAGNOSES.fullmatch, self._header) if match)
        return tuple(code for code in re.split(r"[,;\s]+", listed) if code.lower() not in ("", "unknown"))

    @property
    def lead_names(self) -> Sequence[str]:
        return self._signals.names

    def leads(self, names: Sequence[str], sampling_rate: float, n_samples: int) -> NDArray[np.float32]:
        """Return (leads, time) in mV. Leads are picked by name, in any case, and no other lead is checked.

        A longer record gives its beginning. Another rate is resampled through a low-pass filter.
        """
        signals, seconds = self._signals, n_samples / sampling_rate
        ratio = Fraction(sampling_rate / signals.rate).limit_denominator(10_000)
        length = signals.values.shape[1]
        if length * ratio <= n_samples - 1:
            raise InputError(
                f"The record {self.path} is too short: {length / signals.rate:g} s, as it has {length} "
                f"samples at {signals.rate:g} Hz. Supply at least {seconds:g} s."
            )
        needed = math.ceil(n_samples / ratio)
        values = np.stack([self._lead(name, needed) for name in names])
        if length > needed:
            self._note(f"cropped to the first {seconds:g} s")
        if ratio != 1:
            from scipy.signal import resample_poly

            values = resample_poly(values, ratio.numerator, ratio.denominator, axis=1, padtype="edge")
            self._note(f"resampled from {signals.rate:g} Hz to {sampling_rate:g} Hz")
        return values[:, :n_samples].astype(np.float32)

    def _lead(self, name: str, length: int) -> NDArray[np.float64]:
        signals = self._signals
        rows = [row for row, own in enumerate(signals.names) if own.casefold() == name.casefold()]
        if len(rows) != 1:
            raise InputError(
                f"The record {self.path} has {len(rows) or 'no'} leads named {name}; its leads are "
                f"{', '.join(signals.names)}. Supply a record with that lead once."
            )
        lead, unit, values = (
            f"Lead {name} of {self.path}",
            signals.units[rows[0]],
            signals.values[rows[0], :length],
        )
        if not signals.is_intact[rows[0]]:
            raise InputError(f"{lead} does not match its header's checksum. Restore the record from a copy.")
        if not (scale := _PER_MILLIVOLT.get(unit.casefold())):
            raise InputError(f"{lead} is in {unit}. Convert it to mV or uV.")
        if not np.isfinite(values).all():
            raise InputError(f"{lead} has missing samples (NaN). Supply a whole recording.")
        if scale != 1:
            self._note("converted from µV to mV")
        return np.asarray(values / scale)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    @cached_property
    def _header(self) -> list[str]:
        try:
            content = Path(f"{self.path}.hea").read_bytes()
        except OSError as error:
            raise self._unreadable(error) from None
        # The one letter outside ASCII that matters is µ, which Windows writes as a lone byte.
        text = re.sub(rb"\xc2?\xb5(?=V)", b"u", content).decode("utf-8-sig", "replace")
        return list(filter(None, map(str.strip, text.splitlines())))

    @cached_property
    def _signals(self) -> _Signals:
        lines = [line for line in self._header if not line.startswith("#")]
        try:
            return _read_signals(self.path, lines)
        except Exception as error:  # wfdb has no error type of its own for a damaged record
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> InputError:
        if isinstance(error, FileNotFoundError):
            missing = Path(error.filename or f"{self.path}.hea").name
            return InputError(f"The record {self.path} lacks its file {missing}. Restore that file.")
        return InputError(
            f"The record {self.path} is truncated or damaged ({error}). Restore it from a copy."
        )


def find_records(paths: Iterable[Path]) -> dict[str, Path]:
    """The records in these files and folders, by name, or by path where two have one name."""
    files = []
    for path in map(Path, paths):
        # macOS leaves a `._NAME` beside each file that it copies.
        found = sorted(path.rglob("*.hea")) if path.is_dir() else [path]
        if not (found := [file for file in found if not file.name.startswith("._")]) and path.is_dir():
            raise InputError(f"{path} holds no WFDB record (no .hea file). Check the path.")
        files += found
    records = list({record.absolute(): record for record in map(_without_suffix, files)}.values())
    names_differ = len({record.name for record in records}) == len(records)
    return {record.name if names_differ else str(record): record for record in records}


def read_leads(
    record: Path, leads: Sequence[str], *, sampling_rate: float, n_samples: int
) -> NDArray[np.float32]:
    """`Record.leads` of a record's path, with or without `.hea`, `.dat` or `.mat`."""
    return Record(record).leads(leads, sampling_rate, n_samples)


def _without_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in RECORD_SUFFIXES else path


def _read_signals(path: Path, lines: Sequence[str]) -> _Signals:
    if not lines or not (record := _RECORD_LINE.fullmatch(lines[0])):
        raise ValueError("the first line of its header does not give its leads, rate and length")
    if "/" in lines[0].split()[0]:
        return _read_segments(path)
    leads = [match for match in map(_LEAD_LINE.fullmatch, lines[1:]) if match]
    if not 0 < len(leads) == int(record["n_leads"]):
        raise ValueError(f"its header describes {len(leads)} of its {record['n_leads']} leads")
    if not (rate := float(record["rate"] or 250)):
        raise ValueError("its header gives a rate of 0")
    if len({lead["file"] for lead in leads}) == 1 and {lead["format"] for lead in leads} <= {"16", "16x1"}:
        samples = np.fromfile(path.with_name(leads[0]["file"]), "<i2", offset=int(leads[0]["offset"] or 0))
        length = int(record["length"] or 0) or len(samples) // len(leads)
        if len(samples) < length * len(leads):
            raise ValueError(f"{leads[0]['file']} holds {len(samples) // len(leads)} of its {length} samples")
        digital = samples[: length * len(leads)].reshape(length, len(leads)).T.copy()
        baselines = np.array([[float(lead["baseline"] or lead["zero"])] for lead in leads])
        values = (digital - baselines) / np.array([[float(lead["gain"]) or 200] for lead in leads])
        values[digital == _GAP] = np.nan
    else:
        import wfdb

        read = wfdb.rdrecord(str(path.absolute()), physical=False)
        digital, values = read.d_signal.T, read.dac().T
    stated = np.array([int(lead["checksum"]) for lead in leads])
    # Some writers leave every checksum at 0. A skewed or averaged lead is not the one that was summed.
    is_checked = (
        np.array([bool(re.fullmatch(r"\d+(x1)?(:0)?", lead["format"])) for lead in leads]) & stated.any()
    )
    is_intact = ~is_checked | ((digital.sum(axis=1, dtype=np.int64) - stated) % 65536 == 0)
    units = [lead["unit"] or "mV" for lead in leads]
    return _Signals(rate, [lead["name"] for lead in leads], units, values, is_intact.tolist())


def _read_segments(path: Path) -> _Signals:
    """A record that joins other records."""
    import wfdb

    read = wfdb.rdrecord(str(path.absolute()))
    return _Signals(read.fs, read.sig_name, read.units, read.p_signal.T, [True] * read.n_sig)
