"""A run folder, as a pipeline leaves it."""

from collections.abc import Collection, Mapping, Sequence
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from routecert.certify import Certificate, load_run
from routecert.deploy.bundle import Bundle
from routecert.deploy.export import export
from routecert.errors import InputError
from routecert.report import summary
from routecert.run_folder import RunFolder
from routecert.store.files import hash_file, read_json
from routecert.store.verification import mismatches

if TYPE_CHECKING:
    import pandas

    from routecert.pipeline.pipeline import AnyPolicy, Pipeline
    from routecert.report.frontier import Frontier


class Run:
    """The results in a run folder. It holds no other state, so `Run(run_dir)` opens any run again."""

    def __init__(self, run_dir: str | Path) -> None:
        self.folder = RunFolder(Path(run_dir))
        self._served: tuple[str, Bundle] | None = None

    def __repr__(self) -> str:
        return f"Run({str(self.folder.root)!r})"

    @property
    def certificate(self) -> Certificate:
        """The newest one."""
        return Certificate.load(self.folder.certificate)

    @property
    def notes(self) -> list[str]:
        """What was left out of the data, how the answers fare, and what would help: as `fit` prints it."""
        certificate, family = load_run(self.folder)
        advice = summary.true_errors, summary.missed_aims, summary.unanswered_classes, summary.causes
        lines = (line for advise in advice for line in advise(certificate, family[certificate.policy_index]))
        return [*read_json(self.folder.splits)["notes"], *lines]

    @property
    def frontier(self) -> "Frontier":
        """The answers that the planner expects at other mean costs."""
        from routecert.report.frontier import Frontier  # this imports matplotlib

        policy = self.certificate.policy
        if policy is None or not policy.forecast:
            raise InputError(
                f"The policy of {self.folder.root} was not planned. Use `compare` for a frontier."
            )
        cost, answered = policy.forecast
        points = policy.settings["rule"]["frontier"] or [policy.forecast]
        return Frontier(list(map(tuple, points)), (cost, answered))

    def verify(self) -> list[str]:
        """Every way in which the certificate disagrees with the stored cases: none, if it is sound."""
        return mismatches(self.folder, self.folder.certificate)

    def certify(self, *, model: Any = None, **options: Any) -> Self:
        """Certify again with these changes to what `fit` was given: caps, an aim, `costs` or the `model`.

        No encoder is trained again. Each new setting is a try, which lowers the certificate's probability.
        """
        self._pipeline(options, model).certify()
        return self

    def compare(
        self,
        policies: Sequence["AnyPolicy"] | None = None,
        budgets: Sequence[float] = (),
        *,
        certify: bool = False,
    ) -> "pandas.DataFrame":
        """A row per policy and budget, as `routecert compare` gives. With `certify`, each row is a try."""
        import pandas

        return pandas.DataFrame(self._pipeline({}).compare(policies, budgets, certify=certify)["rows"])

    def report(self, out: str | Path | None = None) -> Path:
        """Write the HTML report, by default to report.html in the run folder, and return its path."""
        from routecert.report.page import write_report
        from routecert.study.runs import by_config, read_run

        page = Path(out or self.folder.root / "report.html")
        return write_report(by_config([read_run(self.folder.root)]), page, ["png"]).page

    def predict(
        self,
        cases: "pandas.DataFrame | Mapping[str, ArrayLike]",
        *,
        id_column: str | None = None,
        unit_column: str | None = None,
        unavailable: Collection[str] = (),
        pending: bool = False,
    ) -> "pandas.DataFrame":
        """As `Bundle.predict`, under the newest certificate."""
        return self._bundle().predict(
            cases, id_column=id_column, unit_column=unit_column, unavailable=unavailable, pending=pending
        )

    def export(self, out: str | Path, *, allow_training_rows: bool = False) -> str:
        """Write a bundle, and return its id. A model that stores its training rows must be allowed."""
        return export(self.folder, Path(out), allow_training_rows=allow_training_rows)

    def _bundle(self) -> Bundle:
        stamp = hash_file(self.folder.certificate) if self.folder.certificate.exists() else ""
        if self._served is None or self._served[0] != stamp:
            with TemporaryDirectory() as scratch:
                export(self.folder, Path(scratch, "bundle"), for_this_process=True)
                self._served = stamp, Bundle.load(Path(scratch, "bundle"), allow_code=True)
        return self._served[1]

    def _pipeline(self, changes: Mapping[str, Any], model: Any = None) -> "Pipeline":
        from routecert.pipeline.reopening import reopened  # a pipeline holds its run

        return reopened(self.folder, changes, model)

    def _repr_html_(self) -> str | None:
        if not self.folder.certificate.exists():
            return None
        certificate = self.certificate
        plot = self.frontier._repr_html_() if certificate.policy and certificate.policy.forecast else ""
        return certificate._repr_html_() + "".join(f"<p>{escape(note)}</p>" for note in self.notes) + plot
