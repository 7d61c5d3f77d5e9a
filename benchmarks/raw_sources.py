"""Texts, clips and images as sources, and a number as the answer, each against the best fixed subset.

    python benchmarks/raw_sources.py DATA WORK [--parts clothing e5 spoken fashion diamonds encoder]

DATA holds media/ and tables/. `fashion` needs Debian's dataset-fashion-mnist, and `diamonds` needs
`pip install mapie`. `e5` and `encoder` download intfloat/e5-small-v2.
"""

import argparse
import gzip
import os
import sys
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas
import soundfile
from PIL import Image
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import cross_val_predict

CHECKOUT = Path(__file__).parents[1]
sys.path.insert(0, str(CHECKOUT))

import routecert  # noqa: E402
from benchmarks.planned import N_RESPLITS, SPLITS, Planned, rival_answered  # noqa: E402
from benchmarks.rival import Rival  # noqa: E402
from benchmarks.tables import FASHION  # noqa: E402
from benchmarks.timing import timed  # noqa: E402
from routecert.certify import CertificationOptions  # noqa: E402
from routecert.data.raw.pretrained import Embedder, locate  # noqa: E402
from routecert.data.raw.values import Cells  # noqa: E402
from routecert.deploy import Bundle  # noqa: E402
from routecert.study.resplits import redrawn_roles  # noqa: E402

E5, N_REVIEWS, N_IMAGES, RATE = "intfloat/e5-small-v2", 12_000, 6000, 8000
SEPARATE = {"identical_rows": "separate", "independent_rows": True}
LIKES = {"label": "Recommended IND", **SEPARATE}
TITLE = {"name": "Title", "kind": "text", "mandatory": True}
REVIEW = {"name": "Review Text", "kind": "text", "cost": 9}
DIAMONDS = [
    {"name": "carat", "mandatory": True},
    {"name": "size", "columns": ["depth", "table", "x", "y", "z"]},
    *({"name": name, "cost": cost} for name, cost in (("cut", 2), ("color", 3), ("clarity", 5))),
]


def on_features(planned: Planned, cases, aim: float) -> dict:
    rival = Rival(planned.data, aim)
    roles = (dict(zip(cases.case_id, own, strict=True)) for own in redrawn_roles(cases, N_RESPLITS, 0))
    return {"rival": np.mean([rival.answered(own, planned.options) for own in roles])}


def measure(name: str, frame, alpha: float, aim: float, rivals=on_features, **data) -> None:
    rows = []
    for split in SPLITS:
        planned = Planned(frame, CertificationOptions(alpha), split_seed=split, **data)
        mean = planned.mean(cases := planned.routed(max_mean_cost=aim))
        row = {"answered": mean["answered_fraction"], "wrong": mean["selective_risk"]}
        rows.append(
            row | {"of the full cost": mean["mean_cost"] / cases.task.full_cost} | rivals(planned, cases, aim)
        )
    found = pandas.DataFrame(rows).mean()
    print(f"{name}: {', '.join(f'{key} {value:.1%}' for key, value in found.items())}", flush=True)


def reviews(data: Path) -> pandas.DataFrame:
    """Those that have a title and a text."""
    frame = pandas.read_parquet(data / "media/clothing.parquet").dropna(subset=["Title", "Review Text"])
    return frame.sample(N_REVIEWS, random_state=0)[["Title", "Review Text", "Recommended IND"]]


def clothing(data: Path, work: Path) -> None:
    measure("Titles", reviews(data), 0.05, 1, sources=[TITLE], **LIKES)
    measure("Titles and reviews", reviews(data), 0.05, 3, sources=[TITLE, REVIEW], **LIKES)


def e5(data: Path, work: Path) -> None:
    measure("Titles, with e5", reviews(data), 0.05, 1, sources=[TITLE | {"pretrained": E5}], **LIKES)


