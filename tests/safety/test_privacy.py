"""Nothing about a person leaves the run folder, and a bundle runs nothing that it was not allowed to."""

import io
import json
import re
import stat
import zipfile

import numpy as np
import pytest
import torch
from scipy.stats import loguniform
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import routecert as library
from routecert.deploy import Bundle, recertify
from routecert.deploy.manifest import write_manifest
from routecert.deploy.sketches import Seen, hash_names
from routecert.errors import InputError
from routecert.estimators.contents import keeper_of_rows
from routecert.estimators.spec import spec_of
from routecert.parts import imports_refused
from routecert.predictors.estimator import Estimator
from routecert.predictors.specialists.folds import Folds
from routecert.store.files import read_json
from tests.deploy.tables import SOURCES, clinic, fitted
from tests.runs import refusal, routecert
from tests.safety.conftest import HOME, with_records

SITE = with_records(clinic(900, seed=3, first=9000), 1).eval("patient = patient + 2_000_000")


def contents(folder):
    """Each file's bytes, with archives unpacked and UTF-32 as plain text."""
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from (archive.read(name).replace(b"\0\0\0", b"") for name in archive.namelist())
        else:
            yield path.read_bytes()


def numbers_in(folder, numbers):
    found = {
        match for content in contents(folder) for match in re.findall(rb"(?<![\d.])\d{7}(?!\d)", content)
    }
    return {int(number) for number in found} & set(numbers)


def test_a_million_candidates_single_out_no_record_number(planned):
    (sketch,) = Seen.load(planned / "bundle/seen.npz").units
    candidates = np.arange(4_000_000, 5_000_000, 10)
    matches = sketch.matches(hash_names(map(str, candidates)))
    assert sketch.matches(hash_names(HOME.patient.astype(str))).all()
    assert 0.45 < matches.mean() < 0.55
    assert np.isin(candidates[matches], HOME.patient).mean() < 2.5 * len(HOME) / 1e6
    assert len(numbers_in(planned / "run", HOME.patient)) == len(HOME)
    assert not numbers_in(planned / "bundle", HOME.patient)


def test_no_rare_category_is_named_and_its_cases_are_still_served(planned):
    assert not any(b"room p" in content for content in contents(planned / "bundle"))
    bundle = Bundle.load(planned / "bundle")
    assert bundle.task.sources[0].format.categories == {"ward": ("north", "south")}
    assert (bundle.predict(SITE[::50]).status == "answered").any()


def test_a_recertified_bundle_holds_no_case_and_still_verifies(own, capsys):
    recertify(own / "bundle", SITE, own / "new")
    assert {path.name for path in (own / "new").rglob("*")} == {
        path.name for path in (own / "bundle").iterdir()
    }
    assert not numbers_in(own / "new", SITE.patient) | numbers_in(own / ".routecert-tries", SITE.patient)
    assert stat.S_IMODE((own / "new.run").stat().st_mode) == 0o700
    assert routecert("verify", own / "new") == 0
    (own / "new").rename(own / "shipped")
    assert "holds no case to recompute from" in refusal(capsys, "verify", own / "shipped")


@pytest.mark.parametrize("digits", [4, 2])
def test_the_training_rows_are_refused_though_rounded(own, digits):
    with pytest.raises(InputError, match="of the cases were used"):
        recertify(own / "bundle", HOME.round(digits).assign(patient=range(len(HOME))), own / "new")


def test_no_checkpoint_or_cache_holds_an_id_and_the_run_is_its_owners(tmp_path, monkeypatch):
    monkeypatch.setenv("ROUTECERT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("routecert.datamodules.own.own_data._MOST_BYTES_IN_MEMORY", 0)
    run = fitted(tmp_path, HOME[:600]) / "run"
    assert torch.load(run / "checkpoints/reference/model.ckpt")["routecert"]["roles"]
    assert not numbers_in(run / "checkpoints", HOME.patient)
    assert not (tmp_path / "cache").exists()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (run, run / "data", *run.glob("data/*.h5"))]
    assert modes == [0o700, 0o700, 0o600]


