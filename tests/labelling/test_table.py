"""What reaches the model from files as people save them, and what their copies hold."""

import zipfile
from pathlib import Path

import openpyxl
import pytest

from votive import VotiveError
from votive.labelling.files import read_source
from votive.tables.files import check_format, write_table
from votive.tables.option_lists import read_options

DATA = Path(__file__).parents[1] / "tables" / "data"


def source_of(path, *columns, header=None, encoding=None):
    return read_source(path, columns or ["text"], None, header, encoding)


def texts(path, *columns, **options):
    return list(source_of(path, *columns, **options).texts.values())


def copied(path, target, *columns):
    table = source_of(path, *columns).table
    count = len(table.rows)
    check_format(target, table)
    write_table(target, table, {"label": ["<A> & B"] * count, "confidence": [0.5] * count})
    return target


def parts(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(path, target, change):
    with zipfile.ZipFile(target, "w") as archive:
        for name, data in change(parts(path)).items():
            archive.writestr(name, data)
    return target


@pytest.fixture
def book(tmp_path):
    def save(rows, prepare=None):
        sheet = openpyxl.Workbook().active
        for row in rows:
            sheet.append(row)
        if prepare:
            prepare(sheet)
        sheet.parent.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return save


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cp1250.csv", ["Proszę o zwrot pieniędzy"]),
        ("cp1251.csv", ["Списали деньги дважды", "Не могу войти"]),
        ("gbk.csv", ["我被重复收费了"]),
        ("sjis.csv", ["二重に請求されました"]),
    ],
)
def test_text_in_any_encoding_reaches_the_model_and_the_copy(name, expected, tmp_path):
    assert texts(DATA / name) == expected
    lines = (DATA / name).read_bytes().splitlines()
    copy = copied(DATA / name, tmp_path / name).read_bytes().splitlines()
    assert [new[: len(old)] for old, new in zip(lines, copy, strict=True)] == lines


def test_a_stray_byte_is_named_by_its_line():
    with pytest.raises(VotiveError, match="line 3 is not utf-8"):
        texts(DATA / "onebyte.csv")


def test_a_named_encoding_is_taken_as_given():
    assert texts(DATA / "onebyte.csv", "name", encoding="cp1252") == ["JosÃ©", "Zoë"]
    with pytest.raises(VotiveError, match="no encoding 'russian'"):
        texts(DATA / "cp1251.csv", encoding="russian")


@pytest.mark.parametrize("header", [None, False])
@pytest.mark.parametrize("name", ["lines.txt", "quote.txt"])
def test_one_text_a_line_stays_whole(name, header, tmp_path):
    lines = (DATA / name).read_text().splitlines()
    assert texts(DATA / name, "1", header=header) == lines
    assert texts(copied(DATA / name, tmp_path / "out.csv", "1"), "1", header=True) == lines


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.txt", "Hello, world\nHi, there\n", ["Hello, world", "Hi, there"]),
        ("t.txt", "It cost me 1,200\nI paid you 2,000\n", ["It cost me 1,200", "I paid you 2,000"]),
        ("t.txt", '"Wow\nso; big\n5"\n', ['"Wow', "so; big", '5"']),
        ("t.txt", "Where is it?\t1\nIt broke, again\t0\n", ["Where is it?", "It broke, again"]),
        (
            "t.csv",
            "Where is it?\nWell, it broke, again\n",
            ["Where is it?", "Well, it broke, again"],
        ),
        ("t.csv", '"Well, it broke",1\nWhere is it?,0\n', ["Well, it broke", "Where is it?"]),
        ("t.csv", "Review\nGood, mostly\nBad\n", ["Good, mostly", "Bad"]),
        ("t.csv", "Was it what you wanted?,Stars\nYes,5\nNo,1\n", ["Yes", "No"]),
    ],
)
def test_the_first_column_of_a_list_or_a_table(name, content, expected, tmp_path):
    (tmp_path / name).write_text(content)
    assert texts(tmp_path / name, "1") == expected


