import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from routecert.errors import InputError
from routecert.readers.tables import iter_table, read_table, write_csv

CLEAN = "name,value,ok\nNA,0.5,1\n01,1234.25,0\né,-2,1\n"
VARIANTS = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "german": "sep=;\nName;VALUE;Ok\nNA;0,5;TRUE\n01;1.234,25;no\né;−2;Yes\n".encode(),
    "title": ("My cases, March\n\n" + CLEAN).encode(),
    "padded title": ("My cases,,\n,,\n" + CLEAN + ",,\n\n").encode(),
    "spaces": 'name , value, ok\n NA , "50%", 1\n\n01,"1,234.25",0\né,-2e0,1,\n'.encode(),
    "index": ",name,value,ok\n0,NA,0.5,1\n1,01,1234.25,0\n2,é,-2,1".encode(),
}


def saved(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_is_the_clean_table(table):
    assert [column.lower() for column in table.columns] == ["name", "value", "ok"]
    assert table.text("name").tolist() == ["NA", "01", "é"]
    assert table.numbers("value").tolist() == [0.5, 1234.25, -2]
    assert table.flags("ok").tolist() == [True, False, True]


@pytest.mark.parametrize("required", [(), ("name", "value")])
@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_variants_read_like_the_clean_file(tmp_path, variant, required):
    assert_is_the_clean_table(read_table(saved(tmp_path, VARIANTS[variant]), required))


def test_parquet_reads_like_csv_whole_or_in_pieces(tmp_path):
    path = tmp_path / "table.parquet"
    columns = {"name": ["NA", "01", "é"], "value": [0.5, 1234.25, -2], "ok": [True, False, True]}
    pq.write_table(pa.table(columns), path)
    assert_is_the_clean_table(read_table(path))
    assert [piece.where(0) for piece in iter_table(path, rows=2)] == [f"{path} row 1", f"{path} row 3"]


def test_pieces_keep_the_files_line_numbers(tmp_path):
    path = saved(tmp_path, VARIANTS["title"])
    assert [piece.where(0) for piece in iter_table(path, rows=2)] == [f"{path} line 4", f"{path} line 6"]


def test_missing_numbers_are_nan_only_when_allowed(tmp_path):
    table = read_table(saved(tmp_path, "id,value\na,1\nb,\nc,NA\n"))
    np.testing.assert_array_equal(table.numbers("value", allow_missing=True), [1, np.nan, np.nan])
    with pytest.raises(InputError, match="line 3: value is empty"):
        table.numbers("value")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("id,value\n", "no rows"),
        ("id,other\na,1\n", "no column 'value'"),
        ("id,value,value\na,1,2\n", "two columns"),
        ("id,value\na,0,5\n", "line 2 has 3 cells"),
        ("id,value\na,1\nb,high\n", "line 3.*not a number"),
        ("id,value\na,1_0\n", "not a number"),
        ("id,value\na,inf\n", "finite"),
        ('id,value\na,"1,234"\n', "thousands"),
        ('id,value\n"a,1\nb,2\nc,3\n', "line 2 opens a quote"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1 broken", "as Parquet"),
    ],
)
def test_bad_tables_are_refused_with_the_place_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, content), ["value"]).numbers("value")


def test_formulas_are_written_as_text_and_read_back_unchanged(tmp_path):
    path = tmp_path / "out.csv"
    write_csv(path, ["name", "value"], [("=1+1", -2.5), ("@x", None)])
    assert path.read_text().splitlines() == ["name,value", "'=1+1,-2.5", "'@x,"]
    assert read_table(path).text("name").tolist() == ["=1+1", "@x"]


@pytest.mark.parametrize(("other", "expected"), [("0,25", 8123), ("0.25", 8.123)])
def test_column_of_doubtful_marks_follows_the_rest_of_the_file(tmp_path, other, expected):
    (tmp_path / "t.csv").write_text(f"cost;share\n8.123;{other}\n950;{other}\n")
    assert read_table(tmp_path / "t.csv").numbers("cost").tolist() == [expected, 950]
