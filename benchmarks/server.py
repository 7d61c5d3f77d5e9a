"""The server against its own empty endpoint, `step` and `predict`, and its memory under many requests.

    python benchmarks/server.py [--requests 100000] [--clients 32]

One process serves, and this one asks, over connections that stay open. Every verdict is committed.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

CHECKOUT = Path(__file__).parents[1]
sys.path.insert(0, str(CHECKOUT))

import routecert  # noqa: E402
from routecert.deploy import Bundle  # noqa: E402
from tests.deploy.tables import SOURCES, clinic  # noqa: E402


def request(method: str, path: str, body: dict | None = None) -> bytes:
    content = json.dumps(body).encode() if body else b""
    head = f"{method} {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(content)}\r\n\r\n".encode() + content


def load(port: int, requests: Iterator[bytes], n_clients: int) -> tuple[float, np.ndarray]:
    """Requests per second, and each one's time. A library's client would be slower than the server."""
    waits = []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for own in requests:
            start = time.perf_counter()
            writer.write(own)
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 20"), head
            await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0] or 0))
            waits.append(time.perf_counter() - start)
        writer.close()

    async def together() -> None:
        await asyncio.gather(*(client() for _ in range(n_clients)))

    start = time.perf_counter()
    asyncio.run(together())
    return len(waits) / (time.perf_counter() - start), np.array(waits)


def median_seconds(work, arguments) -> float:
    times = []
    for own in arguments:
        start = time.perf_counter()
        work(own)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def measure(bundle: Bundle, port: int, pid: int, n_requests: int, n_clients: int) -> None:
    new = clinic(1000, seed=1).drop(columns=["y", "patient"])
    rows = json.loads(new.to_json(orient="records"))

    def singles(first: int, n: int) -> Iterator[bytes]:
        cases = (rows[number % len(rows)] | {"case_id": number} for number in range(first, first + n))
        return (request("POST", "/predict", {"cases": [case]}) for case in cases)

    columns = {source.name: source.column_names for source in bundle.task.sources}
    by_source = [{name: {key: row[key] for key in own} for name, own in columns.items()} for row in rows]
    print(f"step: {1 / median_seconds(bundle.step, by_source):,.0f} a second")
    for clients in (1, n_clients):
        empty = load(port, iter([request("GET", "/ping")] * 3000), clients)[0]
        rate, waits = load(port, singles(-3000 * clients, 3000), clients)
        slowest = 1000 * np.quantile(waits, 0.99)
        print(
            f"{clients} clients: {rate:,.0f} cases a second, 99% within {slowest:.0f} ms; empty {empty:,.0f}"
        )
    batches = [[row | {"case_id": f"{n}-{m}"} for m, row in enumerate(rows)] for n in range(20)]
    served = np.median(
        load(port, iter([request("POST", "/predict", {"cases": own}) for own in batches]), 1)[1]
    )
    for name, given in (("a frame", new), ("the same dicts", rows)):
        alone = median_seconds(bundle.predict, [given] * 20)
        print(f"A batch of 1,000: {1000 * served:.0f} ms, {served / alone:.1f} times `predict` on {name}")
    for part in range(4):
        load(port, singles(part * n_requests, n_requests // 4), n_clients)
        resident = Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0]
        print(f"After {(part + 1) * n_requests // 4:,} requests: {int(resident) / 1000:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=32)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, options = Path(scratch, "bundle"), {"case_id": "patient", "max_mean_cost": 3.5}
        routecert.fit(clinic(5000), "y", SOURCES, run_dir=Path(scratch, "run"), **options).export(folder)
        command = [sys.executable, CHECKOUT / "train.py", "serve", folder, "--port=0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                port = int(server.stdout.readline().split()[1].rpartition(":")[2].strip("/"))
                measure(Bundle.load(folder), port, server.pid, given.requests, given.clients)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