def test_an_unquoted_tsv_keeps_its_rows():
    expected = ['"Premium plan is not working', "cannot log in", 'my monitor is 27"', '"refund"']
    assert texts(DATA / "quotes.tsv") == expected


def test_numbered_columns_do_not_swallow_a_first_row(caplog):
    assert len(texts(DATA / "nohdr.csv", "2", "3")) == 3
    assert "give --header" in caplog.text
    assert len(texts(DATA / "nohdr.csv", "2", "3", header=True)) == 2


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ((DATA / "teams_id.csv").read_text(), {"Billing": "Invoices", "Login": "Passwords"}),
        ("id,team\n1,Billing\n2,Login\n", {"Billing": "", "Login": ""}),
        ("1,Billing,Invoices\n2,Login,Keys\n", {"Billing": "Invoices", "Login": "Keys"}),
        ("score,description\n1,Bad\n2,Good\n", {"1": "Bad", "2": "Good"}),
    ],
)
def test_a_column_of_ids_does_not_name_the_options(content, expected, tmp_path):
    (tmp_path / "teams.csv").write_text(content)
    assert read_options(tmp_path / "teams.csv") == expected


@pytest.mark.filterwarnings("ignore:Sparkline")
def test_a_workbooks_copy_differs_only_by_the_new_columns(tmp_path):
    copy = copied(DATA / "formulas.xlsx", tmp_path / "out.xlsx", "Description")
    before, after = parts(DATA / "formulas.xlsx"), parts(copy)
    changed = [name for name in before if before[name] != after[name]]
    assert (list(after), changed) == (list(before), ["xl/worksheets/sheet2.xml", "xl/workbook.xml"])
    assert after["xl/workbook.xml"] == before["xl/workbook.xml"].replace(b"$I$16", b"$K$16")
    for stored in (False, True):
        old, new = (
            openpyxl.load_workbook(path, data_only=stored)["Tickets"]
            for path in (DATA / "formulas.xlsx", copy)
        )
        assert [row[:9] for row in new.values] == list(old.values)
    assert [row[9:] for row in new.values][3:5] == [("label", "confidence"), ("<A> & B", 0.5)]
    assert (new.auto_filter.ref, new["K4"].font.bold) == ("A4:K16", True)


def test_the_new_columns_are_inside_the_excel_table(tmp_path):
    sheet = openpyxl.load_workbook(copied(DATA / "table.xlsx", tmp_path / "out.xlsx")).active
    table = sheet.tables["Tickets"]
    assert (table.ref, table.autoFilter.ref) == ("A1:E4", "A1:E4")
    assert table.column_names == [cell.value for cell in sheet[1]]


def test_a_tables_total_row_is_not_labelled_and_its_neighbours_stay(book, tmp_path, caplog):
    def with_table(sheet):
        sheet.add_table(openpyxl.worksheet.table.Table(1, "T", ref="A1:A3", totalsRowCount=1))

    for gap, reference in ((2, "A1:C3"), (1, "A1:A3")):
        path = book([["text"], ["a", *[None] * gap, "beside"], ["Total"]], with_table)
        sheet = openpyxl.load_workbook(copied(path, tmp_path / "out.xlsx")).active
        assert (texts(path), sheet.tables["T"].ref) == (["a"], reference)
        assert sheet.cell(2, 2 + gap).value == "beside"
    assert "labels are outside it, from column D" in caplog.text


def test_a_table_that_a_query_fills_is_not_widened(tmp_path, caplog):
    def bound(old):
        return old | {part: old[part].replace(b' ref="', b' tableType="queryTable" ref="', 1)}

    part = "xl/tables/table1.xml"
    path = rewritten(DATA / "table.xlsx", tmp_path / "t.xlsx", bound)
    assert parts(copied(path, tmp_path / "out.xlsx"))[part] == parts(path)[part]
    assert "comes from a query" in caplog.text


