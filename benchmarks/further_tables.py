"""Writes eight more public tables and their configs, for `suite.py DATA WORK --sets further`.

    python benchmarks/further_tables.py DATA [--library DIR]

DIR holds the R packages mlbench and kernlab, as Debian's r-cran-mlbench and r-cran-kernlab install them.
Reading them needs `pip install rdata`.
"""

import argparse
import warnings
from pathlib import Path

import pandas
import rdata
import yaml

# The package, its name for the table, the label, the neighbouring columns in each source, and α.
TABLES = {
    "satellite": ("mlbench", "Satellite", "classes", 4, 0.1),
    "spam": ("kernlab", "spam", "type", 3, 0.05),
    "dna": ("mlbench", "DNA", "Class", 9, 0.05),
    "shuttle": ("mlbench", "Shuttle", "Class", 1, 0.01),
    "vehicle": ("mlbench", "Vehicle", "Class", 1, 0.2),
    "pima": ("mlbench", "PimaIndiansDiabetes2", "diabetes", 1, 0.2),
    "income": ("kernlab", "income", "INCOME", 1, 0.15),
    "soybean": ("mlbench", "Soybean", "Class", 5, 0.15),
}
FIRST_HIGH_INCOME = 6  # the band from $40,000


def read(path: Path) -> pandas.DataFrame:
    with warnings.catch_warnings(action="ignore"):  # these old files name no encoding
        (table,) = rdata.read_rda(path).values()
    return table.rename(columns=str)


def write(name: str, library: Path, folder: Path) -> None:
    package, stored_as, label, width, alpha = TABLES[name]
    table = read(library / package / "data" / f"{stored_as}.rda")
    if name == "income":
        table[label] = (table[label].cat.codes >= FIRST_HIGH_INCOME).map({True: "high", False: "low"})
    table.to_csv(folder / f"{name}.csv", index=False)
    columns = [column for column in table if column != label]
    groups = [columns[first : first + width] for first in range(0, len(columns), width)]
    given = {
        "file": f"{name}.csv",
        "label": label,
        # The factors of dna are indicators already.
        "categorical": [column for column in columns if table[column].dtype == "category" and name != "dna"],
        "sources": [{"name": f"s{index}", "columns": group} for index, group in enumerate(groups)],
        "identical_rows": "separate",
    }
    config = {"data": {"class_path": "OwnData", "init_args": given}, "certification": {"alpha": alpha}}
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--library", type=Path, default=Path("/usr/lib/R/site-library"))
    options = parser.parse_args()
    for package in ("mlbench", "kernlab"):
        if not (options.library / package).is_dir():
            parser.error(f"{options.library} lacks {package}. Install r-cran-{package}, or give --library.")
    (options.data / "tables").mkdir(parents=True, exist_ok=True)
    for name in TABLES:
        write(name, options.library, options.data / "tables")


if __name__ == "__main__":
    main()
