"""A ready model that only predicts is planned for, guarded and exported."""

import numpy as np
import pandas
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator

import routecert
from routecert.deploy import Bundle
from routecert.errors import InputError

SOURCES = [{"name": "first", "cost": 1, "mandatory": True}, {"name": "second", "cost": 4}]


def table(n, seed):
    frame = pandas.DataFrame(np.random.default_rng(seed).normal(size=(n, 2)), columns=["first", "second"])
    return frame.assign(y=np.where(frame["first"] + 0.8 * frame.second > 0, "ill", "well"))


class Formula:
    classes_ = ("well", "ill")  # not the task's order

    def predict(self, sources):
        first = sources["first"][:, 0]
        ill = expit(20 * (first + 0.8 * sources["second"][:, 0]) if "second" in sources else 2 * first)
        return np.stack([1 - ill, ill], axis=1)


def boosted():
    """Trained elsewhere, with the dear column blank half of the time."""
    frame = table(2000, 9)
    frame.loc[::2, "second"] = np.nan
    return FrozenEstimator(
        HistGradientBoostingClassifier(max_iter=30).fit(frame[["second", "first"]], frame.y)
    )


def most_answered_from_first(cases):
    """What the only affordable fixed subset could answer at a risk of 0.1, with no need to certify it."""
    surest_first = cases.iloc[np.argsort(-cases["first"].abs())]
    wrong = (surest_first["first"] > 0) != (surest_first.y == "ill")
    return (wrong.expanding().mean() <= 0.1).mean()


@pytest.mark.parametrize("make", [Formula, boosted])
def test_it_is_planned_for_guarded_and_served_from_a_bundle(make, tmp_path):
    run = routecert.fit(
        table(3000, 0), "y", SOURCES, model=make(), max_mean_cost=3.2, run_dir=tmp_path / "run"
    )
    assert run.verify() == []
    run.export(tmp_path / "bundle")
    with pytest.raises(InputError, match="allow_code"):
        Bundle.load(tmp_path / "bundle")
    bundle, new = Bundle.load(tmp_path / "bundle", allow_code=True), table(2000, 1)
    verdicts = bundle.predict(new)
    answered = verdicts.status == "answered"
    assert answered.mean() > most_answered_from_first(new) + 0.1
    assert (verdicts.prediction != new.y)[answered].mean() < 0.1
    assert 1.5 < verdicts.cost.mean() < 3.4
    unread = new.assign(second=new.second.where(verdicts.pattern != "first", 1e9))
    pandas.testing.assert_frame_equal(bundle.predict(unread), verdicts)
    assert bundle.predict(new.head(1).assign(first=1e4)).reason[0].startswith("first is unlike the training")


class Logits(Formula):
    def predict(self, sources):
        return np.log(super().predict(sources).clip(1e-9))


class Labels(Formula):
    def predict(self, sources):
        return super().predict(sources).argmax(axis=1)


class Ranks(Formula):
    def predict(self, sources):
        return super().predict({name: own - own.mean() for name, own in sources.items()})


@pytest.mark.parametrize(
    ("model", "message"),
    [(Logits(), "no probabilities"), (Labels(), "Return a probability for each"), (Ranks(), "Ranks routes")],
)
def test_a_model_that_cannot_be_certified_is_refused(model, message, tmp_path):
    with pytest.raises(InputError, match=message):
        routecert.fit(table(1000, 0), "y", SOURCES, model=model, run_dir=tmp_path)
