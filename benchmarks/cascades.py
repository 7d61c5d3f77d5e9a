"""Cascades on seven logs of real models, against one model and against a tuned threshold between two.

    python benchmarks/cascades.py DATA [--logs yelp] [--splits 11] [--parts rows speakers agreement speed]

DATA holds cascades/ and tables/. `agreement` needs `pip install bargain`.
"""

import argparse
import sys
import tempfile
import time
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas
import yaml

sys.path.insert(0, str(Path(__file__).parents[1]))

import routecert
from benchmarks.planned import SPLITS, Planned, rival_answered
from routecert.certify import CertificationOptions
from routecert.deploy import Bundle

# The cap and the mean cost.
LOGS = {
    "yelp": (0.03, 1),
    "imdb": (0.1, 1.2),
    "ferplus": (0.15, 5),
    "fluent": (0.02, 15),
    "command": (0.03, 15),
    "audiomnist": (0.01, 10),
    "mmlu_pro": (0.15, 2),
}
INVENTED_PRICES = {
    "Meta-Llama-3_1-8B-Instruct": 0.2,
    "gemini-1.5-flash-002": 0.3,
    "DeepSeek-Coder-V2": 0.6,
    "Meta-Llama-3_1-70B-Instruct": 0.9,
    "gemini-1.5-pro-002": 5,
}
SEPARATE = {"independent_rows": True, "identical_rows": "separate"}
TRAINING = ("reference", "completion", "tuning")


def log_of(name: str, data: Path) -> tuple[pandas.DataFrame, list[dict]]:
    frame, listed = (
        pandas.read_parquet(data / "cascades" / f"{name}.parquet"),
        pandas.read_csv(data / "cascades/prices.csv"),
    )
    prices = dict(listed[listed.task == name][["api", "usd_per_10k"]].to_numpy()) or INVENTED_PRICES
    sources = [{"name": model, "answer": f"{model}_answer", "cost": price} for model, price in prices.items()]
    return frame, [
        own | ({"confidence": column} if (column := f"{own['name']}_conf") in frame else {})
        for own in sources
    ]


def replies(frame: pandas.DataFrame, source: dict) -> tuple[np.ndarray, np.ndarray]:
    """Each row's confidence, as a rank from 0 to 1, and whether the model is right."""
    confidence = (
        frame[source["confidence"]].rank(pct=True).to_numpy()
        if "confidence" in source
        else np.full(len(frame), 0.5)
    )
    return confidence, (frame[source["answer"]] == frame.label).fillna(False).to_numpy(bool)


def answerable(confidence: np.ndarray, correct: np.ndarray, alpha: float) -> int:
    """How many of these cases a cutoff could answer, with a margin as a test would leave."""
    _, rank = np.unique(-confidence, return_inverse=True)
    n, errors = np.bincount(rank).cumsum(), np.bincount(rank, ~correct).cumsum()
    return int(n[errors <= alpha * n - 2 * np.sqrt(alpha * n)].max(initial=0))


def rivals(frame, sources, alpha: float, aim: float, rows: np.ndarray) -> list[tuple]:
    """The best single model and the best threshold within the cost, as patterns, confidences and grades."""
    singles = [(np.zeros(len(frame)), *replies(frame, own)) for own in sources if own["cost"] <= aim]
    pairs = []
    for first, second in permutations(sources, 2):
        (sure, right), (then_sure, then_right) = replies(frame, first), replies(frame, second)
        most = min((aim - first["cost"]) / second["cost"], 1)
        for share in np.linspace(most / 8, most, 8) if most > 0 else ():
            passed_on = sure < np.quantile(sure[rows], share)
            pairs.append(
                (passed_on, np.where(passed_on, then_sure, sure), np.where(passed_on, then_right, right))
            )

    def score(rival: tuple) -> int:
        pattern, sure, right = (own[rows] for own in rival)
        return sum(
            answerable(sure[pattern == end], right[pattern == end], alpha) for end in np.unique(pattern)
        )

    return [max(own, key=score) for own in (singles, pairs) if own]


def with_labels(name: str, data: Path, split: int, by_speaker: bool) -> dict:
    (frame, sources), (alpha, aim) = log_of(name, data), LOGS[name]
    who, options = (
        {"unit": "speaker"} if by_speaker else {"independent_rows": True},
        CertificationOptions(alpha),
    )
    planned = Planned(frame, options, sources=sources, split_seed=split, **who)
    ours, rows = planned.mean(cases := planned.routed(max_mean_cost=aim)), planned.rows(*TRAINING)
    rival = max(rival_answered(cases, options, *own) for own in rivals(frame, sources, alpha, aim, rows))
    found = {"rival": rival, "ours": ours["answered_fraction"], "lead": ours["answered_fraction"] - rival}
    found |= {"spend of the aim": ours["mean_cost"] / aim, "wrong": ours["selective_risk"]}
    if by_speaker:
        return found
    best = max(sources, key=lambda own: replies(frame, own)[1][rows].mean())
    alone = rival_answered(cases, options, np.zeros(len(frame)), *replies(frame, best))
    matched = planned.mean(planned.routed(min_answered=min(alone + 0.01, 1))) if alone else {}
    found |= {"best model alone": alone, "we match it with": matched.get("answered_fraction")}
    return found | {"of its price": matched.get("mean_cost", np.nan) / best["cost"]}


