"""`routecert serve`: a bundle over HTTP."""

import gc
import os
import socket
from contextlib import closing, suppress
from pathlib import Path

from routecert.deploy.bundle import Bundle
from routecert.errors import InputError
from routecert.extras import from_extra

_TOKEN = "ROUTECERT_TOKEN"
_SHORTEST_TOKEN = 16


def serve(
    bundle: Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    database: Path | None = None,
    max_megabytes: float = 16,
    id_column: str = "case_id",
    unit_column: str | None = None,
    allow_code: bool = False,
) -> None:
    """Serve a bundle over HTTP, with its monitor and a page to try it by hand.

    Args:
        bundle: What `export` wrote.
        host: Any but this machine's own needs a token, in the variable ROUTECERT_TOKEN.
        port: 0 takes any that is free.
        database: The SQLite file of verdicts and outcomes. By default BUNDLE.sqlite, beside the bundle.
        max_megabytes: The largest body of a request.
        id_column: The key of a case's id.
        unit_column: The key of its patient or other unit. By default the training file's, or `unit`.
        allow_code: Import the bundle's parts from outside RouteCert.
    """
    with from_extra("serve"):
        import uvicorn

        from routecert.server.app import create_app
        from routecert.server.gate import is_local
        from routecert.server.ledger import Ledger

    token = os.environ.get(_TOKEN) or None
    if (token or not is_local(host)) and len(token or "") < _SHORTEST_TOKEN:
        raise InputError(
            f"Serving on {host} needs a token of at least {_SHORTEST_TOKEN} letters. Set {_TOKEN}, as to the "
            "output of `openssl rand -hex 16`."
        )
    served, beside = Bundle.load(bundle, allow_code=allow_code), bundle.resolve()
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port} ({error}). Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with (
        listener,
        closing(Ledger(database or beside.with_name(f"{beside.name}.sqlite"), served.id)) as ledger,
    ):
        size = int(max_megabytes * 1e6)
        app = create_app(
            served, ledger, token=token, max_bytes=size, id_column=id_column, unit_column=unit_column
        )
        address = f"[{host}]" if ":" in host else host
        print(
            f"Serving http://{address}:{listener.getsockname()[1]}/ and keeping verdicts in {ledger.path}",
            flush=True,
        )
        gc.freeze()  # or large requests keep sweeping the libraries and the bundle
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
