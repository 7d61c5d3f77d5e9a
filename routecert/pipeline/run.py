"""A run folder, as a pipeline leaves it."""

from collections.abc import Collection, Mapping, Sequence
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from routecert.cases import PolicyRecord
from routecert.certify import Certificate, load_run
from routecert.deploy.bundle import Bundle
from routecert.deploy.export import export
from routecert.deploy.live_plan import rules_of
from routecert.deploy.preview import Preview
from routecert.errors import InputError
from routecert.report import summary
from routecert.report.frontier import Frontier
from routecert.rules import Rules
from routecert.run_folder import RunFolder
from routecert.store.files import hash_file, read_json
from routecert.store.verification import mismatches

if TYPE_CHECKING:
    import pandas

    from routecert.pipeline.pipeline import AnyPolicy, Pipeline


class Run:
    """The results in a run folder. It holds no other state, so `Run(run_dir)` opens any run again."""

    def __init__(self, run_dir: str | Path) -> None:
        self.folder = RunFolder(Path(run_dir).absolute())
        self._served: tuple[str, Bundle] | None = None

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        return type(self), (self.folder.root,)

    def __repr__(self) -> str:
        return f"Run({str(self.folder.root)!r})"

    @property
    def certificate(self) -> Certificate:
        """The newest one."""
        self._check_certified()
        return Certificate.load(self.folder.certificate)

    @property
    def notes(self) -> list[str]:
        """What was left out of the data, how the answers fare, and what would help: as `fit` prints it."""
        if not self.folder.certificate.exists() and self.folder.preview.exists():
            return list(read_json(self.folder.splits)["notes"])
        certificate, family = load_run(self.folder)
        advice = summary.true_errors, summary.missed_aims, summary.unanswered_classes, summary.causes
        lines = (line for advise in advice for line in advise(certificate, family[certificate.policy_index]))
        return [*read_json(self.folder.splits)["notes"], *lines]

    @property
    def frontier(self) -> Frontier:
        """What the planner expects at other mean costs. It needs no certificate."""
        if not (policy := self._policy()).forecast:
            raise InputError(
                f"The policy of {self.folder.root} was not planned. Use `compare` for a frontier."
            )
        return Frontier.of(policy)

    def rules(self) -> Rules:
        """The plan in a few lines. In a notebook it is a flow chart."""
        return rules_of(self._policy())

    def explain(self, cases: Any, **options: Any) -> "pandas.DataFrame":
        """As `Bundle.explain`. Before it is certified, a plan shows its orders and answers nothing."""
        from routecert.deploy.explain import explain  # this imports pandas

        is_preview = self.folder.preview.exists()
        return explain(
            Preview.load(self.folder).live(self.folder) if is_preview else self._bundle(), cases, **options
        )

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
        cases: "pandas.DataFrame | Mapping[str, ArrayLike] | Any",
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

    def export(
        self, out: str | Path, *, allow_training_rows: bool = False, with_weights: bool = False
    ) -> str:
        """Write a bundle, and return its id. A model that stores its training rows must be allowed.

        `with_weights` puts any pretrained models into it, for a machine with no network.
        """
        self._check_certified()
        return export(
            self.folder, Path(out), allow_training_rows=allow_training_rows, with_weights=with_weights
        )

    def _check_certified(self) -> None:
        if self.folder.preview.exists() and not self.folder.certificate.exists():
            raise InputError(
                f"{self.folder.root} is planned, and not certified yet. Choose a cost, and `certify`."
            )

    def _policy(self) -> PolicyRecord:
        """The newest, whether it is certified or not."""
        policy = (Preview.load(self.folder) if self.folder.preview.exists() else self.certificate).policy
        if policy is None:
            raise InputError(f"{self.folder.root} holds the certificate of a table, which has no plan.")
        return policy

    def _bundle(self) -> Bundle:
        self._check_certified()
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
        if not (self.folder.certificate.exists() or self.folder.preview.exists()):
            return None
        plot = self.frontier._repr_html_() if self._policy().forecast else ""
        plot += self.rules()._repr_html_() if "rules" in self._policy().settings else ""
        if self.folder.preview.exists():
            return f"<p><strong>This is a preview, and no certificate.</strong></p>{plot}"
        return (
            self.certificate._repr_html_() + "".join(f"<p>{escape(note)}</p>" for note in self.notes) + plot
        )