def test_a_model_that_stores_its_rows_is_exported_only_if_that_is_accepted(tmp_path):
    model = make_pipeline(StandardScaler(), KNeighborsClassifier())
    run = library.fit(clinic(600), "y", SOURCES, model=model, run_dir=tmp_path / "run")
    assert len(run.predict(SITE[:3])) == 3
    with pytest.raises(InputError, match=r"KNeighborsClassifier .* stores training rows"):
        run.export(tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()
    run.export(tmp_path / "bundle", allow_training_rows=True)
    assert Bundle.load(tmp_path / "bundle").predict(SITE[:3]).equals(run.predict(SITE[:3]))


class Remembers:
    def fit(self, rows, _):
        self.memory = rows.tolist()
        return self


ROWS = np.random.default_rng(0).normal(size=(120, 3)).astype(np.float32)
LABELS = (ROWS[:, 0] > 0).astype(np.int64)


@pytest.mark.parametrize(
    ("model", "keeper"),
    [(CalibratedClassifierCV(SVC()), "SVC"), (Remembers(), "Remembers"), (RandomForestClassifier(3), None)],
)
def test_rows_are_found_wherever_a_model_keeps_them(model, keeper):
    assert keeper_of_rows(model.fit(ROWS, LABELS), 3) == keeper


def stored(model):
    cases = Folds(ROWS, LABELS, LABELS * 0, LABELS > -1, 1, 2)
    estimator = Estimator.fitted(json.loads(json.dumps(spec_of(model))), list("abc"), cases, 0)
    return estimator, estimator.to_arrays(ROWS, 0)


@pytest.mark.parametrize(
    "model",
    [
        StackingClassifier([("linear", LogisticRegression()), ("bayes", GaussianNB())]),
        GridSearchCV(RandomForestClassifier(5), {"max_depth": range(1, 3)}, scoring="roc_auc"),
        RandomizedSearchCV(LogisticRegression(), {"C": loguniform(0.1, 10)}, n_iter=2),
        make_pipeline(StandardScaler(), SelectKBest(k=2), LogisticRegression()).set_output(
            transform="pandas"
        ),
        *("sklearn.ensemble." + name + "BoostingClassifier" for name in ("Gradient", "HistGradient")),
        "sklearn.neural_network.MLPClassifier",
        "sklearn.calibration.CalibratedClassifierCV",
        "lightgbm.LGBMClassifier",
    ],
    ids=lambda model: model if isinstance(model, str) else type(model).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_ordinary_estimators_are_stored_and_load_with_no_code(model):
    estimator, arrays = stored(model)
    with imports_refused("No."):
        np.testing.assert_allclose(
            Estimator.from_arrays(arrays).probabilities(ROWS), estimator.probabilities(ROWS)
        )
    assert not np.isin(arrays["probe"], ROWS).any()


def with_schema(arrays, old, new):
    content = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(arrays["estimator"].tobytes())) as given,
        zipfile.ZipFile(content, "w") as out,
    ):
        for name in given.namelist():
            out.writestr(
                name, re.sub(old, new, given.read(name)) if name == "schema.json" else given.read(name)
            )
    return arrays | {"estimator": np.frombuffer(content.getvalue(), np.uint8)}


def test_a_type_of_a_trusted_package_is_not_trusted_for_that():
    named = rb'"__class__": "GaussianNB",\s*"__module__": "[\w.]+"'
    arrays = with_schema(stored(GaussianNB())[1], named, b'"__class__": "memmap", "__module__": "numpy"')
    with imports_refused("No."), pytest.raises(InputError, match=r"needs to import numpy\.memmap"):
        Estimator.from_arrays(arrays)


def test_an_estimator_of_another_version_gets_a_remedy():
    with pytest.raises(InputError, match="Install the versions"):
        Estimator.from_arrays(with_schema(stored(GaussianNB())[1], b'"var_"', b'"sigma_"'))


@pytest.mark.parametrize("place", ["certifier", "model"])
def test_nothing_that_a_bundle_names_is_imported_without_allow_code(own, monkeypatch, capsys, place):
    (own / "planted.py").write_text("open(__file__ + '.ran', 'w').close()")
    monkeypatch.syspath_prepend(own)
    certificate, manifest = (
        read_json(own / "bundle" / name) for name in ("certificate.json", "manifest.json")
    )
    if place == "certifier":
        certificate["options"]["kind"] = "planted.Certifier"
    else:
        certificate["provenance"]["policy_options"]["init_args"]["model"] = {"class_path": "planted.Model"}
    (own / "bundle/certificate.json").write_text(json.dumps(certificate))
    write_manifest(
        own / "bundle", {k: v for k, v in manifest.items() if k not in ("bundle_id", "format_version")}
    )
    SITE.to_csv(own / "site.csv", index=False)
    status = routecert("recertify", own / "bundle", own / "site.csv", "--out", own / "new", "--replan")
    assert (status, "--allow_code" in capsys.readouterr().err) == (
        (2, True) if place == "certifier" else (0, False)
    )
    routecert("verify", own / "bundle")
    assert not (own / "planted.py.ran").exists()
