"""A bundle for atrial fibrillation from PTB-XL, at a second hospital: as it is, and recertified.

    python benchmarks/second_site.py BUNDLE RECORDS [--resplits 50] [--ways kept replanned]

RECORDS holds WFDB records of PhysioNet's ecg-arrhythmia set, with their `#Dx:` codes.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas
import torch
import wfdb
from scipy import signal, stats

sys.path.insert(0, str(Path(__file__).parents[1]))

from routecert.data.live import Reading
from routecert.deploy import Bundle, Monitor, recertify
from routecert.deploy.predict import predict_files
from routecert.errors import InputError
from routecert.networks.reference import ReferenceNetwork
from routecert.readers.ecg import Record, find_records

FIBRILLATION, ILL, WELL = "164889003", "AFIB", "no AFIB"
WAYS = {"kept": {}, "replanned": {"replan": True}}


def encode_each_case_once() -> None:
    """The encoders take most of the time, and no resplit changes their output."""
    encode, known = ReferenceNetwork.encode, {}

    def remembered(network: ReferenceNetwork, name: str, sources: Mapping[str, torch.Tensor]) -> torch.Tensor:
        keys = [(name, hash(row.numpy().tobytes())) for row in sources[name]]
        if not all(key in known for key in keys):
            known.update(zip(keys, encode(network, name, sources).numpy(), strict=True))
        return torch.from_numpy(np.stack([known[key] for key in keys]))

    ReferenceNetwork.encode = remembered


def figures(routes: pandas.DataFrame, label: np.ndarray, bundle: Bundle) -> dict[str, float]:
    """`excess` marks a pattern, or the misses, over the cap by an exact one-sided test at 5%."""
    options, answered = bundle.certificate.options, (routes.status == "answered").to_numpy()
    wrong, ill = answered & (routes.prediction.fillna("").to_numpy() != label), label == ILL
    counts = pandas.Series(wrong[answered]).groupby(routes.pattern.to_numpy()[answered]).agg(["sum", "size"])
    tails = [*stats.binom.sf(counts["sum"] - 1, counts["size"], options.alpha)]
    tails.append(stats.binom.sf(wrong[ill].sum() - 1, ill.sum(), options.miss_cap[ILL]))
    return {
        "answered": answered.mean(),
        "cost": routes.cost.mean() / bundle.task.full_cost,
        "wrong": wrong.sum() / answered.sum() if answered.any() else np.nan,
        **{f"wrong at {name}": own["sum"] / own["size"] for name, own in counts.iterrows()},
        "missed": wrong[ill].mean(),
        "excess": float(min(tails) < 0.05),
    }


def show(title: str, found: Mapping[str, float]) -> None:
    print(f"{title}: {', '.join(f'{name} {value:.1%}' for name, value in found.items())}", flush=True)


def as_it_is(bundle: Bundle, folder: Path, labels: pandas.Series) -> pandas.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        start, tally = (
            time.perf_counter(),
            predict_files(bundle, [folder], Path(scratch, "r.csv"), Reading(), ()),
        )
        print(f"{tally.statuses.total() / (time.perf_counter() - start):.0f} records per second: {tally}")
        routes = pandas.read_csv(Path(scratch, "r.csv"), keep_default_na=False, index_col="case_id")
    routes, monitor = routes.loc[labels.index], Monitor(bundle.certificate)
    show("As it is", figures(routes, labels.to_numpy(), bundle))
    for case in routes.itertuples():
        monitor.see_row(case.Index, case.pattern, case.entry, case.prediction, case.reason)
        monitor.see_result(case.Index, labels[case.Index])
    print(*monitor.risk.items(), *monitor.mix.items(), sep="\n")
    return routes


def by_fourier(path: Path, bundle: Bundle) -> dict[str, np.ndarray]:
    """Read by wfdb, and reduced to 100 Hz in the frequency domain."""
    read = wfdb.rdrecord(str(path))
    leads = dict(zip(read.sig_name, signal.resample(read.p_signal, 1000).T, strict=True))
    return {s.name: np.stack([leads[lead] for lead in s.format.channels]) for s in bundle.task.sources}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("records", type=Path)
    parser.add_argument("--resplits", type=int, default=50)
    parser.add_argument("--ways", nargs="*", choices=list(WAYS), default=list(WAYS))
    options = parser.parse_args()
    bundle, paths, cases = Bundle.load(options.bundle), find_records([options.records]), {}
    for name, record in ((name, Record(path)) for name, path in paths.items()):
        with suppress(InputError):
            cases[name] = {s.name: record.leads(s.format.channels, 100, 1000) for s in bundle.task.sources}
            cases[name]["label"] = ILL if FIBRILLATION in record.codes else WELL
    arrays = {key: np.stack([case[key] for case in cases.values()]) for key in (*bundle.task.names, "label")}
    routes = as_it_is(bundle, options.records, pandas.Series(arrays["label"], list(cases)))

    reduced = [by_fourier(paths[name], bundle) for name in cases]
    other = bundle.predict({name: np.stack([own[name] for own in reduced]) for name in bundle.task.names})
    same = {
        f"same {c}": (other[c].fillna("").to_numpy() == routes[c].to_numpy()).mean()
        for c in ("route", "prediction")
    }
    show("With another resampler", same)

    encode_each_case_once()
    for way in options.ways:
        rows = []
        for seed in range(options.resplits):
            order = np.random.default_rng(seed).permutation(len(cases))
            given, rest = (
                {key: own[half] for key, own in arrays.items()} for half in (order[::2], order[1::2])
            )
            with tempfile.TemporaryDirectory() as scratch:
                # Through a link, so that these tries are not counted beside the bundle.
                (old := Path(scratch, "old")).symlink_to(options.bundle.resolve())
                recertify(old, given, Path(scratch, "new"), seed=seed, **WAYS[way])
                new = Bundle.load(Path(scratch, "new"))
                rows.append(figures(new.predict(rest), rest["label"], new))
        table = pandas.DataFrame(rows)
        show(f"Recertified, {way}", table.mean().to_dict() | {"deviation of answered": table.answered.std()})


if __name__ == "__main__":
    main()