def test_macros_stay_in_a_copy_that_must_be_named_for_them(tmp_path):
    def with_macros(old):
        plain = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sheet.main+xml"
        kind = b"application/vnd.ms-excel.sheet.macroEnabled.main+xml"
        types = old["[Content_Types].xml"].replace(plain, kind)
        return old | {"[Content_Types].xml": types, "xl/vbaProject.bin": bytes(range(256))}

    path = rewritten(DATA / "table.xlsx", tmp_path / "t.xlsm", with_macros)
    assert parts(copied(path, tmp_path / "out.xlsm"))["xl/vbaProject.bin"] == bytes(range(256))
    with pytest.raises(VotiveError, match=r"only as .*out\.xlsm"):
        copied(path, tmp_path / "out.xlsx")


def test_a_sheet_with_a_prefix_and_without_references_gets_its_cells(book, tmp_path):
    def cells(*values):
        return "".join(f'<x:c t="inlineStr"><x:is><x:t>{v}</x:t></x:is></x:c>' for v in values)

    xml = (
        '<x:worksheet xmlns:x="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
        '<x:cols><x:col min="1" max="16384" width="9"/></x:cols><x:sheetData>'
        f'<x:row>{cells("n", "text")}</x:row><x:row/><x:row>{cells("1", "a")}<x:c s="0"/></x:row>'
        "</x:sheetData></x:worksheet>"
    )
    path = rewritten(book([]), tmp_path / "x.xlsx", lambda p: p | {"xl/worksheets/sheet1.xml": xml})
    sheet = openpyxl.load_workbook(copied(path, tmp_path / "out.xlsx")).active
    assert list(sheet.values)[2] == ("1", "a", "<A> & B", 0.5)
    spans = [(size.min, size.max) for size in sheet.column_dimensions.values()]
    assert spans == [(1, 2), (3, 3), (4, 4), (5, 16384)]


def test_a_formula_without_a_stored_result_is_refused_where_it_is_needed(tmp_path):
    def with_zeros(old):
        name = "xl/worksheets/sheet1.xml"
        return old | {name: old[name].replace(b"<v />", b"<v>0</v>")}

    uncached = DATA / "uncached.xlsx"
    for path in (uncached, rewritten(uncached, tmp_path / "zeros.xlsx", with_zeros)):
        with pytest.raises(VotiveError, match="row 2: The formula under 'text' has no stored"):
            texts(path)
    assert copied(uncached, tmp_path / "out.xlsx", "body").exists()
    with pytest.raises(VotiveError, match="no stored result"):
        copied(uncached, tmp_path / "out.csv", "body")


def test_a_number_reaches_the_model_as_it_is_shown(book):
    cases = [
        (0.15, "0%", "15%"),
        (0.12345, "0.00%", "12.35%"),
        (1250.5, "€#,##0.00", "€1,250.50"),
        (1250, "#,##0.00\\ [$€-407]", "1,250.00 €"),
        (-5, '_("$"* #,##0_);_("$"* \\(#,##0\\);_("$"* "-"_);_(@_)', "$(5)"),
        (-2.5, '0" kg"', "-3 kg"),
        (7, '0"%"', "7%"),
        (0.25, "0.00E+00", "0.25"),
        (1.75, "General", "1.75"),
    ]

    def formatted(sheet):
        for line, (_, code, _) in enumerate(cases, 2):
            sheet.cell(line, 1).number_format = code

    path = book([["text"], *([value] for value, _, _ in cases)], formatted)
    assert texts(path) == [shown for _, _, shown in cases]


def test_stray_cells_and_huge_merged_ranges_cost_nothing(book, tmp_path):
    def with_strays(sheet):
        sheet["XFD1"], sheet["XFD3"], sheet["B1000000"] = "x", "y", "z"
        sheet.merged_cells.add("A5:XFC999999")

    path = book([["text", "n"], ["a", 1], ["b", 2]], with_strays)
    assert source_of(path).table.rows == [["a", 1], ["b", 2], [None, "z"]]
    copy = copied(path, tmp_path / "out.xlsx")
    assert source_of(copy).table.columns == ["text", "n", "label", "confidence"]
    assert b'r="XFD3"' in parts(copy)["xl/worksheets/sheet1.xml"]
