"""`routecert init`: a first config for a table."""

import math
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from operator import eq
from pathlib import Path

import yaml

from routecert.certify.options import CertificationOptions
from routecert.certify.rare_classes import about_task
from routecert.cli.parsing import DialectFlags
from routecert.errors import InputError
from routecert.readers.arrays import holds_arrays
from routecert.readers.dialect import Dialect
from routecert.readers.names import GAPS, identity, merge_spellings
from routecert.readers.profile import NEGLIGIBLE_REPEATS, Column, count_repeats, profile
from routecert.readers.tables import Table, read_table
from routecert.task import EMPTY_PATTERN, MAX_CLASSES, MAX_SOURCES

_FEW_CASES = 20
_OF_A_MODEL = {
    "conf": "confidence",
    "confidence": "confidence",
    "usd": "cost",
    "price": "cost",
    "cost": "cost",
}
_DRAFT = """\
# Check the lines that have comments, then: routecert fit --config THIS_FILE --run_dir run
data:
  class_path: OwnData
  init_args:
    {data}
policy:
  max_mean_cost: null  # a budget per case, if you have one
certification:
  alpha: {alpha}  # the cap on the error rate among answers"""


def init(table: Path, *, label: str, within: str | None = None, dialect: DialectFlags) -> None:
    """Print a config for your table.

    Args:
        table: CSV, xlsx or Parquet, with a row per case.
        label: The column of the class or the number.
        within: For a number, the largest error of a right answer, such as 500 or 20%.
    """
    if holds_arrays(table):
        raise InputError(
            f"{table} holds arrays, and `init` reads tables. Name each array in a config of your own."
        )
    saved_as = Dialect(**dialect)
    rows = read_table(table, [label], saved_as)
    label = rows.spelling_of(label)
    given = {"data_dir": str(table.absolute()), **asdict(saved_as)}
    data = [f"{key}: {_quoted(value)}" for key, value in given.items() if value]
    data += (
        [f"label: {_quoted(label)}", f"within: {_quoted(within)}"] if within else _label_lines(rows, label)
    )
    columns, models = profile(rows, label), _models_in(rows, label)
    others = [column for column in columns if not column.name.startswith(tuple(f"{own}_" for own in models))]
    data += [*_unit_lines(rows, columns, label), *_source_lines(rows, others, models)]
    draft = _DRAFT.format(data="\n    ".join(data), alpha=CertificationOptions.alpha)
    print(draft, *_question_lines(draft), sep="\n")


def _question_lines(draft: str) -> Iterator[str]:
    """What `fit` would ask of the draft as it stands."""
    from routecert.datamodules import OwnData  # this imports Lightning

    data = OwnData(**yaml.safe_load(draft)["data"]["init_args"])
    cases = data.read()
    questions = data.questions_about(cases) + about_task(cases.task, cases.label, CertificationOptions())
    if questions:
        print(
            f"note: The config ends with {len(questions)} open question(s). Answer before you fit.",
            file=sys.stderr,
        )
        yield "# `fit` stops until these are answered. An option --data.NAME is a key under init_args."
    for question in questions:
        yield from (f"# {_one_line(line)}" for line in question.lines())


def _label_lines(table: Table, label: str) -> Iterator[str]:
    labels = [text for text in table.strings(label) if text.lower() not in GAPS]
    counts = Counter(merge_spellings(labels, "labels", table.path))
    if not 2 <= len(counts) <= MAX_CLASSES or (len(counts) > _FEW_CASES and len(counts) > len(labels) / 2):
        raise InputError(
            f"{label} of {table.path} has {len(counts):,} different values in {len(table):,} rows. Give "
            f"--label a column of 2 to {MAX_CLASSES:,} classes, and not an id. "
            "For a number, say what a right answer is, as in --within 500 or --within 20%, "
            "or give your own rule as data.wrong."
        )
    shown = [f"{_quoted(name)} {n:,}" for name, n in counts.most_common(6)] + ["..."] * (len(counts) > 6)
    yield f"label: {_quoted(label)}  # {', '.join(shown)}"
    if n_unknown := len(table) - len(labels):
        yield f"labelled_only: true  # {n_unknown:,} rows have no label, so the certificate covers the others"
    if (rarest := counts.most_common()[-1])[1] < _FEW_CASES:
        yield f"# The class {_quoted(rarest[0])} has only {rarest[1]} cases. `classes` can merge it."


