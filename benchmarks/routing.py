"""Routing speed: cases per second from file to answer, and then the engine alone.

    python benchmarks/routing.py [--json] [--sweep] [--planner] [--run_dir RUN] [--device cuda]

The default benchmark is trained into the run folder if it is not there yet. The engine's times are ms per
case, from embeddings to terminal pattern. The `limit` replays the engine's own matmuls, so it only tells
their share of the time. The `oracle` is the tests' plain version, which is not written to be fast.
"""

import argparse
import json
import math
import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(CHECKOUT))

from routecert.acquire.loop import Loop  # noqa: E402
from routecert.acquire.policies.gain import LookAhead  # noqa: E402
from routecert.networks.precision import full_precision  # noqa: E402
from tests.acquire.worlds import World, groups_of, make_task, to_route  # noqa: E402

aten = torch.ops.aten
MATMULS = {aten.mm: torch.mm, aten.addmm: torch.mm, aten.bmm: torch.bmm, aten.baddbmm: torch.bmm}
Cases = tuple[torch.Tensor, ...]


class MatmulLog(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: Counter[Any] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if multiply := MATMULS.get(func.overloadpacket):
            self.calls[multiply, *((tuple(x.shape), x.stride(-1) != 1) for x in args[-2:])] += 1
        return func(*args, **(kwargs or {}))

    @property
    def flops(self) -> int:
        return sum(2 * math.prod(a) * b[-1] * count for (_, (a, _), (b, _)), count in self.calls.items())


def seconds(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def best_matmul(device: torch.device) -> float:
    """In GFLOP/s, over square float32 products."""
    rates = []
    with full_precision(device):
        for size in (256, 1024, 2048 if device.type == "cpu" else 8192):
            a, out = torch.rand(size, size, device=device), torch.empty(size, size, device=device)
            rates.append(
                2 * size**3 / min(seconds(partial(torch.mm, a, a, out=out), device) for _ in range(5))
            )
    return max(rates) / 1e9


def replay(log: MatmulLog, device: torch.device) -> float:
    def operand(shape: tuple[int, ...], transposed: bool) -> torch.Tensor:
        if transposed:
            return torch.rand(*shape[:-2], shape[-1], shape[-2], device=device).mT
        return torch.rand(shape, device=device)

    total = 0.0
    with full_precision(device):
        for (multiply, *layouts), count in log.calls.items():
            a, b = (operand(*layout) for layout in layouts)
            out = multiply(a, b)
            total += seconds(lambda: [multiply(a, b, out=out) for _ in range(count)], device)  # noqa: B023
    return total


def measure(
    world: World, cases: Cases, policy: LookAhead, device: torch.device, n_oracle: int, repeats: int
) -> dict[str, float]:
    few = tuple(part[:n_oracle] for part in cases)
    start = time.perf_counter()
    expected = world.oracle_routes(policy, few, track_ties=False)
    oracle = (time.perf_counter() - start) / len(expected)
    world.reference.to(device), world.completion.to(device)
    loop, block = Loop(world.predictor(device=device), policy), to_route(*cases)
    with MatmulLog() as log:
        routes = loop.run(block)
    # Alternating keeps a change in the machine's load out of the ratio.
    pairs = [(seconds(lambda: loop.run(block), device), replay(log, device)) for _ in range(repeats)]
    fast, limit = (statistics.median(times) / len(cases[0]) for times in zip(*pairs, strict=True))
    same = [got == want.groups for got, want in zip(groups_of(routes), expected, strict=False)]
    rounds = float((routes.groups != 0).sum(axis=1).mean()) + 1
    return {
        "oracle": 1e3 * oracle,
        "engine": 1e3 * fast,
        "limit": 1e3 * limit,
        "same": statistics.fmean(same),
        "rounds": rounds,
        "flops": log.flops / len(cases[0]),
    }


def default_benchmark(run_dir: Path, device: torch.device, n_cases: int) -> dict[str, float]:
    from benchmarks.finished import router_of
    from benchmarks.serving import print_speeds
    from routecert.cli.configuration import Configuration
    from routecert.networks.embedding import embed

    if not (run_dir / "checkpoints/completion/model.ckpt").exists():
        fit = [sys.executable, CHECKOUT / "train.py", "fit", "--run_dir", run_dir, "--wandb.mode", "disabled"]
        subprocess.run(fit, check=True, stdout=sys.stderr)
    print_speeds(run_dir, n_rows=20 * n_cases // 3)
    pipeline = Configuration("test", [f"--run_dir={run_dir}"]).pipeline()
    predictor = router_of(pipeline, pipeline.policy).models
    world = World(pipeline.data.task, predictor.reference, predictor.completion, predictor.bank)
    held = embed(world.reference, world.task, pipeline.data.loader("calibration"), torch.device("cpu"))
    whole = held.embeddings, held.start, held.available, torch.arange(len(held))
    cases = tuple(part[:n_cases] for part in whole)
    policy = LookAhead(tolerance=pipeline.policy.tolerance)
    print(
        f"M = {len(world.task.sources)}, J = {pipeline.policy.hypotheticals}, "
        f"K = {pipeline.policy.completions}, {len(cases[0])} cases"
    )
    print(f"{world.reference.shape}\n{world.completion.shape}\n{device}, {torch.get_num_threads()} threads")
    cpu = Loop(world.predictor(), policy)
    singly = (to_route(*(part[i : i + 1] for part in cases)) for i in range(min(n_cases, 200)))
    alone = [seconds(partial(cpu.run, case), torch.device("cpu")) for case in singly]
    on_cpu = cpu.run(to_route(*cases)).groups
    result = measure(world, cases, policy, device, n_oracle=200, repeats=11)
    if device.type == "cuda":
        differ = (world.route(policy, cases, device=device).groups != on_cpu).any(axis=1)
        print(f"Routes that differ from the CPU's: {differ.mean():.3%}")
    singly_ms, rate = 1e3 * statistics.fmean(alone), result["flops"] / result["engine"] / 1e6
    print(
        f"From embeddings: {result['engine']:.4f} ms per case, {singly_ms / result['engine']:.0f} times as "
        f"fast as the same engine one case at a time ({singly_ms:.2f} ms, on the CPU).\n"
        f"Matmuls take {result['limit'] / result['engine']:.0%} of that time. It does {rate:.0f} GFLOP/s, "
        f"{rate / (best := best_matmul(device)):.0%} of this machine's best matmul ({best:.0f} GFLOP/s).\n"
        f"The test oracle takes {result['oracle']:.1f} ms per case, and agrees on {result['same']:.1%} of "
        "the routes."
    )
    return result


def planned(run_dir: Path, device: torch.device) -> None:
    """The planner against look-ahead, on the same cases and in turns."""
    from benchmarks.finished import router_of
    from routecert.acquire import PolicyOptions
    from routecert.acquire.tuning import unguarded
    from routecert.cli.configuration import Configuration

    pipeline = Configuration("test", [f"--run_dir={run_dir}"]).pipeline()
    router, routing = router_of(pipeline, pipeline.policy), []
    fitted = router.tune(
        pipeline.certification, [pipeline.policy, PolicyOptions("planner", max_mean_cost=4.3)]
    )
    held = router.encoded("calibration")
    for _, policy, _ in fitted:
        predictor = policy.predictor(pipeline.data.task, router.models)
        routing.append(partial(Loop(predictor, policy).run, unguarded(held, predictor)))
    turns = [[seconds(route, device) for route in routing] for _ in range(11)]
    ahead, plan = (1e3 * statistics.median(times) / len(held) for times in zip(*turns, strict=True))
    print(f"Look-ahead {ahead:.4f}, planner {plan:.4f} ms per case: {ahead / plan:.1f} times as fast.")


def sweep_row(n_sources: int, n: int, versions: int, draws: int, device_name: str) -> str:
    """Runs in a process of its own, so that the peak memory is its own."""
    device = torch.device(device_name)
    task = make_task([1.0 + i % 3 for i in range(n_sources)], mandatory=True, n_classes=4)
    world = World.random(task, completions=draws, hypotheticals=versions, hidden=64, width=8)
    # Centre the head on the completions, or every case would be settled at once.
    blank = torch.zeros(1, n_sources, 8), torch.zeros(1, n_sources, dtype=torch.bool), torch.randn(1, 500, 8)
    centre = world.reference.fuse(world.completion.complete(*blank)[0]).mean(dim=0)
    world.reference.output.bias -= centre * world.reference.temperature
    cases, policy = world.cases(n), LookAhead(tolerance=0.2, budget=6)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if device.type == "cpu":
        world.route(policy, cases)
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    result = measure(world, cases, policy, device, n_oracle=60 // n_sources + 1, repeats=1 if n > 2000 else 3)
    if device.type == "cuda":
        peak = torch.cuda.max_memory_allocated() / 2**20
    times = f"{result['oracle']:.1f} | {result['engine']:.3f} | {result['limit']:.3f}"
    return f"| {n_sources} | {n:,} | {versions} | {draws} | {result['rounds']:.1f} | {times} | {peak:.0f} |"


def sweep(device: str) -> None:
    shapes = [(m, n, 8, 16) for m, n in ((3, 1000), (5, 1000), (12, 500), (32, 100))]
    shapes += [(5, n, 8, 16) for n in (1, 100, 10_000, 100_000)]
    shapes += [(5, 1000, j, k) for j, k in ((4, 8), (8, 32), (16, 32))]
    print("Untrained networks of the default sizes, look-ahead from one mandatory source, budget 6:\n")
    print(
        "| M | Cases | J | K | Rounds | Oracle | Engine | Its matmuls | Peak MB "
        "|\n|---|---|---|---|---|---|---|---|---|"
    )
    for shape in shapes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(sweep_row, *shape, device).result(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    parser.add_argument("--sweep", action="store_true", help="also vary M, the cases, J and K")
    parser.add_argument(
        "--run_dir", type=Path, default=CHECKOUT / "runs/benchmark", help="the models to time"
    )
    parser.add_argument("--planner", action="store_true", help="also plan, and time that on the CPU")
    parser.add_argument("--cases", type=int, default=3000, help="the most calibration cases to time")
    parser.add_argument("--device", default="cpu", help="cpu or cuda; the oracle stays on the CPU")
    options = parser.parse_args()
    if options.sweep:
        sweep(options.device)
    result = default_benchmark(options.run_dir, torch.device(options.device), options.cases)
    if options.planner:
        planned(options.run_dir, torch.device("cpu"))
    if options.json:
        print(json.dumps({name: result[name] for name in ("oracle", "engine", "limit")}))


if __name__ == "__main__":
    main()
