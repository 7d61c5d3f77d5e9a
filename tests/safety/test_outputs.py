"""No command destroys a file that it was not plainly told to replace."""

import shutil
import stat

import pytest

import routecert as library
from routecert.certify import certify_table
from routecert.deploy import Bundle
from routecert.errors import InputError
from tests.deploy.tables import SOURCES, clinic
from tests.runs import refusal, routecert

NEW = clinic(20, seed=1)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
@pytest.mark.parametrize(
    "out",
    ["new.parquet/part-0.parquet", "bundle/certificate.json", "bundle/routes.csv", "link.csv", "notes.csv"],
)
def test_predict_replaces_nothing_but_routes(own, capsys, out, flags):
    (own / "new.parquet").mkdir()
    NEW.to_parquet(own / "new.parquet/part-0.parquet")
    (own / "notes.csv").write_text("mine")
    (own / "link.csv").symlink_to(own / "notes.csv")
    before = snapshot(own)
    assert "--out" in refusal(
        capsys, "predict", own / "bundle", own / "new.parquet", "--out", own / out, *flags
    )
    assert snapshot(own) == before


def test_earlier_routes_go_only_when_asked_and_keep_their_mode(own, capsys):
    NEW.to_csv(own / "new.csv", index=False)
    command = "predict", own / "bundle", own / "new.csv", "--out", own / "routes.csv"
    assert routecert(*command) == 0
    (own / "routes.csv").chmod(0o600)
    assert "--overwrite" in refusal(capsys, *command)
    assert routecert(*command, "--overwrite") == 0
    assert stat.S_IMODE((own / "routes.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["config.yaml", "certificate.json", "splits.json"])
def test_fit_leaves_a_folder_with_the_users_own_files(tmp_path, name):
    (tmp_path / name).write_text("seed_everything: 1")
    with pytest.raises(InputError, match="choose another folder"):
        library.fit(clinic(400), "y", SOURCES, run_dir=tmp_path)
    assert snapshot(tmp_path) == {tmp_path / name: b"seed_everything: 1"}


def test_a_bundle_and_a_page_are_not_written_over(own, capsys):
    (own / "index.html").write_text("<p>Mine</p>")
    before = snapshot(own)
    with pytest.raises(InputError, match="is a bundle"):
        certify_table(["lab"] * 30, [1] * 30, [True] * 30, out=own / "bundle")
    assert "no report" in refusal(capsys, "report", own / "run", "--out", own / "index.html")
    assert snapshot(own) == before


def test_damage_is_found_and_each_remedy_works(own, capsys):
    whole, policy = snapshot(own / "bundle"), own / "bundle/policy.safetensors"
    policy.write_bytes(policy.read_bytes()[:100])
    with pytest.raises(InputError, match="Export again"):
        Bundle.load(own / "bundle")
    assert routecert("verify", own / "bundle") == 1
    assert routecert("export", "--run_dir", own / "run", "--out", own / "bundle") == 0
    assert snapshot(own / "bundle") == whole
    shutil.copyfile(own / "run/config.yaml", next((own / "run/policies").iterdir()))
    assert routecert("verify", own / "run") == 1
    text = (own / "run/config.yaml").read_text()
    for size in (0, text.index("sources:") + 20, text.index("\npolicy:")):
        (own / "run/config.yaml").write_text(text[:size])
        assert "config.yaml" in refusal(capsys, "certify", "--run_dir", own / "run")
        with pytest.raises(InputError, match=r"config\.yaml"):
            library.Run(own / "run").certify()
