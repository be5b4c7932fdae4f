import datetime
import decimal
import json
import re
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.styles import Font

from votive import VotiveError
from votive.tables.files import check_format, naming_rows, read_table, write_table
from votive.tables.table import header_with

DAY = datetime.datetime(2026, 3, 1)
NEW = {"label": ["a", None]}


def read(path, **options):
    with naming_rows(path):
        return read_table(path, "table", header_with(["Text"]), limit=10**6, **options)


def copy(source, name):
    write_table(target := source.with_name(name), read(source), NEW)
    return target


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes about the text"])
    sheet = book.create_sheet("Data")
    for row in (["Text"], [], ["Zip", "Day", "Text", "Sum"], [12, DAY, "", "=1+2"], ["007"]):
        sheet.append(row)
    sheet["A4"].number_format, sheet["D3"].font = "00000", Font(bold=True)
    sheet["C4"], sheet["C4"].data_type = "=SUM(A1)", "s"
    sheet.merge_cells("C4:C5")
    sheet["H900"].font = Font(bold=True)
    book.save(tmp_path / "unsaved.xlsx")
    # Excel stores a formula's result beside it, which openpyxl cannot do.
    with (
        zipfile.ZipFile(tmp_path / "unsaved.xlsx") as old,
        zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>3</v>", old.read(name)))
    return tmp_path / "t.xlsx"


def test_a_workbook_is_read_below_its_title_on_the_sheet_that_has_the_column(workbook):
    table = read(workbook)
    assert (table.columns, list(table.lines)) == (["Zip", "Day", "Text", "Sum"], [4, 5])
    assert table.rows == [["00012", DAY, "=SUM(A1)", 3], ["007", None, "=SUM(A1)", None]]
    with pytest.raises(VotiveError, match=r"no sheet 'Dat' .*'Data'"):
        read(workbook, sheet="Dat")


def test_a_workbooks_copy_keeps_its_sheets_values_and_formats(workbook):
    book = openpyxl.load_workbook(copy(workbook, "out.xlsx"))
    sheet = book["Data"]
    assert (book.sheetnames, sheet["A1"].value) == (["Sheet", "Data"], "Text")
    assert [cell.value for cell in sheet[4][:5]] == [12, DAY, "=SUM(A1)", "=1+2", "a"]
    assert (sheet["A4"].number_format, sheet["C4"].data_type) == ("00000", "s")
    assert (sheet["E3"].value, sheet["E3"].font.bold) == ("label", True)


def test_a_workbook_becomes_csv_as_it_is_shown_and_without_formulas(workbook):
    lines = copy(workbook, "out.csv").read_text().splitlines()
    assert lines[:2] == ["Zip,Day,Text,Sum,label", "00012,2026-03-01,'=SUM(A1),3,a"]


def test_an_opendocument_sheet_is_read(tmp_path):
    def row(*texts):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        return f"<table:table-row>{''.join(map(cell.format, texts))}</table:table-row>"

    with zipfile.ZipFile(tmp_path / "t.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        rows = row("Title") + row("Zip", "Text") + row("007", "Hi")
        file.writestr("content.xml", f'<table:table table:name="S">{rows}</table:table>')
    table = read(tmp_path / "t.ods")
    assert (table.rows, list(table.lines)) == ([["007", "Hi"]], [3])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_csv_copy_keeps_every_cell_and_opens_as_the_original_did(saved, encoding):
    lines = ["Zip;Text;Zip", '007;" é;\n""b""";1,50', "+49 30; NA ;1E5"]
    source = saved("\r\n".join(lines).encode(encoding))
    expected = f"{lines[0]};label\r\n{lines[1]};a\r\n{lines[2]};\r\n"
    assert copy(source, "out.csv").read_bytes() == expected.encode(encoding)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            'Export, March\n\n"No","Text"\n"1"\n\n2,"b\r\nc"\n\n',
            'Export, March\n\n"No","Text",label\n"1",,a\n\n2,"b\r\nc",\n\n',
        ),
        ("No,Text\r1,x,,\r2,y", "No,Text,,,label\r1,x,,,a\r2,y,,,\r"),
        ('Text\nTea, or not\n"a, b"\n', 'Text,label\n"Tea, or not",a\n"a, b",\n'),
        ('No\tText\n1\t"x\n2\t5"\n', 'No\tText\tlabel\n1\t"x\ta\n2\t5"\t\n'),
    ],
)
def test_a_csv_copy_is_the_files_own_text_with_cells_added(saved, content, expected):
    assert copy(saved(content), "out.csv").read_bytes() == expected.encode()


