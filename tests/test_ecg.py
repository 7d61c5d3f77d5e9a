import subprocess
import sys

import numpy as np
import pytest
import scipy.signal
import wfdb

from routecert.errors import InputError
from routecert.readers.ecg import Record, find_records, read_leads
from routecert.readers.record_labels import label_records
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
        ({"rate": 500}, "too short: 0.02 s"),
        ({"unit": "mmHg"}, "is in mmHg"),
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


def edit_header(path, old, new):
    header = path.with_suffix(".hea")
    assert old in header.read_bytes()
    header.write_bytes(header.read_bytes().replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"100 10\n", b"100 10 2019-02-09 10:11:12\n"),
        (b"r 3 100 10\n", b"r.mat 3 100.0 10 09-Feb-2019 10:11:12\r\n"),
        (b"100 10\n", b"100\n"),
        (b"1000.0(0)/mV", b"1/uV"),
        (b"1000.0(0)/mV", "1/\u00b5V".encode()),
        (b"1000.0(0)/mV", "1/\u00b5V".encode("cp1252")),
        (b"1000.0(0)/mV", "1/\u03bcV".encode()),
    ],
)
def test_odd_headers_give_the_clean_record(tmp_path, old, new):
    write_record(tmp_path / "r", SIGNALS, ["I", "II", "aVR"])
    clean = read(tmp_path / "r")
    edit_header(tmp_path / "r", old, new)
    np.testing.assert_array_equal(read(tmp_path / "r"), clean)


@pytest.mark.parametrize("storage", ["16", "212", "32"])
def test_values_are_wfdbs_and_a_changed_sample_fails_the_checksum(tmp_path, storage):
    wfdb.wrsamp(
        "r", 100, ["mV"] * 3, ["I", "II", "aVR"], SIGNALS.T, fmt=[storage] * 3, write_dir=str(tmp_path)
    )
    expected = wfdb.rdrecord(str(tmp_path / "r")).p_signal.T[[2, 0]]
    np.testing.assert_array_equal(read(tmp_path / "r"), expected.astype(np.float32))
    content = (tmp_path / "r.dat").read_bytes()
    (tmp_path / "r.dat").write_bytes(content[:18] + bytes(len(content) - 18))
    with pytest.raises(InputError, match=r"Lead aVR .* checksum"):
        read(tmp_path / "r")


@pytest.mark.parametrize("rate", [257, 500, 1000])
def test_other_rate_is_filtered_resampled_and_cropped_to_its_beginning(tmp_path, rate):
    time = np.arange(3 * rate) / rate
    hum = 0.5 * np.sin(2 * np.pi * 90 * time)  # would alias to 10 Hz
    write_record(tmp_path / "r", (np.sin(2 * np.pi * 1.3 * time) + hum)[None], ["I"], rate)
    record = Record(tmp_path / "r")
    (lead,) = record.leads(["I"], 100, 200)
    np.testing.assert_allclose(lead[5:-5], np.sin(2 * np.pi * 1.3 * np.arange(200) / 100)[5:-5], atol=0.01)
    assert record.notes == ["cropped to the first 2 s", f"resampled from {rate} Hz to 100 Hz"]


def test_records_are_found_once_and_named_by_path_where_names_clash(tmp_path):
    for name in ("a/r1", "a/r2", "b/r1"):
        write_record(tmp_path / name, SIGNALS, ["I", "II", "aVR"])
    (tmp_path / "a/._r1.hea").write_bytes(b"\0\5\x16\7")
    assert list(find_records([tmp_path / "a", tmp_path / "a/r1.dat"])) == ["r1", "r2"]
    assert list(find_records([tmp_path])) == [str(tmp_path / name) for name in ("a/r1", "a/r2", "b/r1")]


def test_records_are_labelled_by_their_codes_or_by_a_table(tmp_path):
    for name, comment in {"r1": "#Dx: 3,2,1", "r2": "# Dx: 3", "r3": "#Dx: Unknown"}.items():
        write_record(tmp_path / name, SIGNALS, ["I", "II", "aVR"])
        edit_header(tmp_path / name, b"aVR\n", f"aVR\n{comment}\n".encode())
    records, table = find_records([tmp_path]), tmp_path / "labels.csv"
    assert label_records(records, dx={"1": "AF", "2": "flutter", "other": "no"}).strings("label") == [
        "AF",
        "no",
        "",
    ]
    with pytest.raises(InputError, match="No record has any of the Dx codes 9"):
        label_records(records, dx={"9": "AF", "other": "no"})
    table.write_text("case_id,label\nR3,c\nr4,d\nfolder\\r1.hea,a\nr2,b\n")
    assert label_records(records, table=table).strings("label") == ["a", "b", "c"]
    table.write_text("case_id,label\nr1,a\nr2,b\n")
    with pytest.raises(InputError, match="no rows whose case_id is the record r3"):
        label_records(records, table=table)


def test_real_hospital_is_read_but_for_its_damaged_record(real_data, tmp_path):
    subprocess.run([sys.executable, real_data / "chapman" / "unpack", tmp_path], check=True)
    records, damaged = find_records([tmp_path]), []
    for name, path in records.items():
        try:
            read_leads(path, ["I", "V6"], sampling_rate=100, n_samples=1000)
        except InputError:
            damaged.append(name)
    assert (len(records), damaged) == (1000, ["JS01052"])
    assert label_records(records, dx={"164889003": "AF", "other": "no"}).strings("label").count("AF") == 177
    independent = scipy.signal.resample(wfdb.rdrecord(str(records["JS00001"])).p_signal[:, 0], 1000)
    assert np.corrcoef(Record(records["JS00001"]).leads(["I"], 100, 1000)[0], independent)[0, 1] > 0.99
