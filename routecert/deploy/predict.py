"""Routing files through a bundle, one case at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from routecert.deploy.bundle import Bundle
from routecert.deploy.files import FileCase, read_cases
from routecert.deploy.manifest import short_id
from routecert.deploy.steps import Acquire, Answer
from routecert.errors import InputError
from routecert.readers.tables import write_csv

_VERDICT = ("status", "prediction", "confidence", "pattern", "route", "cost", "entry", "reason")


def predict(
    bundle: Bundle, files: Sequence[Path], out: Path, id_column: str | None, unavailable: Sequence[str]
) -> Counter[object]:
    """Write one row per case, and count them by status."""
    bundle.task.pattern_of(unavailable)
    totals: Counter[object] = Counter()

    def rows() -> Iterator[tuple[object, ...]]:
        for case in tqdm(read_cases(files, bundle.task, id_column), "Predicting", unit="case", delay=1):
            verdict = _verdict(bundle, case, (*case.unavailable, *unavailable))
            totals[verdict[0]] += 1
            yield case.case_id, *verdict, short_id(bundle.id)

    write_csv(out, ("case_id", *_VERDICT, "bundle"), rows())
    return totals


def _verdict(bundle: Bundle, case: FileCase, absent: Sequence[str]) -> tuple[object, ...]:
    try:
        end = bundle.step(case.sources, unavailable=absent, start=case.start, case_id=case.case_id)
    except InputError as error:
        raise InputError(str(error) if case.where in str(error) else f"{case.where}: {error}") from None
    assert not isinstance(end, Acquire), "every source is at hand or unavailable"
    route = end.pattern, " > ".join("+".join(group) for group in end.route), round(end.cost, 9)
    if isinstance(end, Answer):
        return "answered", end.prediction, round(end.confidence, 6), *route, end.certificate.title, ""
    return "declined", "", "", *route, "", end.reason
