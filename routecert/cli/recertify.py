"""`routecert recertify`: certify a bundle anew on a site's own labelled cases."""

from pathlib import Path
from typing import Annotated, Any, Literal

from routecert import deploy
from routecert.certify import CertificationOptions
from routecert.cli.parsing import DialectFlags, FieldsOf
from routecert.deploy.manifest import run_beside
from routecert.readers.dialect import Dialect
from routecert.report.terminal import print_certificate, print_line

_GUARANTEE = FieldsOf(
    CertificationOptions,
    (
        *("alpha", "delta", "class_alpha", "miss_cap", "decline_cap", "scope"),
        *("per_unit", "looks", "prevalence", "bill_delta", "seed"),
    ),
    default="the bundle's",
)


def recertify(
    bundle: Path,
    cases: list[Path],
    *,
    out: Path,
    allow_code: bool = False,
    label_column: str | None = None,
    unit_column: str | None = None,
    id_column: str | None = None,
    labels: Path | None = None,
    dx: dict[str, str] | None = None,
    identical_rows: Literal["one_unit", "separate"] | None = None,
    own_ids: bool = False,
    independent_rows: bool = False,
    missing: Literal["not_ordered", "unavailable"] | None = None,
    costs: dict[str, float] | None = None,
    max_mean_cost: float | None = None,
    min_answered: float | None = None,
    budget: float | None = None,
    replan: bool | None = None,
    tuning_share: float | None = None,
    guarantee: Annotated[dict[str, Any], _GUARANTEE],
    dialect: DialectFlags,
) -> None:
    """Certify a bundle anew on a site's own cases, against their true labels.

    Args:
        bundle: What `export` wrote. It stays as it is.
        cases: New labelled cases with every source, in files as `predict` takes.
        out: The new bundle: a folder that does not exist yet.
        allow_code: Import the bundle's parts from outside RouteCert.
        label_column: By default the training file's, or else `label`.
        unit_column: The patient or other unit. By default, the training file's.
        id_column: The case ids. By default, the row's number.
        labels: For WFDB records, a table with the columns case_id and label.
        dx: Or their classes by #Dx: code, as CODE=CLASS and other=CLASS.
        identical_rows: With no units, whether identical rows are copies or different cases.
        own_ids: A unit that shares its name with an old one is another.
        independent_rows: You know that the rows are independent, whatever a column suggests.
        missing: Why values are absent here: they can be ordered in service, or they cannot.
        costs: New prices, as SOURCE=COST.
        max_mean_cost: Aim at the most answers within this mean cost.
        min_answered: Aim at the least cost that answers this share.
        budget: The most that one case may pay.
        replan: Plan again, or keep the policy. By default a new cost, aim or cap makes a new plan.
        tuning_share: The share of units that is not tested. By default 0.2, or 0.3 to plan on.
    """
    certificate = deploy.recertify(
        deploy.Bundle.load(bundle, allow_code=allow_code),
        cases,
        out,
        label_column=label_column,
        id_column=id_column,
        unit_column=unit_column,
        labels=labels,
        dx=dx,
        dialect=Dialect(**dialect),
        costs=costs,
        max_mean_cost=max_mean_cost,
        min_answered=min_answered,
        budget=budget,
        replan=replan,
        tuning_share=tuning_share,
        identical_rows=identical_rows,
        own_ids=own_ids,
        independent_rows=independent_rows,
        missing=missing,
        **guarantee,
    )
    for note in certificate.provenance["site_notes"]:
        print_line(note)
    print_certificate(certificate)
    print_line(f"Bundle: {out}. Its cases, which `verify` needs, stay in {run_beside(out).root}")
