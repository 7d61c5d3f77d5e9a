"""Running live cases through a certified policy."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike
from safetensors.numpy import load

from routecert.acquire.progress import Progress
from routecert.arrays import Arrays
from routecert.certify import Certificate
from routecert.data.live import LiveCases, Reading
from routecert.deploy.calling import Calling
from routecert.deploy.live_plan import LivePlan, source_part
from routecert.deploy.manifest import changed, read_manifest, tensor_file
from routecert.deploy.single_case import SingleCase
from routecert.deploy.steps import Acquire, Answer, Decline, Fallback
from routecert.deploy.verdicts import before_declining
from routecert.parts import imports_refused
from routecert.store.weights import hash_weights

if TYPE_CHECKING:
    import pandas


class Bundle(LivePlan):
    """Models, preprocessing, policy, noise bank and certificate. It runs on the CPU.

    A bundle keeps no state between calls, so any number of threads may share one.

    Attributes:
        id: A hash of all that it holds.
        task: The sources, with their costs and formats, and the classes.
        certificate: What is guaranteed.
    """

    def __init__(self, folder: Path, expected_id: str | None = None, allow_code: bool = False) -> None:
        manifest, self.certificate = read_manifest(folder, expected_id)
        assert self.certificate.task is not None
        assert self.certificate.policy is not None
        self.id: str = manifest["bundle_id"]
        self.folder, self.manifest, self._allows_code = folder, manifest, allow_code
        weights, own = _certified_weights(folder, self.certificate), self.certificate
        with self.trusted_code_only():
            task, record = self.certificate.task, self.certificate.policy
            super().__init__(task, record, own.provenance, own.starts, manifest, weights, folder)

    @classmethod
    def load(cls, path: str | Path, *, expected_id: str | None = None, allow_code: bool = False) -> "Bundle":
        """Open a bundle, and refuse it if anything in it has changed or its id is not `expected_id`.

        A bundle with a user's policy, encoder or model loads it only with `allow_code`.
        """
        return cls(Path(path), expected_id, allow_code)

    def trusted_code_only(self) -> AbstractContextManager[None]:
        """Within this, nothing that the bundle names is imported, unless it was loaded with `allow_code`."""
        remedy = f"If you trust {self.folder}, load it with allow_code=True, or pass --allow_code."
        return nullcontext() if self._allows_code else imports_refused(remedy)

    def step(
        self,
        sources: Mapping[str, object],
        *,
        unavailable: Collection[str] = (),
        start: Collection[str] | None = None,
        case_id: str | None = None,
        outage: Collection[str] = (),
    ) -> Acquire | Answer | Decline:
        """Follow the certified route as far as the sources at hand allow.

        A source at hand is not read until the policy buys it, because the certificate covers that route only.

        Args:
            sources: By name: an array, a mapping by lead or column, or a `Signal`. Or a text, a path, or a
                model's answer as `answer` takes it.
            unavailable: Sources that this case lacks, as calibration cases now and then did.
            start: What the case had before any purchase. Needed if calibration had several starts.
            case_id: Needed by a policy that draws on chance, such as `random`.
            outage: Sources that no case can have at present. A case that wants one declines.
        """
        case = SingleCase(
            self, case_id, start, self.task.pattern_of(unavailable), self.task.pattern_of(outage)
        )
        return case.step(sources)

    def answer(
        self,
        request: Any,
        callables: Mapping[str, Callable[[Any], Any]],
        *,
        timeout: float | None = None,
        fallback: str | Callable[[Any], Any] | None = None,
    ) -> Answer | Decline | Fallback:
        """Call only what the plan buys. A call that fails or takes too long declines the case.

        Args:
            request: What each callable gets. It also gives the sources that have none, by name or by column.
            callables: By source. A model returns its answer, (answer, confidence), or that with its cost.
            timeout: In seconds, for each call.
            fallback: A model's name or a callable, whose answer a declined case gets. It is not certified.
        """
        return Calling(SingleCase(self), request, callables, timeout, fallback).run()

    async def answer_async(
        self,
        request: Any,
        callables: Mapping[str, Callable[[Any], Any]],
        *,
        timeout: float | None = None,
        fallback: str | Callable[[Any], Any] | None = None,
    ) -> Answer | Decline | Fallback:
        """As `answer`. The callables may be async, and what is bought together is called at once."""
        return await Calling(SingleCase(self), request, callables, timeout, fallback).run_async()

    def route(self, cases: LiveCases, outage: int = 0) -> Progress:
        """As far as the sources at hand allow."""
        progress = self.server.advance(cases, outage)
        return (
            before_declining(self.certificate, progress, cases, outage)
            if self.record.decline_only_after
            else progress
        )

    def predict(
        self,
        cases: "pandas.DataFrame | Mapping[str, ArrayLike] | Any",
        *,
        id_column: str | None = None,
        unit_column: str | None = None,
        unavailable: Collection[str] = (),
        pending: bool = False,
    ) -> "pandas.DataFrame":
        """Answer, decline or say what to order, for each row. The result is like `routecert predict`'s file.

        Args:
            cases: A data frame, whose index the result keeps, or arrays by name. A source whose columns are
                absent is not yet bought.
            id_column: The column of case ids. The default is the row's number, from 1.
            unit_column: The column of the patient or other unit, which is copied for the monitor.
            unavailable: Sources that no case can have at present.
            pending: An empty cell is not yet bought. Otherwise it cannot be had.
        """
        from routecert.deploy.predict import predict_frame  # this imports pandas

        return predict_frame(self, cases, Reading(id_column, unit_column, pending), unavailable)

    def explain(self, cases: Any, **options: Any) -> "pandas.DataFrame":
        """A row for each step of each case. It takes what `predict` does."""
        from routecert.deploy.explain import explain  # this imports pandas

        return explain(self, cases, **options)


def _certified_weights(folder: Path, certificate: Certificate) -> dict[str, Arrays]:
    """The arrays that the certificate names by hash, by part."""
    assert certificate.policy is not None
    settings, weights = certificate.policy.settings, {}
    hashes = {
        stage: own.get("stored", own["weights_hash"])
        for stage, own in certificate.provenance["models"].items()
    }
    hashes |= {"noise": settings.get("bank", {}).get("hash"), "policy": settings["rule"].get("weights")}
    sources = enumerate(certificate.task.sources if certificate.task else ())
    hashes |= {source_part(index): own.format.learnt.weights for index, own in sources if own.format.learnt}
    for part in filter(hashes.get, hashes):
        path = folder / tensor_file(part)
        weights[part] = load(path.read_bytes()) if path.is_file() else {}
        if hash_weights(weights[part]) != hashes[part]:
            raise changed(path)
    return weights
