"""Which ECG leads finished PTB-XL runs buy, over 50 resplits of folds 9 and 10. No run is changed.

    python benchmarks/ptbxl.py RUN... [--variants] [--age_and_sex]

The runs are seeds of one config. --variants plans again over their encoders, with a cap on misses and, for
single leads, with each chest lead at 1.
"""

import argparse
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.finished import router_of
from routecert.cases import RoutedCases
from routecert.certify import CertificationOptions, load_run
from routecert.cli.configuration import Configuration
from routecert.run_folder import RunFolder
from routecert.study.resplits import resplit

ROLES = ("tuning", "calibration", "evaluation")
CHEST = [f"V{number}" for number in range(1, 7)]
Routed = tuple[RoutedCases, CertificationOptions]


def print_row(title: str, seeds: list[Routed]) -> None:
    results = [resplit([cases], options) for cases, options in seeds]
    answered, cost, wrong = (
        np.array([result.mean[name] for result in results])
        for name in ("answered_fraction", "mean_cost", "selective_risk")
    )
    ill = [next(o for o in r.true_classes if o.true_class == seeds[0][0].task.classes[1]) for r in results]
    held_out = [cases.take(np.isin(cases.role, ROLES[1:])) for cases, _ in seeds]
    bought = {
        name: np.mean([(cases.terminal >> index & 1).mean() for cases in held_out])
        for index, name in enumerate(held_out[0].task.names)
    }
    leads = ", ".join(
        f"{name} {share:.0%}" for name, share in bought.items() if share > 0.005 and name != "I"
    )
    spread = f" ({100 * answered.min():.1f} to {100 * answered.max():.1f})" * (len(seeds) > 1)
    missed, declined = np.mean([(own.wrong_fraction, own.declined_fraction) for own in ill], axis=0)
    shares = " | ".join(f"{share:.1%}" for share in (wrong.mean(), missed, declined))
    print(f"| {title} | {leads or 'none'} | {answered.mean():.1%}{spread} | {cost.mean():.2f} | {shares} |")


def encode_once(encoded: dict, encode, role: str, index: int, batches):
    """The encoders take most of the time, and no setting changes their output."""
    if (role, index) not in encoded:
        encoded[role, index] = encode(role, index, batches)
    return encoded[role, index]


def variants_of(run: Path) -> dict[str, Routed]:
    changes, encoded, found = {"With `ptbxl_screen`": ["--config=ptbxl_screen"]}, {}, {}
    if "V1" in load_run(RunFolder(run))[1][0].task.names:
        changes["With each chest lead at 1"] = [f"--data.costs={dict.fromkeys(CHEST, 1)}"]
    for title, flags in changes.items():
        pipeline = Configuration("certify", [f"--run_dir={run}", *flags]).pipeline()
        router = router_of(pipeline, pipeline.policy)
        router._encode = partial(encode_once, encoded, router._encode)
        (cases,) = router.route(router.tune(pipeline.certification, [pipeline.policy]), ROLES)
        found[title] = cases, pipeline.certification
    return found


def with_age_and_sex(run: Path, routed: Routed, use: bool) -> tuple[Routed, dict[str, float]]:
    """At the same routes, each pattern's logit is refitted on the tuning cases, with or without the two."""
    cases, folder = routed[0], Path(Configuration("test", [f"--run_dir={run}"]).pipeline().data.data_dir)
    people = pandas.read_csv(folder / "ptbxl_database.csv", index_col="ecg_id").loc[cases.case_id.astype(int)]
    logit = special.logit(cases.probabilities[:, 1].clip(1e-6, 1 - 1e-6))
    inputs = np.column_stack([logit, people.age.clip(upper=90) / 20, people.sex])[:, : 3 if use else 1]
    probabilities, areas = cases.probabilities.copy(), {}
    for pattern in np.unique(cases.terminal).tolist():
        here = (cases.terminal == pattern) & np.isfinite(logit)
        learns, tested = (here & np.isin(cases.role, roles) for roles in (ROLES[:1], ROLES[1:]))
        if len(set(cases.label[learns])) > 1:
            probabilities[here] = (
                LogisticRegression().fit(inputs[learns], cases.label[learns]).predict_proba(inputs[here])
            )
            areas[cases.task.pattern_name(pattern)] = roc_auc_score(
                cases.label[tested], probabilities[tested, 1]
            )
    return (replace(cases, probabilities=probabilities), routed[1]), areas


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--variants", action="store_true")
    parser.add_argument("--age_and_sex", action="store_true")
    options = parser.parse_args()
    stored = (load_run(RunFolder(run)) for run in options.runs)
    own = [(cases, certificate.options) for certificate, (cases,) in stored]
    print("| Setting | Buys, beyond lead I | Answered | Cost | Wrong | Ill, missed | Ill, declined |")
    print("|---" * 7 + "|")
    print_row(own[0][0].task.classes[1], own)
    for use in (False, True) if options.age_and_sex else ():
        seeds, areas = zip(*map(partial(with_age_and_sex, use=use), options.runs, own), strict=True)
        print_row(f"Refitted {'with' if use else 'without'} age and sex", list(seeds))
        print("AUC among those who end at each pattern:", pandas.DataFrame(areas).mean().round(3).to_dict())
    found = list(map(variants_of, options.runs)) if options.variants else [{}]
    for title in found[0]:
        print_row(title, [seed[title] for seed in found])


if __name__ == "__main__":
    main()
