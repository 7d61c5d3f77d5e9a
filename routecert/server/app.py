"""The server's endpoints."""

import base64
import hashlib
import json
import re
import sqlite3
from collections.abc import Sequence
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import ConfigDict, Field, create_model
from pydantic_core import to_json

from routecert import __version__
from routecert.deploy import Bundle
from routecert.deploy.feeds import outcome_name
from routecert.server.desk import Asked, BadField, Desk
from routecert.server.gate import Gate
from routecert.server.ledger import Ledger
from routecert.server.watching import Watcher
from routecert.task import Source

MAX_CASES = 10_000  # in one request
MAX_BYTES = 16_000_000
_STRICT = ConfigDict(extra="forbid")
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body is no JSON."},
    409: {"description": "A case has another outcome already."},
    413: {"description": "The body is too large."},
}


def create_app(
    bundle: Bundle,
    ledger: Ledger,
    *,
    token: str | None = None,
    max_bytes: int = MAX_BYTES,
    id_column: str = "case_id",
    unit_column: str | None = None,
) -> FastAPI:
    # The usual pages of documentation would load their scripts from another host.
    app = FastAPI(title="RouteCert", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Gate, token=token, max_bytes=max_bytes)
    desk = Desk(
        bundle, ledger, id_column, unit_column or bundle.manifest.get("columns", {}).get("unit", "unit")
    )
    watcher, registry, target = Watcher(bundle, ledger), CollectorRegistry(), outcome_name(bundle.certificate)
    registry.register(watcher)
    cases_body, outcomes_body = _bodies(bundle, desk, target)

    @app.post("/predict", responses=_REFUSALS)
    async def predict(body: cases_body) -> Response:  # type: ignore[valid-type]
        """Take cases as far as they go. A source whose keys a case lacks is not yet bought."""
        own: Any = body
        for name in set(own.unavailable) - set(bundle.task.names):
            raise BadField(
                ["unavailable"], f"{name!r} is no source. Choose from {', '.join(bundle.task.names)}."
            )
        told = await desk.predict(Asked(own.cases, own.pending, tuple(own.unavailable)))
        return Response(to_json({"verdicts": told}), media_type="application/json")  # twice as fast as _json

    @app.post("/outcomes", responses=_REFUSALS)
    async def outcomes(body: outcomes_body) -> Response:  # type: ignore[valid-type]
        """Tell the monitor how cases turned out. Either all are taken, or none."""
        given: Any = body
        n_new = await desk.take_outcomes([(own.case_id, getattr(own, target)) for own in given.outcomes])
        return _json({"new": n_new, "repeated": len(given.outcomes) - n_new})

    @app.get("/certificate")
    async def certificate() -> Response:
        return _json(bundle.certificate.to_json())

    @app.get("/plan")
    async def plan() -> Response:
        """The sources with their columns, the plan in a few lines, and the guarantee."""
        rules = repr(bundle.rules()).splitlines() if "rules" in bundle.record.settings else []
        sources = list(map(_described, bundle.task.sources))
        return _json(
            {
                "sources": sources,
                "rules": rules,
                "statement": bundle.certificate.statement,
                "id_column": id_column,
            }
        )

    @app.get("/monitor")
    def monitor() -> Response:
        return _json(watcher.state(fresh=True))

    @app.get("/health", responses={503: {"description": "The monitor has raised an alarm."}})
    def health() -> Response:
        alarm = watcher.state()["alarm"]
        return _json({"status": "alarm" if alarm else "ok", "bundle": bundle.id}, 503 if alarm else 200)

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/ping", status_code=204)
    async def ping() -> None:
        """For a check that the server is alive, whatever the monitor says."""

    page = (files("routecert.server") / "page.html").read_text("utf-8")
    own_code = (
        base64.b64encode(hashlib.sha256(own.encode()).digest()).decode()
        for own in re.findall(r"<(?:style|script)>(.*?)</", page, re.S)
    )
    policy = (
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; connect-src 'self'; "
        "frame-ancestors 'none'"
    )
    headers = {"content-security-policy": policy.format(*own_code)}

    @app.get("/", response_class=HTMLResponse)
    async def home() -> Response:
        return HTMLResponse(page, headers=headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        return _json({"detail": [_fault(own["loc"][1:], own["msg"]) for own in error.errors()[:20]]}, 422)

    @app.exception_handler(BadField)
    async def bad_field(_: Request, error: BadField) -> Response:
        return _json({"detail": [_fault(error.place, str(error))]}, error.status)

    @app.exception_handler(sqlite3.Error)
    async def not_kept(_: Request, error: sqlite3.Error) -> Response:
        return _json({"detail": f"Nothing was kept, as the database cannot be written ({error})."}, 503)

    return app


def _bodies(bundle: Bundle, desk: Desk, target: str) -> tuple[Any, Any]:
    value, columns = str | int | float | bool, dict[str, Any]()
    for column in (column for source in bundle.task.sources for column in _described(source)["columns"]):
        kinds = {"number": "number", "array": "array"}.get(column["kind"], "string")
        columns[column["name"]] = {"type": [kinds, "null"], "examples": column["values"][:3]}
    named = {name: {"type": ["string", "integer"]} for name in (desk.id_column, desk.unit_column)}
    case = Annotated[dict[str, Any], Field(json_schema_extra={"properties": columns | named})]
    cases = create_model(
        "Cases",
        __config__=_STRICT,
        cases=(list[case], Field(max_length=MAX_CASES)),
        pending=(bool, Field(False, description="A null is not yet bought. Otherwise it cannot be had.")),
        unavailable=(list[str], Field([], description="Sources that no case can have at present.")),
    )
    fields: dict[str, Any] = {"case_id": (str | int, ...), target: (value, ...)}
    outcome: Any = create_model("Outcome", __config__=_STRICT, **fields)
    outcomes = list[outcome], Field(max_length=MAX_CASES)
    return cases, create_model("Outcomes", __config__=_STRICT, outcomes=outcomes)


def _described(source: Source) -> dict[str, Any]:
    form, columns = source.as_read.format, []
    is_whole = not form.channels and not form.raw and len(form.shape) > 1
    for name in [source.name] if is_whole else source.column_names:
        kind: str = form.raw.kind if form.raw else "number" if len(form.shape) == 1 else "array"
        kind = (
            "category"
            if name in form.categories
            else "text"
            if form.call and name == form.call.answer
            else kind
        )
        columns.append({"name": name, "kind": kind, "values": list(form.categories.get(name, ()))})
    return {"name": source.name, "cost": source.cost, "mandatory": source.mandatory, "columns": columns}


def _fault(place: Sequence[str | int], message: str) -> dict[str, Any]:
    return {"loc": ["body", *place], "msg": message, "type": "value_error"}


def _json(content: object, status: int = 200) -> Response:
    """In ASCII, as a user's text may hold half of a character."""
    return Response(json.dumps(content), status, media_type="application/json")