def with_no_labels(name: str, data: Path, split: int) -> dict:
    """Both must agree with the dearest model as often. Our declined cases go to it, and pay for that.

    Of five aims, we take the one whose forecast of that whole spend is least.
    """
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    (frame, sources), alpha = log_of(name, data), LOGS[name][0]
    frame, dearest = frame.drop(columns="label"), max(sources, key=lambda own: own["cost"])
    options = CertificationOptions(alpha, target="reference")
    planned = Planned(frame, options, sources=sources, label=None, split_seed=split, independent_rows=True)
    plans = [planned.routed(max_mean_cost=share * dearest["cost"]) for share in (0.3, 0.5, 0.7, 0.85, 1)]
    cases = min(plans, key=lambda own: own.policy.forecast[0] - own.policy.forecast[1] * dearest["cost"])
    ours = planned.mean(cases)
    spend = ours["mean_cost"] + (1 - ours["answered_fraction"]) * dearest["cost"]
    held_out = cases.case_id[np.isin(cases.role, ("calibration", "evaluation"))].astype(int) - 1
    truth, theirs = frame[dearest["answer"]].fillna("").astype(str).to_numpy(), []
    for cheap in (own for own in sources if own is not dearest):
        said, sure = (
            frame[cheap["answer"]].fillna("").astype(str).to_numpy(),
            replies(frame.assign(label=0), cheap)[0],
        )
        proxy, oracle = Proxy(verbose=False), Oracle(verbose=False)
        proxy.proxy_func = lambda row, said=said, sure=sure: (said[row], sure[row])
        oracle.oracle_func = lambda row, answer: (truth[row] == answer, truth[row])
        answers, used = BARGAIN_A(proxy, oracle, 1 - alpha, options.delta, verbose=False, seed=split).process(
            held_out, True
        )
        theirs.append(
            (cheap["cost"] + np.mean(used) * dearest["cost"], np.mean(np.array(answers) != truth[held_out]))
        )
    found = {
        "our spend": spend / dearest["cost"],
        "we differ": ours["selective_risk"] * ours["answered_fraction"],
    }
    return found | {"BARGAIN's spend": min(theirs)[0] / dearest["cost"], "it differs": min(theirs)[1]}


def speed(data: Path) -> None:
    """CPU time of `fit` beside that on `adult`, and what the loop adds to calls that take no time."""
    frame, sources = log_of("command", data)
    adult = yaml.safe_load((data / "tables/adult.yaml").read_text())["data"]["init_args"]
    adult = {"label": adult["label"], "sources": adult["sources"], **SEPARATE}
    with tempfile.TemporaryDirectory() as folder:
        fits = {
            "adult": (pandas.read_csv(data / "tables/adult.csv"), adult | {"max_mean_cost": 5}),
            "command": (
                frame.sample(25_000, random_state=0),
                {"label": "label", "sources": sources, "alpha": 0.03, "max_mean_cost": 15, **SEPARATE},
            ),
        }
        for name, (cases, options) in fits.items():
            start = time.process_time()
            run = routecert.fit(cases, run_dir=Path(folder, name), **options)
            print(f"fit on {len(cases):,} rows of {name}: {time.process_time() - start:.0f} s")
        run.export(Path(folder, "bundle"))
        bundle, calls = Bundle.load(Path(folder, "bundle")), []

    def model(source: dict):
        return lambda row: calls.append(1) or (row[source["answer"]], row[source["confidence"]])

    models, rows = {own["name"]: model(own) for own in sources}, frame[:2000].to_dict("records")
    start = time.perf_counter()
    for row in rows:
        bundle.answer(row, models)
    spent = 1000 * (time.perf_counter() - start)
    print(
        f"The loop adds {spent / len(calls):.1f} ms to a call, and {spent / len(rows):.1f} ms to a request."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--splits", nargs="+", type=int, default=SPLITS)
    parser.add_argument("--parts", nargs="+", default=["rows", "speakers", "agreement", "speed"])
    given = parser.parse_args()
    for part in given.parts:
        if part == "speed":
            speed(given.data)
            continue
        names = [
            name for name in given.logs if part != "speakers" or "speaker" in log_of(name, given.data)[0]
        ]
        for name in names:
            found = (
                pandas.DataFrame(
                    with_no_labels(name, given.data, split)
                    if part == "agreement"
                    else with_labels(name, given.data, split, part == "speakers")
                    for split in given.splits
                )
                .astype(float)
                .mean()
            )
            if name == names[0]:
                print(f"\n| {part} | {' | '.join(found.index)} |\n{'|---' * (len(found) + 1)}|")
            print(f"| `{name}` | {' | '.join(f'{own:.1%}' for own in found)} |", flush=True)


if __name__ == "__main__":
    main()
