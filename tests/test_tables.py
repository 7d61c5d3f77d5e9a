import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from routecert.errors import InputError
from routecert.readers.tables import Dialect, Table, iter_table, read_table, write_csv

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
    "no units": CLEAN.replace("ok\n", "ok\n,-,\n").encode(),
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
        ("id,value\na,1\nb,2\nTotal,3\n", "line 4 starts with 'Total'"),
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


def reading(tmp_path, content, **dialect):
    try:
        return read_table(saved(tmp_path, content), dialect=Dialect(**dialect)).numbers("x")[0]
    except InputError as error:
        return "doubt" if "--decimal" in str(error) else "fault"


@pytest.mark.parametrize(
    ("row", "alone", "by_point", "by_comma"),
    [
        ("1.240;7", "doubt", 1.24, 1240),
        ("1.240;0,5", "doubt", 1.24, 1240),
        ("1.240;0.5", 1.24, 1.24, 1240),
        ("1,240;0,5", 1.24, 1240, 1.24),
        ("1,240;0.5", "doubt", 1240, 1.24),
        ("1.240,7", 1.24, 1.24, 1240),
        ('1.240,"0,5"', "doubt", 1.24, 1240),
        ('"1,240",0.5', 1240, 1240, 1.24),
        ("0,5;0.5", 0.5, "fault", 0.5),
        ("1 234,5;7", 1234.5, "fault", 1234.5),
    ],
)
def test_other_cells_can_refuse_a_doubtful_number_and_never_change_it(
    tmp_path, row, alone, by_point, by_comma
):
    content = f"x{';' if ';' in row else ','}y\n{row}\n"
    readings = [reading(tmp_path, content, decimal=mark) for mark in (None, ".", ",")]
    assert readings == [alone, by_point, by_comma]


def test_order_of_rows_and_size_of_pieces_change_no_value(tmp_path):
    random = np.random.default_rng(0)
    spellings = [
        "1.240",
        "1,240",
        "0.5",
        "0,5",
        "1.234,5",
        "1,234.5",
        "7",
        "",
        "NA",
        "5%",
        "high",
        "TRUE",
        "1e3",
    ]

    def values(rows, separator, size):
        with (tmp_path / "t.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([("id", "x", "y"), *rows])
        found = {}
        try:
            for table in iter_table(tmp_path / "t.csv", ["id"], size):
                x, faults = table.numbers_or_faults("x")
                found |= {
                    name: (str(x[row]), faults.get(row)) for row, name in enumerate(table.strings("id"))
                }
        except InputError:
            return None
        return found

    n_read = 0
    for separator in ",;\t" * 20:
        few = random.choice(spellings, 3)
        rows = [(f"r{row}", *random.choice(few, 2)) for row in range(6)]
        expected = values(rows, separator, 100)
        assert values(random.permutation(rows), separator, 2) == expected
        n_read += expected is not None
    assert 30 < n_read < 60


def test_one_bad_cell_is_a_fault_of_its_row_alone(tmp_path):
    table = read_table(saved(tmp_path, "id,x\na,1.5\nb,high\nc,\nd,inf\ne,TRUE\nf,false\n"))
    values, faults = table.numbers_or_faults("x")
    np.testing.assert_array_equal(values, [1.5, np.nan, np.nan, np.nan, 1, 0])
    assert faults == {1: "x is 'high', which is not a number", 3: "x is 'inf', which is not a number"}


def test_doubtful_separator_and_other_encodings_need_their_options(tmp_path):
    path = saved(tmp_path, "a;b,c\n1;2,3\n")
    with pytest.raises(InputError, match="--separator"):
        read_table(path)
    assert read_table(path, dialect=Dialect(separator=";")).columns == ("a", "b,c")
    path = saved(tmp_path, "city\nМосква\n".encode("cp1251"))
    assert read_table(path, dialect=Dialect(encoding="cp1251")).strings("city") == ["Москва"]
    with pytest.raises(InputError, match="--encoding"):
        read_table(path, dialect=Dialect(encoding="utf-8"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_first_accent_may_come_late(tmp_path, encoding):
    path = saved(tmp_path, ("a,b\n" + f"{'x' * 99},1\n" * 3000 + "Muñoz,2\n").encode(encoding))
    assert read_table(path).strings("a")[-1] == "Muñoz"


def test_cell_of_two_lines_may_cross_a_piece_and_a_repeated_header_is_no_row(tmp_path):
    pieces = list(iter_table(saved(tmp_path, 'a,b\n1,x\n2,"y\nz"\na,b\n3,w\n'), rows=2))
    assert [piece.strings("b") for piece in pieces] == [["x"], ["y\nz"], ["w"]]
    assert [list(piece.lines) for piece in pieces] == [[2], [3], [6]]


def test_workbook_gzip_and_parquet_folder_read_like_the_clean_file(tmp_path):
    frame = pd.DataFrame({"name": ["NA", "01", "é"], "value": [0.5, 1234.25, -2], "ok": [True, False, True]})
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="Read me")
        frame.to_excel(book, sheet_name="Cases", index=False, startrow=2, startcol=1)
    for decimal in (None, ","):
        assert_is_the_clean_table(
            read_table(tmp_path / "t.xlsx", dialect=Dialect(sheet="Cases", decimal=decimal))
        )
    with pytest.raises(InputError, match=r"'Read me' \(--sheet"):
        read_table(tmp_path / "t.xlsx", ["value"])
    frame.to_csv(tmp_path / "t.csv.gz", index=False)
    assert_is_the_clean_table(read_table(tmp_path / "t.csv.gz"))
    frame.assign(site=["007", "007", "8"]).to_parquet(tmp_path / "parts", partition_cols=["site"])
    parts = read_table(tmp_path / "parts", ["site"])
    assert (parts.strings("site"), parts.numbers("value").tolist()) == (
        ["007", "007", "8"],
        [0.5, 1234.25, -2],
    )


def test_typed_columns_work_or_are_named():
    columns = {
        "count": pd.array([1, None], "Int64"),
        "truth": pd.array([True, None], "boolean"),
        "kind": pd.Categorical(["2.5", None]),
        "day": pd.to_datetime(["2024-01-31", None]),
    }
    table = Table.from_arrow(pa.table(pd.DataFrame(columns)), "the frame")
    assert [table.strings(name) for name in columns] == [
        ["1", ""],
        ["True", ""],
        ["2.5", ""],
        ["2024-01-31 00:00:00", ""],
    ]
    for name, first in (("count", 1), ("truth", 1), ("kind", 2.5)):
        np.testing.assert_array_equal(table.numbers(name, allow_missing=True), [first, np.nan])
    with pytest.raises(InputError, match="the frame row 1: day is '2024-01-31"):
        table.numbers("day")


@pytest.mark.parametrize("note", ["Seen today.\nCough, fever, no rash", 'a, "b"', "x" * 200_000])
def test_valid_quoted_cell_is_read_whole(tmp_path, note):
    frame = pd.DataFrame({"age": [63, 20, 39], "crp": [5.5, 1, 2], "note": ["none", note, "none"]})
    assert read_table(saved(tmp_path, frame.to_csv(index=False))).strings("note") == frame.note.tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('id,size,value\n1,"5,3\n2,6",4\n3,7,5\n', "line 2 opens a quote"),
        ('id,value\na,1\nb,"2', "line 3 opens a quote"),
        ("1,0.5\n2,0.7\nid,value\n3,0.9\n", "line 1 looks like a case.*header in line 3"),
    ],
)
def test_rows_are_never_lost_in_a_quote_or_above_the_header(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, content), ["value"])


