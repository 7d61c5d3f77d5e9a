"""`routecert collect`: make a cascade's log."""

import json
from pathlib import Path

from routecert import collect as collecting
from routecert.cli.parsing import DialectFlags
from routecert.costs import shown
from routecert.readers.dialect import Dialect
from routecert.report.terminal import print_line


def collect(
    requests: Path,
    *,
    models: Path,
    out: Path,
    max_spend: float | None = None,
    workers: int = 1,
    keep_failures: bool = False,
    dialect: DialectFlags,
) -> None:
    """Run each model on a table of requests. Run it again to go on: no reply is paid for twice.

    Args:
        requests: A table with a row per request, and any label.
        models: YAML with each model's endpoint, prompt and prices, or its Python function.
        out: The log, as CSV. The replies are kept beside it, in a file that ends in .journal.
        max_spend: For all calls so far. If it is reached, the log holds a random sample of the requests.
        workers: Calls at a time.
        keep_failures: Log a call that fails as no answer.
    """
    done = collecting.collect(
        requests,
        collecting.load_models(models),
        out,
        max_spend=max_spend,
        workers=workers,
        keep_failures=keep_failures,
        dialect=Dialect(**dialect),
    )
    stopped = " The limit on spending was reached." * (done.n_rows < done.n_requests)
    print_line(
        f"{out} holds {done.n_rows:,} of {done.n_requests:,} requests. "
        f"All calls cost {shown(done.spent)}.{stopped}"
    )
    print_line("Its sources, for a config:")
    for source in done.sources:
        print_line(f"  - {json.dumps(source, ensure_ascii=False)}")
