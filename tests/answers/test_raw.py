"""Texts, clips and images as sources."""

import io
import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image
from safetensors.numpy import load_file
from scipy.signal import resample_poly
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest

import routecert as library
from benchmarks.open_worlds import reviews
from routecert.data.raw import pretrained, values
from routecert.datamodules import OwnData
from routecert.deploy import Bundle, Signal, recertify
from routecert.errors import InputError
from routecert.readers.frames import Frame
from routecert.task import Raw
from tests.answers.conftest import TEXTS
from tests.runs import routecert

RNG = np.random.default_rng
NEW = reviews(600, seed=1)
RATE = 8000


def data_of(frame, sources, label="likes", **options):
    data = OwnData(sources=sources, label=label, **options)
    data.use_frame(Frame(frame))
    return data


def holds_a_rare_word(folder):
    arrays = [own.tobytes() for path in folder.glob("*.safetensors") for own in load_file(path).values()]
    archives = [zipfile.ZipFile(io.BytesIO(own)) for own in arrays if own.startswith(b"PK")]
    contents = [
        *(path.read_bytes() for path in folder.glob("*.*")),
        *(own.read(name) for own in archives for name in own.namelist()),
    ]
    return any(f"zq0x{row}name".encode() in own.lower() for own in contents for row in range(100, 140))


def test_free_text_is_read_as_text_and_served_raw(reviewed):
    bundle = Bundle.load(reviewed / "bundle")
    told = bundle.predict(NEW)
    assert [source.as_read.format.raw.kind for source in bundle.task.sources] == ["text", "text"]
    assert (told.status == "answered").mean() > 0.85
    assert (told.prediction != NEW.likes).mean() < 0.07
    assert set(told.pattern) == {"title", "title+review"}
    assert bundle.step(
        {"title": NEW.title[0], "review": {"review": NEW.review[0]}}
    ).confidence == pytest.approx(told.confidence[0], abs=1e-5)
    wide = NEW.assign(
        title=NEW.title.str.upper().str.translate({code: code + 0xFEE0 for code in range(65, 91)})
    )
    pd.testing.assert_frame_equal(bundle.predict(wide), told)
    assert not holds_a_rare_word(reviewed / "bundle")


def test_a_text_is_judged_only_once_it_is_bought(reviewed):
    bundle = Bundle.load(reviewed / "bundle")
    usual = bundle.predict(NEW[:40])
    stops = usual.pattern == "title"
    for text, cause in (
        ("x" * 100_001, "limit of 100,000 letters"),
        ("совсем другой язык " * 5, "unlike the training"),
    ):
        told = bundle.predict(NEW[:40].assign(review=text))
        pd.testing.assert_frame_equal(told[stops], usual[stops])
        assert told.reason[~stops].str.contains(cause).all()


def test_recertify_knows_the_training_texts(reviewed, tmp_path):
    bundle = shutil.copytree(reviewed / "bundle", tmp_path / "old")
    ids = library.Run(reviewed / "run").folder.splits.read_text()
    trained_on = np.array(json.loads(ids)["case_ids"]["reference"], int) - 1
    with pytest.raises(InputError, match="were used to make"):
        recertify(bundle, reviews(3000).iloc[trained_on], tmp_path / "again")
    assert recertify(bundle, NEW, tmp_path / "site").calibration["answered_fraction"] > 0.5
    assert (Bundle.load(tmp_path / "site").predict(NEW[:20]).status == "answered").any()


@pytest.mark.parametrize("entry", [{"kind": "text"}, {"transform": TfidfVectorizer(ngram_range=(1, 2))}])
def test_held_out_texts_change_no_vocabulary_and_no_model(entry):
    frame, sources = NEW.assign(id=RNG(0).permutation(len(NEW))), [{"name": "review", **entry}]
    first = data_of(frame, sources, case_id="id")
    held_out = frame.id.astype(str).isin(
        [*first.splits.case_ids["calibration"], *first.splits.case_ids["evaluation"]]
    )
    changed = data_of(
        frame.assign(review=frame.review.mask(held_out, "new words " + frame.title)), sources, case_id="id"
    )

    def learnt(data):
        (weights,) = data.prepared.weights.values()
        return [own.tobytes() for name, own in sorted(weights.items()) if name != "transformer.model"]

    assert learnt(changed) == learnt(first)
    retrained = frame.assign(review=frame.review.where(held_out, frame.title + " a b"))
    assert learnt(data_of(retrained, sources, case_id="id")) != learnt(first)


