import numpy as np
import pytest

from routecert.errors import InputError
from routecert.readers.ecg import read_leads
from tests.datamodules.tiny import write_record

SIGNALS = np.arange(30).reshape(3, 10) / 10


def read(path, leads=("aVR", "I")):
    return read_leads(path, leads, sampling_rate=100, n_samples=10)


@pytest.mark.parametrize("suffix", ["", ".hea", ".dat"])
def test_leads_are_picked_by_name_in_any_case(tmp_path, suffix):
    write_record(tmp_path / "r", SIGNALS, ["i", "II", "AVR"])
    signals = read(tmp_path / f"r{suffix}")
    assert signals.dtype == np.float32
    np.testing.assert_allclose(signals, SIGNALS[[2, 0]], rtol=1e-6)


def test_gap_matters_only_in_a_lead_that_is_asked_for(tmp_path):
    write_record(tmp_path / "r", np.where(SIGNALS == 1.5, np.nan, SIGNALS), ["I", "II", "aVR"])
    assert np.isfinite(read(tmp_path / "r")).all()
    with pytest.raises(InputError, match=r"Lead II .* missing samples"):
        read(tmp_path / "r", ["II"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rate": 500}, "at 500 Hz"),
        ({"unit": "uV"}, "is in uV"),
        ({"leads": ["I", "II", "V1"]}, "no leads named aVR"),
        ({"leads": ["I", "avr", "AVR"]}, "2 leads named aVR"),
        ({"signals": SIGNALS[:, :9]}, "has 9 samples"),
    ],
)
def test_record_of_another_format_is_refused(tmp_path, change, message):
    write_record(tmp_path / "r", **{"signals": SIGNALS, "leads": ["I", "II", "aVR"], **change})
    with pytest.raises(InputError, match=message):
        read(tmp_path / "r")


@pytest.mark.parametrize(
    ("suffix", "kept"), [(".dat", 0), (".dat", 6), (".dat", 54), (".dat", 59), (".hea", 0), (".hea", 60)]
)
def test_truncated_record_is_named(tmp_path, suffix, kept):
    write_record(tmp_path / "r7", SIGNALS, ["I", "II", "aVR"])
    file = tmp_path / f"r7{suffix}"
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match="r7"):
        read(tmp_path / "r7")


@pytest.mark.parametrize("suffix", [".hea", ".dat"])
def test_missing_file_is_named(tmp_path, suffix):
    write_record(tmp_path / "r", SIGNALS, ["I", "II", "aVR"])
    (tmp_path / f"r{suffix}").unlink()
    with pytest.raises(InputError, match=f"lacks its file r{suffix}"):
        read(tmp_path / "r")
