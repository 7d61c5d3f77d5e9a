"""Time and peak memory of OwnData at a size and at ten times that size, each step in a fresh process.

    python benchmarks/data_scale.py [--rows 20000] [--workers 2]

The steps are the first load, which builds the cache, and a later load followed by one shuffled pass
over the reference role, streamed by several workers. Times are CPU seconds after the imports.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

SOURCES = ("a", "b", "c", "d")
WIDTHS = {"h5": 512, "csv": 8}  # values per source
BLOCK = 5000


def write(path: Path, rows: int) -> None:
    rng, width = np.random.default_rng(0), WIDTHS[path.suffix[1:]]
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["label"] = rng.integers(3, size=rows)
            for name in SOURCES:
                array = file.create_dataset(f"{name}0", (rows, width), np.float32)
                for start in range(0, rows, BLOCK):
                    array[start : start + BLOCK] = rng.random((min(BLOCK, rows - start), width), np.float32)
        return
    with path.open("w") as file:
        file.write(",".join([*(f"{name}{i}" for name in SOURCES for i in range(width)), "label"]) + "\n")
        for start in range(0, rows, BLOCK):
            size = min(BLOCK, rows - start)
            block = np.c_[rng.random((size, len(SOURCES) * width)), rng.integers(3, size=size)]
            np.savetxt(file, block, "%.5g", ",")


def cpu_seconds() -> float:
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + workers.ru_utime + workers.ru_stime


def peak_mb() -> float:
    """Of this process or any one worker."""
    return (
        max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        / 1024
    )


def load(path: Path, workers: int, stream: bool) -> tuple[float, float, float]:
    from routecert.datamodules import OwnData

    sources = [{"name": name, "columns": f"{name}*"} for name in SOURCES]
    data = OwnData(str(path), sources=sources, cache_dir=str(path.parent), memory_gb=0, num_workers=workers)
    start = cpu_seconds()
    data.setup()
    loaded = cpu_seconds()
    if stream:
        n_cases = sum(len(batch["label"]) for batch in data.loader("reference", shuffle=True))
        assert n_cases == len(data.splits.case_ids["reference"])
    return loaded - start, cpu_seconds() - loaded, peak_mb()


def in_fresh_process(*args: object) -> tuple[float, float, float]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=lambda: sender.send(load(*args)))
    process.start()
    sender.close()
    result = receiver.recv()
    process.join()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    import routecert.datamodules  # noqa: F401  # once, before the processes fork

    print("format      rows  file MB  build s  reload s  stream s  build MB  stream MB")
    for suffix in WIDTHS:
        results = []
        for rows in (args.rows, 10 * args.rows):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / f"cases.{suffix}"
                write(path, rows)
                build, _, build_mb = in_fresh_process(path, args.workers, False)
                reload, stream, stream_mb = in_fresh_process(path, args.workers, True)
                results.append([rows, path.stat().st_size / 1e6, build, reload, stream, build_mb, stream_mb])
        for name, row in zip((suffix, suffix, "ratio"), [*results, np.divide(*results[::-1])], strict=True):
            print(f"{name:<6}" + "".join(f"{value:>10.{2 if value < 100 else 0}f}" for value in row))


if __name__ == "__main__":
    main()
