"""The suite's twenty tables: where each comes from, its config, and the mean cost that it aims at.

`write_tables` needs, besides the folder of real data, Debian's dataset-fashion-mnist, r-cran-mlbench and
r-cran-kernlab, and `pip install rdata`.
"""

import gzip
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas
import yaml

MEAN_COSTS = {
    **{"letter": 5, "fashion": 3, "digits": 2, "cancer": 2, "adult": 5, "icu": 5, "thyroid": 40},
    **{"activities": 2.5, "satellite": 2, "spam": 3, "dna": 2, "shuttle": 2, "vehicle": 5, "pima": 3},
    **{"income": 4, "soybean": 3, "nhanes1": 10, "dry_bean": 3, "adult_blank": 5, "satellite_blank": 2},
}
# The R package, its name for the table, the label, the neighbouring columns in each source, and α.
FROM_R = {
    "satellite": ("mlbench", "Satellite", "classes", 4, 0.1),
    "spam": ("kernlab", "spam", "type", 3, 0.05),
    "dna": ("mlbench", "DNA", "Class", 9, 0.05),
    "shuttle": ("mlbench", "Shuttle", "Class", 1, 0.01),
    "vehicle": ("mlbench", "Vehicle", "Class", 1, 0.2),
    "pima": ("mlbench", "PimaIndiansDiabetes2", "diabetes", 1, 0.2),
    "income": ("kernlab", "income", "INCOME", 1, 0.15),
    "soybean": ("mlbench", "Soybean", "Class", 5, 0.15),
}
R_LIBRARY, FASHION = Path("/usr/lib/R/site-library"), Path("/usr/share/datasets/fashion-mnist")
FIRST_HIGH_INCOME = 6  # the band from $40,000
FASHION_IMAGES = 30_000
BLANK_SHARE = 0.05
# In dollars, from CoAI (Erion et al., 2022). The four tests that have no price there are left out.
NHANES_TESTS = {"Sedimentation rate": 3, "Serum Albumin": 5.5, "Serum Cholesterol": 14.88}
NHANES_TESTS |= {"Serum Protein": 4.07, "Red blood cells": 3.35, "White blood cells": 7.18}
NHANES_FREE = ["Age", "Sex", "Race", "Poverty index", "BMI", "Systolic BP", "Diastolic BP", "Pulse pressure"]


# The rival caps no misses, and takes a blank as it finds it.
_ANSWERS = {
    "icu": ["--data.missing=unavailable", '--certification.miss_cap={"dies": 1}'],
    "nhanes1": ['--certification.miss_cap={"1": 1}'],
    "soybean": ["--data.missing=unavailable"],
}


def answers(name: str) -> list[str]:
    """To the questions that the table raises."""
    return _ANSWERS.get(name, [])


def fit_arguments(name: str, data: Path, tables: Path) -> list[str]:
    config, folder = (
        (name, data / name) if name in ("thyroid", "activities") else (tables / f"{name}.yaml", tables)
    )
    aim = ["--config=auto", f"--policy.max_mean_cost={MEAN_COSTS[name]}", "--certification.target=label"]
    return [f"--config={config}", *aim, f"--data.data_dir={folder}"]


def write_table(name: str, data: Path, tables: Path) -> None:
    """Write NAME.csv and NAME.yaml into `tables`, unless they are there or the product ships the config."""
    if name in ("thyroid", "activities") or (tables / f"{name}.yaml").exists():
        return
    tables.mkdir(parents=True, exist_ok=True)
    if name.endswith("_blank"):
        write_table(whole := name.removesuffix("_blank"), data, tables)
        return _with_blanks(tables, whole, name)
    if name in FROM_R or name in _MAKERS:
        table, given, alpha = _from_r(name) if name in FROM_R else _MAKERS[name](data)
        config = {"data": {"class_path": "OwnData", "init_args": given}, "certification": {"alpha": alpha}}
        return _save(tables, name, table, config)
    for suffix in ("csv", "yaml"):
        shutil.copyfile(data / "tables" / f"{name}.{suffix}", tables / f"{name}.{suffix}")


def _save(tables: Path, name: str, table: pandas.DataFrame, config: dict) -> None:
    config["data"]["init_args"]["file"] = f"{name}.csv"
    table.to_csv(tables / f"{name}.csv", index=False)
    (tables / f"{name}.yaml").write_text(yaml.safe_dump(config))


def _with_blanks(tables: Path, whole: str, name: str) -> None:
    config = yaml.safe_load((tables / f"{whole}.yaml").read_text())
    table = pandas.read_csv(tables / f"{whole}.csv", dtype=str, keep_default_na=False)
    inputs = [column for source in config["data"]["init_args"]["sources"] for column in source["columns"]]
    blank = np.random.default_rng(0).random((len(table), len(inputs))) < BLANK_SHARE
    table[inputs] = table[inputs].mask(blank, "")
    _save(tables, name, table, config)


def _from_r(name: str) -> tuple[pandas.DataFrame, dict, float]:
    import rdata

    package, stored_as, label, width, alpha = FROM_R[name]
    with warnings.catch_warnings(action="ignore"):  # these old files name no encoding
        (table,) = rdata.read_rda(R_LIBRARY / package / "data" / f"{stored_as}.rda").values()
    table = table.rename(columns=str)
    if name == "income":
        table[label] = (table[label].cat.codes >= FIRST_HIGH_INCOME).map({True: "high", False: "low"})
    columns = [column for column in table if column != label]
    groups = [columns[first : first + width] for first in range(0, len(columns), width)]
    given = {
        "label": label,
        # The factors of dna are indicators already.
        "categorical": [column for column in columns if table[column].dtype == "category" and name != "dna"],
        "sources": [{"name": f"s{index}", "columns": group} for index, group in enumerate(groups)],
        "identical_rows": "separate",
    }
    return table, given, alpha


def _fashion(data: Path) -> tuple[pandas.DataFrame, dict, float]:
    """The first training images, each as 16 patches of 7 × 7 pixels."""
    images, labels = (
        np.frombuffer(
            gzip.decompress((FASHION / f"train-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    patches = images.reshape(-1, 4, 7, 4, 7).transpose(0, 1, 3, 2, 4).reshape(-1, 784)[:FASHION_IMAGES]
    names = [f"r{row}c{column}" for row in range(4) for column in range(4)]
    table = pandas.DataFrame(patches, columns=[f"{name}_{pixel}" for name in names for pixel in range(49)])
    sources = [{"name": name, "columns": [f"{name}_*"]} for name in names]
    return table.assign(y=labels[:FASHION_IMAGES]), {"label": "y", "sources": sources}, 0.1


def _nhanes1(data: Path) -> tuple[pandas.DataFrame, dict, float]:
    sources = [{"name": "examination", "columns": NHANES_FREE, "cost": 0, "mandatory": True}]
    sources += [{"name": name, "cost": cost} for name, cost in NHANES_TESTS.items()]
    given = {"label": "died_10y", "categorical": ["Race"], "sources": sources}
    return pandas.read_parquet(data / "tables" / "nhanes1.parquet"), given, 0.1


def _dry_bean(data: Path) -> tuple[pandas.DataFrame, dict, float]:
    table = pandas.read_parquet(data / "tables" / "dry_bean.parquet")
    return table, {"label": "Class", "sources": [{"name": name} for name in table if name != "Class"]}, 0.05


_MAKERS = {"fashion": _fashion, "nhanes1": _nhanes1, "dry_bean": _dry_bean}