def test_a_script_with_no_spaces_is_learnt():
    letters = {code: 0x4E00 + code for code in range(33, 127)} | {32: None}
    data = data_of(NEW.assign(review=NEW.review.str.translate(letters)), [{"name": "review", "kind": "text"}])
    batch = next(iter(data.loader("calibration")))
    assert ((batch["sources"]["review"][:, -1] > 0.5) == batch["label"]).float().mean() > 0.9


def test_a_supervised_transform_gives_training_cases_no_advantage():
    noise = pd.DataFrame(RNG(0).normal(size=(600, 400))).add_prefix("x").assign(likes=NEW.likes)
    data = data_of(
        noise, [{"name": "noise", "columns": ["x*"], "transform": SelectKBest(k=20)}], batch_size=600
    )
    batch, served = (next(iter(own.loader("reference"))) for own in (data, data.as_served()))
    unseen, seen = (
        np.corrcoef(own["sources"]["noise"][:, -1], own["label"])[0, 1] for own in (batch, served)
    )
    assert abs(unseen) < 0.2 < 0.4 < seen


def test_a_users_transforms_travel_in_the_bundle_without_rare_words(tmp_path):
    def with_numbers(frame):
        return frame.assign(a=RNG(0).normal(size=len(frame)) + frame.likes, b=RNG(1).normal(size=len(frame)))

    sources = [
        {"name": "pair", "columns": ["a", "b"], "transform": PCA(2), "mandatory": True},
        {"name": "review", "transform": TfidfVectorizer()},
    ]
    run = library.fit(
        with_numbers(reviews(700)).drop(columns="title"), "likes", sources, run_dir=tmp_path / "run"
    )
    run.export(tmp_path / "bundle")
    assert "feature 2" in run.certificate.task.sources[0].format.channels
    assert not holds_a_rare_word(tmp_path / "bundle")
    told = Bundle.load(tmp_path / "bundle").predict(new := with_numbers(NEW))
    assert (told.prediction == NEW.likes).fillna(False).mean() > 0.85
    assert "unlike the training" in Bundle.load(tmp_path / "bundle").predict(new[:1].assign(a=1e4)).reason[0]
    assert library.Run(tmp_path / "run").certify(alpha=0.15).verify() == []


class Remembering(TransformerMixin, BaseEstimator):
    def fit(self, texts, _):
        self.seen_ = list(texts)
        return self

    def transform(self, texts):
        return np.array([[text.count("lovely") + text.count("soft"), text.count("awful")] for text in texts])


def test_a_transform_that_keeps_its_texts_is_not_exported(tmp_path):
    run = library.fit(
        NEW[["review", "likes"]],
        "likes",
        [{"name": "review", "transform": Remembering()}],
        run_dir=tmp_path / "run",
    )
    with pytest.raises(InputError, match="stores training rows"):
        run.export(tmp_path / "bundle")


def tone(random, is_high):
    time = np.arange(round(RATE * random.uniform(0.2, 0.3))) / RATE
    pitch = random.normal(700 if is_high else 400, 60)
    return (
        random.uniform(0.1, 0.4) * np.sin(2 * np.pi * pitch * time) + random.normal(0, 0.02, len(time))
    ).astype(np.float32)


@pytest.fixture(scope="module")
def heard(tmp_path_factory):
    """Trained by `init` and `fit` on a table of WAV files, of which one is damaged."""
    folder, random = tmp_path_factory.mktemp("heard"), RNG(0)
    labels = random.random(400) < 0.5
    for row, is_high in enumerate(labels):
        soundfile.write(folder / f"{row}.wav", tone(random, is_high), RATE)
    (folder / "7.wav").write_bytes(b"RIFF")
    pd.DataFrame({"clip": [f"{row}.wav" for row in range(400)], "y": labels}).to_csv(
        folder / "clips.csv", index=False
    )
    draft = subprocess.check_output(
        [sys.executable, "-m", "train", "init", folder / "clips.csv", "--label=y"], text=True
    )
    assert "kind: audio" in draft
    (folder / "own.yaml").write_text(draft)
    assert (
        routecert(
            "fit", "--config", folder / "own.yaml", "--run_dir", folder / "run", "--wandb.mode=disabled"
        )
        == 0
    )
    assert "1 files of 'clip' cannot be read" in library.Run(folder / "run").notes[0]
    library.Run(folder / "run").export(folder / "bundle")
    return Bundle.load(folder / "bundle")


