"""Price made-up houses to within 20%, with a survey where the advert leaves doubt.

python -m examples.tolerance
"""

import routecert
from benchmarks.open_worlds import HOUSE_SOURCES, houses


def main(folder: str = "runs/tolerance") -> routecert.Run:
    run = routecert.fit(houses(3000), "price", HOUSE_SOURCES, within="20%", run_dir=folder)
    print(run.certificate.statement, run.rules(), sep="\n")
    print(run.predict(houses(5, seed=1))[["status", "prediction", "pattern"]])
    return run


if __name__ == "__main__":
    main()