def _unit_lines(table: Table, columns: list[Column], label: str) -> Iterator[str]:
    if units := [column for column in columns if column.use == "unit"]:
        yield f"unit: {_quoted(units[0].name)}  # {units[0].remark}: its rows do not count as independent"
        yield from (f"# unit: {_quoted(other.name)}  # or this: {other.remark}" for other in units[1:])
        return
    yield "# unit: COLUMN  # set it if one patient, subject or site can have several rows"
    if not (n_repeats := count_repeats(table, columns, label)):
        return
    must_choose = n_repeats > NEGLIGIBLE_REPEATS * len(table)
    found = f"{n_repeats:,} of {len(table):,} rows repeat another."
    yield f"# {found} {'You must choose:' if must_choose else 'They count once, unless you choose:'}"
    yield "# identical_rows: separate  # different cases that happen to agree"
    yield "# identical_rows: one_unit  # copies of one record"
    if must_choose:
        print(f"note: {found} Choose `identical_rows` in the config before you fit.", file=sys.stderr)


def _models_in(table: Table, label: str) -> list[str]:
    """Each has a column NAME_answer that is often the label, and a confidence or a price beside it."""
    names = [name.removesuffix("_answer") for name in table.columns if name.endswith("_answer")]
    labels = list(map(identity, table.strings(label)))
    return [
        name
        for name in names
        if _keys_of(table, name)
        and sum(map(eq, labels, map(identity, table.strings(f"{name}_answer")))) > len(labels) / 10
    ]


def _keys_of(table: Table, model: str) -> dict[str, str]:
    return {key: f"{model}_{end}" for end, key in _OF_A_MODEL.items() if f"{model}_{end}" in table.columns}


def _model_lines(table: Table, models: Sequence[str]) -> Iterator[str]:
    for name in models:
        keys = {"name": name, "answer": f"{name}_answer", **_keys_of(table, name)}
        listed = ", ".join(f"{key}: {_quoted(own)}" for key, own in keys.items()) + ", cost: 1" * (
            "cost" not in keys
        )
        yield f"  - {{{listed}}}  # a model, whose other columns are left out"


def _source_lines(table: Table, columns: Sequence[Column], models: Sequence[str]) -> Iterator[str]:
    inputs = [column for column in columns if column.use in ("number", "category")]
    left_out = [
        f"{_quoted(column.name)} ({_one_line(column.remark)})" for column in columns if column.use == "none"
    ]
    raw = [column for column in columns if column.use in ("text", "audio", "image")][: MAX_SOURCES // 2]
    if not inputs and not raw and not models:
        raise InputError(f"{table.path} has no column of numbers or categories. {'; '.join(left_out[:5])}")
    if categories := [column.name for column in inputs if column.use == "category"]:
        yield f"categorical: {_listed(categories)}"
    yield "sources:  # set the prices, and join what is bought together: {name: blood, columns: [hb, crp]}"
    yield from _model_lines(table, models)
    size, names = math.ceil(len(inputs) / max(MAX_SOURCES - len(raw) - len(models), 1)) or 1, set(models)
    groups = [inputs[start : start + size] for start in range(0, len(inputs), size)]
    for group in groups + [[column] for column in raw]:
        own = [column.name for column in group]
        name = (own[0] if len(own) == 1 else f"{own[0]} to {own[-1]}").replace("+", " plus ").strip()
        while name in names or name == EMPTY_PATTERN:
            name += "_"
        names.add(name)
        listed = "" if own == [name] else f", columns: {_listed(own)}"
        listed += f", kind: {group[0].use}" * (group[0] in raw)
        remark = f"  # {group[0].remark}" if len(own) == 1 and group[0].remark else ""
        yield f"  - {{name: {_quoted(name)}{listed}, cost: 1}}{remark}"
    yield from (f"# Left out: {column}" for column in left_out)


def _quoted(name: str) -> str:
    if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and yaml.safe_load(name) == name:
        return name
    return yaml.safe_dump(name, default_style='"', allow_unicode=True, width=math.inf).strip()


def _listed(names: Sequence[str]) -> str:
    return f"[{', '.join(map(_quoted, names))}]"


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