def test_short_rows_and_runs_of_spaces_are_read(tmp_path):
    table = read_table(saved(tmp_path, 'a b c\n 1   2 "x  y"\n3 4\n'), dialect=Dialect(separator=" "))
    assert [table.strings(name) for name in "abc"] == [["1", "3"], ["2", "4"], ["x  y", ""]]


def test_column_of_text_puts_no_other_column_in_doubt(tmp_path):
    assert reading(tmp_path, "x\tteeth\n1.240\t1,2\n2.5\tall\n") == 1.24
    assert reading(tmp_path, "x\tweight\n1.240\t1,2\n2.5\t3\n") == "doubt"


def test_typed_numbers_of_a_workbook_are_read_as_they_are(tmp_path):
    frame = pd.DataFrame({"x": [1.245, 0.1 + 0.2], "mixed": [1.245, "0,5"], "id": [7, "007"]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    for decimal in (None, ","):
        table = read_table(tmp_path / "t.xlsx", dialect=Dialect(decimal=decimal))
        assert table.numbers("x") == pytest.approx([1.245, 0.3])
        assert table.numbers("mixed").tolist() == [1.245, 0.5]
        assert (table.strings("id"), table.where(1)[-5:]) == (["7", "007"], "row 3")


def test_long_bad_cell_is_shortened_in_its_message(tmp_path):
    _, faults = read_table(saved(tmp_path, f"id,x\na,{'y' * 9999}\n")).numbers_or_faults("x")
    assert len(faults[0]) < 100


def test_file_of_a_statistics_program_is_to_be_saved_again(tmp_path):
    pd.DataFrame({"x": [1, 2]}).to_stata(tmp_path / "t.dta")
    with pytest.raises(InputError, match="Save it as CSV or Parquet"):
        read_table(tmp_path / "t.dta")
