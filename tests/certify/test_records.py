import shutil

import pytest

from routecert.certify import Certificate, CertificationOptions, load_run
from routecert.errors import InputError
from routecert.run_folder import RunFolder
from routecert.store.files import write_json
from tests.certify.synthetic import certified_run, random_cases


def test_unchanged_options_give_the_same_bytes_in_any_folder(tmp_path):
    first = certified_run(tmp_path / "first").certificate.read_bytes()
    again = certified_run(shutil.move(tmp_path / "first", tmp_path / "second"))
    assert again.certificate.read_bytes() == first
    assert len(list(again.certificates.iterdir())) == 1


def test_every_try_is_kept_and_counted_even_after_going_back(tmp_path):
    for alpha, n_tries in ((0.1, 1), (0.05, 2), (0.1, 2)):
        run = certified_run(tmp_path, options=CertificationOptions(alpha=alpha))
        assert load_run(run)[0].provenance["n_tries"] == n_tries
    assert {Certificate.load(path).options.alpha for path in run.certificates.iterdir()} == {0.1, 0.05}


def test_run_with_changed_cases_or_no_whole_certificate_does_not_load(tmp_path):
    with pytest.raises(InputError, match="has no certificate"):
        load_run(RunFolder(tmp_path))
    run = certified_run(tmp_path)
    random_cases(seed=1).save(run.routed / "synthetic.npz")
    with pytest.raises(InputError, match="has changed"):
        load_run(run)
    write_json(run.certificate, {"patterns": []})
    with pytest.raises(InputError, match="not a whole certificate"):
        load_run(run)