def test_a_clip_gives_one_verdict_in_every_form(heard, tmp_path):
    clip = tone(RNG(5), True)
    soundfile.write(tmp_path / "clean.wav", clip, RATE)
    soundfile.write(tmp_path / "stereo.flac", np.column_stack([clip, clip]), RATE)
    soundfile.write(tmp_path / "fast.wav", resample_poly(clip, 441, 80), 44_100)
    cells = [
        *sorted(tmp_path.iterdir()),
        (tmp_path / "clean.wav").read_bytes(),
        Signal((clip * 32767).astype(np.int16), RATE),
    ]
    steps = [heard.step({"clip": cell}) for cell in cells]
    assert {step.prediction for step in steps} == {True}
    assert np.ptp([step.confidence for step in steps]) < 0.01


def test_a_bad_clip_declines_its_own_case_with_the_cause(heard, tmp_path):
    soundfile.write(tmp_path / "good.wav", tone(RNG(5), False), RATE)
    soundfile.write(tmp_path / "silent.wav", np.zeros(2000), RATE)
    soundfile.write(tmp_path / "long.wav", np.zeros(601 * 100), 100)
    (tmp_path / "text.wav").write_text("no clip")
    causes = {
        "good": "",
        "silent": "loudness is 0",
        "long": "limit of 600 s",
        "text": "damaged",
        "gone": "does not exist",
    }
    told = heard.predict(pd.DataFrame({"clip": [str(tmp_path / f"{name}.wav") for name in causes]}))
    assert told.status.tolist() == ["answered", *["declined"] * 4]
    assert all(cause in reason for cause, reason in zip(causes.values(), told.reason, strict=True))


def picture(random, is_left):
    pixels = random.integers(100, 160, (12, 16)).astype(np.uint8)
    pixels[3:9, slice(2, 7) if is_left else slice(9, 14)] = 255
    return pixels