def test_a_label_that_the_encoding_lacks_makes_the_copy_utf8(saved, tmp_path, caplog):
    table = read(saved("Text\nОплата\n".encode("cp1251")), encoding="cp1251")
    write_table(tmp_path / "out.csv", table, {"label": ["請求"]})
    assert (tmp_path / "out.csv").read_bytes() == "Text,label\nОплата,請求\n".encode("utf-8-sig")
    assert "the copy is in UTF-8" in caplog.text


@pytest.mark.parametrize("name", ["out.tsv", "out.xlsx", "out.parquet", "out.jsonl", "out.json"])
def test_text_survives_every_format(saved, name):
    rows = [["007", "=1+1\t\x1b[0m\n😀"], ["12345678901234567890", "#N/A"]]
    source = saved(f'Zip,Text\n007,"{rows[0][1]}"\n{",".join(rows[1])}\n')
    table = read(copy(source, name))
    assert table.columns == ["Zip", "Text", "label"]
    assert [row[:2] for row in table.rows] == rows


def test_parquet_keeps_its_types_and_converts_to_the_other_formats(tmp_path):
    columns = {
        "Text": pa.array(["a", "b"]).dictionary_encode(),
        "n": pa.array([2**60, None]),
        "price": pa.array([decimal.Decimal("1.50"), None]),
        "at": pa.array([DAY, None], pa.timestamp("ms", "UTC")),
        "ratio": pa.array([float("nan"), 0.5], pa.float32()),
    }
    pq.write_table(original := pa.table(columns), source := tmp_path / "t.parquet")
    assert pq.read_schema(copy(source, "out.parquet")).types[:5] == original.schema.types
    first = json.loads(copy(source, "out.jsonl").read_text().splitlines()[0])
    assert list(first.values()) == ["a", 2**60, "1.50", "2026-03-01T00:00:00+00:00", None, "a"]
    cells = read(copy(source, "out.xlsx")).rows[0]
    assert cells[1:4] == [str(2**60), 1.5, "2026-03-01 00:00:00+00:00"]


def test_json_lines_keep_each_objects_own_keys(saved):
    source = saved('{"Text": "a", "x": {"y": [1]}}\n{"z": "\\ud83d", "Text": "b"}\n', "t.jsonl")
    assert list(map(json.loads, copy(source, "out.jsonl").read_text().splitlines())) == [
        {"Text": "a", "x": {"y": [1]}, "label": "a"},
        {"z": "\ud83d", "Text": "b", "label": None},
    ]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('No\tText\n1\t"Wow" he said\n2\t5" nail\n', [["1", '"Wow" he said'], ["2", '5" nail']]),
        ('Text\nTea, or not\n\n"Hi" there\n\n', [["Tea, or not"], [""], ['"Hi" there']]),
        ('No, Text\n1, "a, b"\n', [["1", "a, b"]]),
        ('"Ticket\nnumber",Text\n1,a\n', [["1", "a"]]),
        ("No,Text\n1\n\n2,a\u2028b,,\n", [["1", None], ["2", "a\u2028b"]]),
    ],
)
def test_loosely_written_text_files(saved, content, rows):
    assert read(saved(content)).rows == rows


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"PAR1 cut short", "t.parquet", "not a whole Parquet file"),
        (b"PK\x03\x04 cut short", "t.xlsx", "nor a workbook"),
        (b"\xd0\xcf\x11\xe0 encrypted", "t.xlsx", "without a password"),
        ("No,Text\n1,a,b\n", "t.csv", "line 2: The row has 3 cells"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(saved, content, name, message):
    with pytest.raises(VotiveError, match=message):
        read(saved(content, name))


def test_a_cell_that_excel_would_cut_is_refused(saved, tmp_path):
    with pytest.raises(VotiveError, match="Row 2 has a cell of over 32,767"):
        check_format(tmp_path / "out.xlsx", read(saved("Text\n" + "x" * 40_000)))


def test_without_the_extra_text_files_work_and_others_name_it(saved, monkeypatch):
    for module in ("openpyxl", "pyarrow"):
        monkeypatch.setitem(sys.modules, module, None)
    assert read(copy(saved("Text\na\nb\n"), "out.jsonl")).rows == [["a", "a"], ["b", None]]
    for start in (b"PAR1", b"PK\x03\x04"):
        with pytest.raises(VotiveError, match=r"votive\[tables\]"):
            read(saved(start, "t.bin"))
