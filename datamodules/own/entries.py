"""From the entries that declare a user's sources, and the options for the label, to a layout's parts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from routecert.data.answers import format_of
from routecert.datamodules.source_entries import check_entries, names_in
from routecert.errors import InputError
from routecert.estimators.spec import transform_spec_of
from routecert.task import Call, Raw, Source, SourceFormat
from routecert.truth import Truth

Entry = Mapping[str, Any]
_COMMON = ("name", "cost", "requires", "mandatory")
_OF_RAW = ("columns", "kind", "pretrained", "revision", "transform")
# By what an entry is, the other keys that it may have.
_KEYS = {
    "a model": ("answer", "confidence", "correct", "max_cost"),
    "text": _OF_RAW,
    "audio": (*_OF_RAW, "sampling_rate"),
    "image": (*_OF_RAW, "size"),
    "numbers or categories, as it has no `kind`": ("columns", "leads", "transform"),
}
_LARGEST_SIDE = 1024


def checked(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """With any transformer as plain values."""
    known = list(dict.fromkeys([*_COMMON, *(key for own in _KEYS.values() for key in own)]))
    priced = [{**e, "cost": 1} if isinstance(e, Mapping) and _price_column(e) else e for e in entries]
    check_entries("sources", priced, known)
    for entry in entries:
        if entry.get("kind", "text") not in ("text", "audio", "image"):
            raise InputError(
                f"Source {entry['name']!r} has the kind {entry['kind']!r}. Give text, audio or image."
            )
        what = "a model" if "answer" in entry else entry.get("kind", list(_KEYS)[-1])
        for key in set(entry) - {*_COMMON, *_KEYS[what]}:
            raise InputError(f"Source {entry['name']!r} is {what}, so `{key}` has no effect. Drop it.")
    return [
        {**e, "transform": transform_spec_of(e["transform"])} if "transform" in e else dict(e)
        for e in entries
    ]


def source_of(entry: Entry) -> Source:
    """One with a price for each call costs 0 until training has shown its mean."""
    if not isinstance(mandatory := entry.get("mandatory", False), bool):
        raise InputError(f"Source {entry['name']!r} has `mandatory: {mandatory}`. Write true or false.")
    cost = 0.0 if _price_column(entry) else float(entry.get("cost", 1))
    return Source(entry["name"], cost, names_in(entry, "requires"), mandatory)


def columns_of(entry: Entry) -> tuple[str, ...]:
    if "answer" not in entry:
        return names_in(entry, "leads" if "leads" in entry else "columns") or (entry["name"],)
    call = _call(entry)
    return tuple(filter(None, (call.answer, call.confidence, call.price, call.correct)))


def declared_format(entry: Entry) -> SourceFormat | None:
    if "answer" in entry:
        return format_of(_call(entry))
    if "kind" not in entry:
        return None
    size = entry.get("size", ())
    sides = (size, size) if isinstance(size, int) else tuple(size) if isinstance(size, list | tuple) else (0,)
    if len(sides) not in (0, 2) or not all(isinstance(n, int) and 0 < n <= _LARGEST_SIDE for n in sides):
        raise InputError(
            f"Source {entry['name']!r} has the size {size}. "
            f"Give a height and a width, up to {_LARGEST_SIDE:,}."
        )
    return SourceFormat(shape=(1, *sides), raw=Raw(entry["kind"], (), _positive(entry, "sampling_rate")))


def truth_of(
    entries: Sequence[Entry], label: str | None, within: float | str | None, wrong: str | None
) -> Truth | None:
    """None for classes. A cascade's labels may still turn out to be classes, once they are read."""
    if within is not None and wrong is not None:
        raise InputError("`within` and `wrong` each say what a wrong answer is. Give one.")
    truth = Truth.of_rule(wrong) if wrong else None if within is None else Truth.of_tolerance(within)
    models = [entry for entry in entries if "answer" in entry]
    if graded := [entry for entry in models if "correct" in entry]:
        for entry in (entry for entry in models if "correct" not in entry):
            raise InputError(
                f"{graded[0]['name']!r} has `correct`, and {entry['name']!r} has not. Grade every model."
            )
        if truth or label not in (None, "label"):
            raise InputError(
                "The models' `correct` columns say what is wrong. Drop `label`, `within` and `wrong`."
            )
        return Truth("graded")
    if label is None and len(models) < 2:
        raise InputError(
            "There is no label. Name its column. Only a cascade of two or more models can do without one."
        )
    return replace(truth or Truth(), kind="label" if label else "agreement") if models else truth


def ecg_formats(entries: Sequence[Entry], sampling_rate: float, seconds: float) -> list[SourceFormat]:
    """Each source's format, where the sources list leads."""
    leads = [lead for entry in entries for lead in names_in(entry, "leads")]
    for entry in entries if leads else ():
        if set(entry) - {*_COMMON, "leads"} or not entry.get("leads"):
            raise InputError(
                f"Source {entry['name']!r} must list `leads` and no `columns`, as others list leads."
            )
    if len({lead.casefold() for lead in leads}) < len(leads):
        raise InputError(f"The sources list the leads {', '.join(leads)}. List each once.")
    n_samples = max(round(sampling_rate * seconds), 1)
    listed = [names_in(entry, "leads") for entry in entries] if leads else []
    return [SourceFormat("ecg", (len(own), n_samples), own, {}, sampling_rate, "mV") for own in listed]


def _price_column(entry: Entry) -> str | None:
    return entry["cost"] if "answer" in entry and isinstance(entry.get("cost"), str) else None


def _call(entry: Entry) -> Call:
    def column(key: str) -> str | None:
        if len(names := names_in(entry, key)) > 1 or (key == "answer" and not names):
            raise InputError(f"The {key} of {entry['name']!r} must name one column.")
        return names[0] if names else None

    price = _price_column(entry)
    ceiling = _positive(entry, "max_cost") if price else float(entry.get("cost", 1))
    return Call(column("answer") or "", column("confidence"), price, column("correct"), None, ceiling)


def _positive(entry: Entry, key: str) -> float | None:
    if (given := entry.get(key)) is not None and not (isinstance(given, int | float) and 0 < given < 1e30):
        raise InputError(f"Source {entry['name']!r} has `{key}: {given}`. Give a number above 0.")
    return None if given is None else float(given)