def test_files_of_images_give_what_their_arrays_give(tmp_path):
    random = RNG(0)
    labels = random.random(300) < 0.5
    arrays = np.array([picture(random, is_left) for is_left in labels])
    for row, pixels in enumerate(arrays):
        Image.fromarray(pixels).save(tmp_path / f"{row}.png")
    paths = [str(tmp_path / f"{row}.png") for row in range(300)]
    raw = [{"name": "photo", "kind": "image"}]
    forms = [
        (arrays[:, None], [{"name": "photo"}]),
        (paths, raw),
        (arrays / 255, raw),
        (pd.Series(list(arrays)), raw),
    ]
    batches = [
        next(iter(data_of({"photo": cells, "y": labels}, sources, "y").loader("calibration")))
        for cells, sources in forms
    ]
    assert all(batch["sources"]["photo"].equal(batches[0]["sources"]["photo"]) for batch in batches)

    data = OwnData(sources=raw, label="y")
    data.use_frame(Frame({"photo": paths, "y": labels}))
    bundle = library.Pipeline(data, run_dir=tmp_path / "run", trainer={"max_epochs": 8}, quiet=True).fit()
    clean = Image.fromarray(picture(random, True))
    turned, clear = Image.Exif(), np.asarray(clean) == 255
    turned[0x0112] = 6
    clean.transpose(Image.ROTATE_90).save(tmp_path / "turned.png", exif=turned)
    Image.fromarray(np.dstack([clean * ~clear] * 3 + [255 * ~clear]).astype(np.uint8)).save(
        tmp_path / "clear.png"
    )
    Image.fromarray(np.asarray(clean).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    clean.convert("RGB").save(tmp_path / "colour.bmp")
    Image.new("L", (16, 12), 200).save(tmp_path / "blank.png")
    Image.new("1", (8000, 8000)).save(tmp_path / "huge.png")
    names = ["turned.png", "clear.png", "deep.png", "colour.bmp", "blank.png", "huge.png"]
    told = bundle.predict({"photo": [str(tmp_path / name) for name in names]})
    assert set(told.confidence[:4]) == {bundle.predict({"photo": [clean]}).confidence[0]}
    assert told.prediction[:4].all()
    assert ("is flat" in told.reason[4], "limit of 50,000,000 pixels" in told.reason[5]) == (True, True)
    with pytest.raises(InputError, match="limit of 50,000,000 pixels"):
        data_of({"photo": [*paths[1:], str(tmp_path / "huge.png")], "y": labels}, raw, "y").setup()


def test_the_papers_method_takes_text(tmp_path):
    data = data_of(NEW, [own | {"kind": "text"} for own in TEXTS])
    run = library.Pipeline(
        data, run_dir=tmp_path / "run", policy="look_ahead", trainer={"max_epochs": 25}, quiet=True
    ).fit()
    assert (run.predict(new := reviews(100, seed=2)).prediction == new.likes).fillna(False).mean() > 0.5


@pytest.mark.slow
def test_a_pretrained_model_is_pinned_cached_and_can_travel_in_the_bundle(hub, tmp_path, monkeypatch):
    embedded, embed = [], pretrained.Embedder._embed

    def counted(self, items, folder):
        if len(embedded) == 64 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        embedded.extend(items)
        return embed(self, items, folder)

    monkeypatch.setattr(pretrained.Embedder, "_embed", counted)
    sources = [
        {"name": "title", "kind": "text", "mandatory": True},
        {"name": "review", "kind": "text", "cost": 9, "pretrained": "sentence-transformers/all-MiniLM-L6-v2"},
    ]
    with pytest.raises(KeyboardInterrupt):
        library.fit(NEW, "likes", sources, max_mean_cost=7, run_dir=tmp_path / "run")
    run = library.fit(NEW, "likes", sources, max_mean_cost=7, run_dir=tmp_path / "run").certify(
        max_mean_cost=6
    )
    assert sorted(embedded) == sorted(NEW.review)
    model = run.certificate.task.sources[1].format.learnt.pretrained
    assert (len(model.revision), len(model.sha256)) == (40, 64)
    assert (
        "We cannot know what sentence-transformers/all-MiniLM-L6-v2 was trained on"
        in run.certificate.statement
    )

    run.export(tmp_path / "bundle", with_weights=True)
    monkeypatch.setattr(pretrained, "locate", None)
    embedded.clear()
    told = Bundle.load(tmp_path / "bundle").predict(new := reviews(60, seed=2))
    assert sorted(embedded) == sorted(new.review[told.pattern == "title+review"])
    assert 0 < len(embedded) < 60
    assert (told.prediction == new.likes).fillna(False).mean() > 0.75
    next(tmp_path.glob("bundle/pretrained/*/config.json")).write_text("{}")
    with pytest.raises(InputError, match="not those that were certified"):
        Bundle.load(tmp_path / "bundle").predict(new)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name"),
    [("image", "facebook/dinov2-small"), ("audio", "openai/whisper-tiny"), ("text", "google-t5/t5-small")],
)
def test_an_embedding_does_not_depend_on_its_batch(hub, kind, name):
    random = RNG(0)
    cells = {
        "image": [picture(random, own) for own in (0, 1)],
        "audio": [tone(random, own) for own in (0, 1)],
        "text": ["short", "a much longer text than that"],
    }[kind]
    embedder = pretrained.Embedder(pretrained.locate(name, None)[0], Raw(kind, ("cell",), RATE))
    together = embedder(values.Cells(cells, None))
    np.testing.assert_allclose(embedder(values.Cells(cells[:1], None))[0], together[0], atol=1e-5)
    assert together[0] @ together[1] < 0.9999


def test_a_model_with_code_of_its_own_is_refused_and_not_run(tmp_path):
    classes = '{"AutoConfig": "own.Config", "AutoTokenizer": ["own.Tokenizer", null]}'
    (tmp_path / "config.json").write_text(f'{{"model_type": "own", "auto_map": {classes}}}')
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="needs no code of its own"):
        _ = data_of(NEW, [{"name": "review", "kind": "text", "pretrained": str(tmp_path)}]).task
    assert not (tmp_path / "ran").exists()


def test_without_the_extras_text_works_and_the_rest_names_its_install_command(reviewed):
    script = f"""
import sys
absent = "transformers huggingface_hub soundfile fastapi uvicorn starlette openai"
sys.modules.update(dict.fromkeys(absent.split()))
import pytest
from routecert.cli import main
from routecert.collect import Chat
from routecert.data.raw.pretrained import locate
from routecert.deploy import Bundle
from routecert.readers.media import open_clip
case = {{"title": "lovely soft dress and it is", "review": {NEW.review[0]!r}}}
assert Bundle.load({str(reviewed / "bundle")!r}).step(case).prediction
uses = dict(audio=lambda: open_clip(b"", None, None), pretrained=lambda: locate("a/b", None))
for extra, use in dict(uses, collect=Chat("m", "p", 0, 0).check).items():
    with pytest.raises(ValueError, match=f"pip install .*{{extra}}"):
        use()
assert main(["serve", "bundle"]) == 2
"""
    assert (
        ".[serve]"
        in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stderr
    )
