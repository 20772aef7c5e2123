import gc
import io
import json
import sys
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from noiseid.data import tables
from noiseid.data.arrays import read_arrays, write_arrays
from noiseid.data.output import write_table
from noiseid.data.tables import Table
from noiseid.model.errors import NoiseIdError, NoiseIdWarning
from noiseid.model.kind import Kind

CLEAN = "id,Größe,region\n007,1.5,Süd\n008,-2,NA\n009,1200,Süd\n"
NAMES = ["Größe", "region"]
VALUES = {"Größe": [1.5, -2, 1200], "region": ["Süd", "NA", "Süd"]}


@pytest.fixture
def file(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def read(path, variables, *more, **options):
    """By both routes, which must agree, with None for a blank."""
    whole = Table(path, variables, *more, **options).read()
    for rows in 1, 700:
        if len(whole) < 50 * rows:
            chunks = Table(path, variables, *more, **options).chunks(rows=rows)
            assert_frame_equal(pd.concat([chunk.values for chunk in chunks], ignore_index=True), whole)
    return whole.astype(object).where(whole.notna(), None).to_dict("list")


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "german thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "english thousands": CLEAN.replace("1200", '"1,200"'),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"'),
    "titles": "Größe by region\nexported,today\n\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n008", "\n\n  \n,,\n008") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",,\n").replace(",,", "", 1),
    "padding": CLEAN.replace(",", ", ").replace("NA", '"NA"'),
    "spaces": CLEAN.replace(",", "   "),
    "bars": CLEAN.replace(",", "|"),
    "header case": CLEAN.replace("region", " REGION "),
    "label spaces": CLEAN.replace("5,Süd", "5, Süd "),
    "split accent": CLEAN.replace("ü", "u\u0308", 1),
    "minus sign": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_to_save_a_table_gives_the_same_values(file, way):
    assert read(file(SAVED[way]), NAMES) == VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x\n1\nabout 2\n3\n", "Row 3 has 'about 2' for x"),
        ("title\n\nx\n" + "1\n" * 3000 + "oops\n", "Row 3004 has 'oops'"),
        ("x\n$1\n$2\n", "Row 2 .* no plain number"),
        ("x\n1\n1_0\n", "Row 3 .* no plain number"),
        ("x\n1\ninf\n", "not finite"),
        ("x\n1\n" + "9" * 400, "not finite"),
        ("x;y\n1.234;1\n5;2\n", "may be 1234 or 1.2340"),
        ('x,y\n"1,234",1\n5,2\n', "may be 1234 or 1.2340"),
        ("x,y\n1,2\n1,2,3\n", "Row 3 has more cells"),
        ("x,y\n" + "1,2\n" * 500 + "1,2,3,4,5\n", "Row 502 has more cells"),
        ('x,y\n1,2\n"3,4\n5,6\n', "row 3 is never closed"),
        ("x,y,x\n1,2,3\n", "columns 1 .* and 3 .* all mean x"),
        ("1,2\n3,4\n", "If there is no header"),
        ("id,x\n1,1\n2,2\nTotal,3\n\n", "Row 4 begins with 'Total'"),
        ("", "empty"),
        (b"\x89PNG\0\0\0\rIHDR", "no CSV"),
        (b"PK\x03\x04 cut short", "as a table"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_doubtful_table_is_refused_with_its_cause(file, content, message):
    with pytest.raises(NoiseIdError, match=message):
        Table(file(content), ["x", "y"]).read()
    with pytest.raises(NoiseIdError, match=message):
        list(Table(file(content), ["x", "y"]).chunks())


def test_na_is_a_blank_among_numbers_and_a_label_among_labels(file):
    path = file("n,label,flag\nNA,NA,TRUE\n?,?,false\n2,a,\nn/a,,True\n")
    assert read(path, ["n", "label", "flag"]) == {
        "n": [None, None, 2, None],
        "label": ["NA", None, "a", None],
        "flag": [1, 0, None, 1],
    }


def test_a_row_of_blanks_is_skipped_but_a_row_of_na_is_a_unit(file):
    path = file("x,y,note\n1,2,a\n,,\nNA,NA,\n\n,, late\n3,4,b\n")
    assert read(path, "xy")["x"] == [1, None, None, 3]


def test_total_can_be_a_label(file):
    assert read(file("cover,x\ntotal,1\npart,2\ntotal,3\n"), "x") == {"x": [1, 2, 3]}


def test_late_cells_are_parsed_as_early_ones(file):
    found = read(file("a;b\n" + "1;NA\n" * 3000 + "1,5;north\n2.5;\n"), "ab")
    assert found["a"][-2:] == [1.5, 2.5]
    assert found["b"][-3:] == ["NA", "north", None]


def test_labels_get_the_models_spelling_or_else_the_commonest(file):
    path = file("x\nMALE\nmale\nmale\nother\n")
    assert read(path, "x", kinds={"x": Kind("categorical", ("Male",))})["x"] == ["Male"] * 3 + ["other"]
    assert read(path, "x", kinds={"x": Kind("categorical", ("male", "MALE"))})["x"][:2] == ["MALE", "male"]
    with pytest.warns(NoiseIdWarning, match="'MALE' is read as 'male'"):
        assert read(path, "x")["x"] == ["male"] * 3 + ["other"]


def test_a_declared_kind_lets_numbers_and_words_mix(file):
    path = file("x\n0\n1\n2\nmany\n")
    assert read(path, "x", kinds={"x": Kind("categorical")})["x"] == ["0", "1", "2", "many"]


def test_names_serve_a_file_with_no_header(file):
    for content in "1, a\n2, b\n", "x,y\n1,a\n2,b\n", "1\ta\n2\tb\n":
        assert read(file(content), "xy", ["x", "y"]) == {"x": [1, 2], "y": ["a", "b"]}
    assert read(file("1,5;2\n3;4\n"), "xy", ["x", "y"]) == {"x": [1.5, 3], "y": [2, 4]}
    assert read(file("title\n1,2\n3,4,5\n"), "xz", ["x", "y", "z"]) == {"x": [1, 3], "z": [None, 5]}
    with pytest.raises(NoiseIdError, match="3 columns, but 2 names"):
        Table(file("1,2,3\n"), "xy", ["x", "y"]).read()


def test_only_wanted_columns_are_parsed_and_every_row_stays(file):
    found = Table(file("x,y,z,z\n1,1,,\n,oops,,\n3,3,,\n"), "xyzw").read("xw")
    assert_frame_equal(found, pd.DataFrame({"x": [1, np.nan, 3]}))
    assert Table(file("x,y\n"), "xy").read().shape == (0, 2)


def doubled(values):
    return pd.DataFrame({"x_cf": 2 * values["x"]})


def test_columns_pass_through_with_their_text(file, tmp_path):
    rows = [",X ,note,note", '007,1.50,"a,\r\nb",NA', "12345678901234567890,2e0, =1+1,"]
    table = Table(file("\n".join(rows)), "x")
    table.extend(doubled, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().decode() == "{},x_cf\n{},3.0\n{},4.0\n".format(*rows)
    table.extend(doubled, tmp_path / "out.json")
    first = json.loads((tmp_path / "out.json").read_text())[0]
    assert first == {"": "007", "X ": 1.5, "note": "a,\r\nb", "note_": "NA", "x_cf": 3}
    with pytest.raises(NoiseIdError, match="already has x_cf"):
        Table(tmp_path / "out.csv", "x").extend(doubled, tmp_path / "again.csv")
    with pytest.raises(NoiseIdError, match="also an input"):
        table.extend(doubled, tmp_path / "data.csv")


def test_standard_input_can_be_read_twice_and_written_out(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x;y\n1;a\n")))
    table = Table("-", "x")
    assert table.read()["x"].tolist() == [1]
    table.extend(doubled, None)
    assert capsys.readouterr().out == "x,y,x_cf\n1,a,2.0\n"


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_streaming_holds_a_chunk_and_not_the_table(tmp_path, monkeypatch, extension):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 4000)
    peaks, shares = [], []
    for rows in 6000, 6000, 30_000:  # The first run pays for imports.
        path = tmp_path / f"{rows}.{extension}"
        write_table([pd.DataFrame({"x": np.arange(rows), "note": "long " * 20})], path)
        table = Table(path, "x")
        tracemalloc.start()
        table.extend(doubled, tmp_path / "out.csv", progress=lambda share: (shares.append(share), gc.collect(1)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
    assert shares[-15:] == sorted(shares[-15:]) and shares[-15] < 0.2 and shares[-1] == 1
    assert Table(tmp_path / "out.csv", ["x_cf"]).read()["x_cf"].tolist() == list(range(0, 60_000, 2))


def test_parquet_keeps_the_types_of_other_columns(tmp_path):
    frame = pd.DataFrame({"id": pd.array([2**62 + 1, None], "Int64"), "X": [True, False]})
    frame.to_parquet(tmp_path / "in.parquet")
    Table(tmp_path / "in.parquet", "x").extend(doubled, tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet", dtype_backend="numpy_nullable")
    assert found["id"].equals(frame["id"]) and found["x_cf"].tolist() == [2, 0]


def test_damaged_text_in_parquet_is_refused(file, tmp_path):
    pd.DataFrame({"x": ["north"]}).to_parquet(tmp_path / "a.parquet", compression=None)
    with pytest.raises(NoiseIdError, match="UTF8"):
        Table(file((tmp_path / "a.parquet").read_bytes().replace(b"north", b"n\xffrth")), "x").read()


def test_stata_gives_its_value_labels(tmp_path):
    frame = pd.DataFrame({"x": [1.5, np.nan], "sex": pd.Categorical(["f", "m"])})
    frame.to_stata(tmp_path / "a.dta", write_index=False)
    assert read(tmp_path / "a.dta", ["x", "sex"]) == {"x": [1.5, None], "sex": ["f", "m"]}


def workbook(path, cells):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet().write("A1", "Notes on the data")
        sheet = book.add_worksheet()
        for place, row in cells.items():
            sheet.write_row(place, row)
    return path


def test_a_workbook_is_searched_for_its_table(tmp_path):
    cells = {"B2": ["A title"], "B4": ["id", *NAMES], "B5": ["007", 1.5, "Süd"], "B7": [8, "-2", "NA"]}
    path = workbook(tmp_path / "a.xlsx", cells | {"B8": [9, 1200, "Süd"]})
    assert read(path, NAMES) == VALUES
    assert next(Table(path, NAMES).chunks()).cells["id"].tolist() == ["007", 8, 9]
    with pytest.raises(NoiseIdError, match=r"Row 8 has '1\.200'"):
        Table(workbook(path, cells | {"B8": [9, "1.200", "Süd"]}), NAMES).read()
    with pytest.raises(NoiseIdError, match="cells in a worksheet"):
        Table(workbook(path, cells | {"XFD1048576": [1]}), NAMES).read()


def test_formulas_and_markup_stay_text_in_a_workbook(tmp_path):
    labels = ["=1+1", "{=A1}", "https://example.org", "<r><t>a</t></r>", "007"]
    write_table([pd.DataFrame({"x": labels})], tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", "x")["x"] == labels
    sheet = zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in sheet and b"<f " not in sheet and b"hyperlink" not in sheet


LABELS = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn"]) | st.sampled_from('\n\t,;"'), max_size=6)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300)


@pytest.mark.parametrize("extension", ["csv", "tsv", "xlsx", "parquet", "json"])
@settings(max_examples=25, derandomize=True, deadline=None)
@given(rows=st.lists(st.tuples(NUMBERS, LABELS.map("<{}>".format)), min_size=2, max_size=5))
def test_what_is_written_reads_back(tmp_path_factory, extension, rows):
    path = tmp_path_factory.getbasetemp() / f"round.{extension}"
    frame = pd.DataFrame(rows, columns=["x", "note"])
    write_table([frame[:1], frame[1:]], path)
    if extension == "json":
        found = [(row["x"], row["note"]) for row in json.loads(path.read_bytes())]
    else:
        (chunk,) = Table(path, "x").chunks()
        found = list(zip(chunk.values["x"], chunk.cells["note"], strict=True))
    assert [note for _, note in found] == frame["note"].tolist()
    # A workbook holds 16 digits.
    assert [x for x, _ in found] == pytest.approx(frame["x"].tolist(), 1e-15 * (extension == "xlsx"), 0)


def test_arrays_come_and_go_without_pickle(tmp_path):
    path = tmp_path / "a.npz"
    write_arrays({"file": np.ones((2, 3, 3), np.uint8), "sex": np.array(["f", np.nan], object)}, path)
    assert np.load(path)["file"].dtype == np.uint8
    assert read_arrays(path)["sex"].tolist() == ["f", ""]
    assert list(read_arrays(path, ["file"])) == ["file"]
    np.savez(path, x=np.array([{}]))
    with pytest.raises(NoiseIdError, match="pickle"):
        read_arrays(path)
