"""Ordinary tables from the frame to the served answer: each gets its question, and then a true certificate.

    python benchmarks/validity_questions.py [--repeats 30] [--parts worlds tries clean speed]

A certificate is false if, in service, a pattern errs more than α or over a fifth of the ill are told "well",
by more than two standard errors of the served sample.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas

sys.path.insert(0, str(Path(__file__).parents[1]))

import routecert
from benchmarks.ordinary_worlds import SOURCES, WORLDS, World, clean
from routecert.certify import CertificationOptions, certify_table
from routecert.certify.rare_classes import about_labels
from routecert.data.questions.asking import OpenQuestions, Question
from routecert.datamodules import OwnData
from routecert.readers.frames import Frame

ALPHA, MISS_CAP = 0.1, 0.2


def asked(world: World, seed: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        try:
            table = world.draw(np.random.default_rng(seed), False)
            routecert.fit(table, "y", SOURCES, run_dir=Path(folder, "run"), **world.options)
        except OpenQuestions as error:
            return str(error)
    return ""


def served(world: World, answer: dict, seed: int) -> tuple[bool, float]:
    """Whether the certificate is false or misleads, and the share of cases that it answers."""
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        options = {**world.options, **answer, "run_dir": Path(folder, "run")}
        run = routecert.fit(world.draw(rng, False), "y", SOURCES, **options)
        told = run.predict((new := world.draw(rng, True)).drop(columns="y"))
    wrong = (told.prediction != new.y).fillna(False).astype(bool)
    shares = [(own, ALPHA) for _, own in wrong[told.status == "answered"].groupby(told.entry)]
    shares += [(wrong[new.y == 1], MISS_CAP)] * ("miss_cap" in options)
    is_false = any(own.mean() > cap + 2 * (cap * (1 - cap) / len(own)) ** 0.5 for own, cap in shares)
    return is_false, (told.status == "answered").mean()


def worlds(repeats: int) -> None:
    print(
        "| World | Asked | False, if it is ignored | False, once answered | Answered |\n" + "|---" * 5 + "|"
    )
    for name, world in WORLDS.items():
        cells = ["", ""]
        if world.asks:
            cells[0] = f"{np.mean([world.asks in asked(world, seed) for seed in range(repeats)]):.0%}"
            cells[1] = (
                f"{np.mean([served(world, world.wrong_answer, s)[0] for s in range(repeats // 5)]):.0%}"
            )
        false, answered = np.mean([served(world, world.answer, seed) for seed in range(repeats)], axis=0)
        print(f"| {name} | {' | '.join(cells)} | {false:.0%} | {answered:.0%} |", flush=True)


def best_of_ten(seed: int, looks: int) -> tuple[bool, float]:
    """Ten models that all err 10.2% face one calibration set. Whether any passes, and the last claim."""
    rng, passed = np.random.default_rng(seed), False
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(10):
            table = ["lab"] * 300, np.ones(300), rng.random(300) > 0.102
            certificate = certify_table(*table, out=folder, looks=looks)
            passed |= certificate.patterns[0].status == "certified"
    return passed, certificate.guarantee["probability"]


def tries(repeats: int) -> None:
    for looks in (1, 10):
        false, claimed = np.mean([best_of_ten(seed, looks) for seed in range(5 * repeats)], axis=0)
        print(f"The best of ten tries, with looks={looks}: {false:.0%} false, at a stated {claimed:.0%}.")


def questions_about(table: pandas.DataFrame, sources: list[dict]) -> list[Question]:
    texts = [source["name"] for source in sources if table[source["name"]].dtype.kind in "OUT"]
    data = OwnData(sources=sources, label="y", categorical=texts)
    data.use_frame(Frame(table))
    cases = data.read()
    return data.questions_about(cases) + about_labels(cases.task.classes, cases.label, CertificationOptions())


def false_alarms(n_tables: int) -> list[str]:
    """What clean tables are asked. One whose commonest class does meet α is not clean, and is drawn again."""
    rng, found = np.random.default_rng(2), []
    while len(found) < n_tables:
        table, sources = clean(rng)
        if table.y.value_counts(normalize=True).max() < 1 - ALPHA:
            found.append(" ".join(f"{own.text} {own.evidence}" for own in questions_about(table, sources)))
    return list(filter(None, found))


def clean_tables(repeats: int) -> None:
    print(f"{len(found := false_alarms(200))} of 200 clean tables get a question.", *found, sep="\n")


def speed(repeats: int) -> None:
    """Half of the columns are whole numbers that repeat, and a fifth are not used."""
    rng, n = np.random.default_rng(0), 100_000
    values = rng.normal(size=(n, 3)) @ rng.normal(size=(3, 50)) + rng.normal(size=(n, 50))
    values[:, ::2] = (20 * values[:, ::2]).round()
    table = pandas.DataFrame(values).add_prefix("x").assign(y=values[:, 1] + rng.normal(size=n) > 0)
    data = OwnData(sources=[{"name": f"x{index}"} for index in range(40)], label="y")
    data.use_frame(Frame(table))
    cases, start = data.read(), time.process_time()
    found = data.questions_about(cases)
    print(
        f"The checks on {n:,} rows × 50 columns: {time.process_time() - start:.1f} s, {len(found)} questions."
    )


def main() -> None:
    parts = {"worlds": worlds, "tries": tries, "clean": clean_tables, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=30, help="fits per world")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.repeats)


if __name__ == "__main__":
    main()