def spoken(data: Path, work: Path) -> None:
    clips, rows = pandas.read_parquet(data / "media/spoken_digits.parquet"), []
    for row, (samples, label) in enumerate(zip(clips.mulaw, clips.label, strict=True)):
        level = (np.frombuffer(samples, np.int8) if isinstance(samples, bytes) else samples) / 127
        parts = np.split(np.sign(level) * (256 ** abs(level) - 1) / 255, [RATE // 4])
        rows.append({"label": label})
        for name, wave in zip(("start", "rest"), parts, strict=True):
            # A clip that is over by then has no rest.
            rows[-1][name] = f"{row}-{name}.wav" if len(wave) else None
            soundfile.write(work / f"{row}-{name}.wav", wave, RATE)
    sources = [{"name": "start", "kind": "audio", "mandatory": True}, {"name": "rest", "kind": "audio"}]
    given = {"sources": sources, "media_dir": str(work), "missing": "unavailable"}
    measure("Spoken digits", pandas.DataFrame(rows), 0.05, 1.36, **given)


def fashion(data: Path, work: Path) -> None:
    images, labels = (
        np.frombuffer(
            gzip.decompress((FASHION / f"train-{name}-ubyte.gz").read_bytes()), np.uint8, offset=skip
        )
        for name, skip in (("images-idx3", 16), ("labels-idx1", 8))
    )
    images, paths = images.reshape(-1, 28, 28)[:N_IMAGES], [str(work / f"{n}.png") for n in range(N_IMAGES)]
    for pixels, path in zip(images, paths, strict=True):
        Image.fromarray(pixels).save(path)
    for name, cells in (("arrays", images), ("files", paths)):
        cases, source = {"photo": cells, "y": labels[:N_IMAGES]}, {"name": "photo", "kind": "image"}
        found = routecert.fit(cases, "y", [source], run_dir=work / name).certificate.evaluation
        answered, wrong = found["answered_fraction"], found["selective_risk"]
        print(f"Fashion, from {name}: answered {answered:.2%}, wrong {wrong:.2%}", flush=True)


def diamonds(data: Path, work: Path) -> None:
    from mapie.regression import ConformalizedQuantileRegressor
    from sklearn.ensemble import GradientBoostingRegressor

    frame = pandas.read_parquet(data / "tables/diamonds.parquet")
    price, graded = frame.price.to_numpy(float), ["cut", "color", "clarity"]
    coded = frame.assign(**{name: frame.groupby(name).ngroup() for name in graded})

    def rivals(planned: Planned, cases, aim: float) -> dict:
        learns, tunes = planned.rows("reference", "completion"), planned.rows("tuning")
        subsets = [(DIAMONDS[0], *own) for size in range(1, 5) for own in combinations(DIAMONDS[1:], size)]
        tables = [
            coded[[name for source in own for name in source.get("columns", [source["name"]])]].to_numpy()
            for own in subsets
            if sum(source.get("cost", 1) for source in own) <= aim
        ]
        model = HistGradientBoostingRegressor(max_iter=200, random_state=0)
        guesses = [np.exp(model.fit(own[learns], np.log(price[learns])).predict(own)) for own in tables]
        best = np.argmax([(abs(own - price) <= 0.2 * price)[tunes].mean() for own in guesses])
        x, right = tables[best], abs(guesses[best] - price) <= 0.2 * price
        crossed = np.exp(cross_val_predict(model, x[learns], np.log(price[learns]), cv=4))
        judge = HistGradientBoostingClassifier(random_state=0)
        judge.fit(x[learns], abs(crossed - price[learns]) <= 0.2 * price[learns])
        pattern = np.zeros(len(price))
        found = {
            "rival": rival_answered(cases, planned.options, pattern, judge.predict_proba(x)[:, 1], right)
        }
        # An interval gives an answer where one number is within 20% of all of it. That caps no error.
        quantiles = GradientBoostingRegressor(loss="quantile", max_depth=6, random_state=0)
        intervals = ConformalizedQuantileRegressor(quantiles, confidence_level=0.9)
        calibration, tested = planned.rows("calibration"), planned.rows("evaluation")
        intervals.fit(x[learns], np.log(price[learns])).conformalize(
            x[calibration], np.log(price[calibration])
        )
        low, high = np.exp(intervals.predict_interval(x[tested])[1][..., 0]).T
        narrow, missed = (
            0.8 * high <= 1.2 * low,
            abs(0.4 * high + 0.6 * low - price[tested]) > 0.2 * price[tested],
        )
        return found | {"MAPIE answers": narrow.mean(), "MAPIE wrong": missed[narrow].mean()}

    given = {"sources": DIAMONDS, "label": "price", "within": "20%", "categorical": graded, **SEPARATE}
    measure("Diamonds", frame, 0.1, 6, rivals, **given)


def encoder(data: Path, work: Path) -> None:
    """From a file of raw texts to a file of answers, against embedding just what was bought."""
    frame, folder = reviews(data), work / "encoder"
    sources = [TITLE | {"pretrained": E5}, REVIEW | {"pretrained": E5}]
    if not (folder / "bundle").exists():
        options = {"alpha": 0.05, "max_mean_cost": 3, "run_dir": folder / "run"}
        routecert.fit(frame[:3000], sources=sources, **LIKES, **options).export(folder / "bundle")
    bundle, new = Bundle.load(folder / "bundle"), frame[3000:4500]
    bundle.predict(frame[-50:])
    start = time.process_time()
    told = bundle.predict(new)
    ours, raw = time.process_time() - start, bundle.task.sources[0].as_read.format.raw
    embedder = Embedder(locate(E5, None)[0], raw)
    bought, start = told.pattern.str.contains("Review").to_numpy(), time.process_time()
    for texts in (new.Title, new["Review Text"][bought]):
        list(embedder.batches(Cells(list(texts), None)))
    print(f"predict takes {ours / (time.process_time() - start):.2f} times as long as the encoder alone.")
    print(f"{bought.mean():.0%} of the reviews are bought.")
    for n_cases in (2000, 8000):
        frame[-n_cases:][["Title"]].to_csv(folder / "new.csv", index=False)
        (folder / "told.csv").unlink(missing_ok=True)
        command = ["predict", folder / "bundle", folder / "new.csv", "--out", folder / "told.csv"]
        print(f"{n_cases:,} titles: {timed([CHECKOUT / 'train.py', *command], CHECKOUT).gigabytes:.2f} GB")


def main() -> None:
    parts = {part.__name__: part for part in (clothing, e5, spoken, fashion, diamonds, encoder)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    os.environ["ROUTECERT_CACHE"] = str(given.work.absolute() / "cache")
    for name in given.parts:
        parts[name](given.data, given.work.absolute())


if __name__ == "__main__":
    main()
