import pytest

from votive.analysis import Table
from votive.analysis.tables import dollars
from votive.tables.files import read_table
from votive.tables.table import header_with

ROWS = [{"id": "007", "answer": "=1+1", "level": 1}, {"id": "b", "answer": "é", "level": "hard"}]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "jsonl"])
def test_a_table_is_saved_in_the_format_of_its_name(tmp_path, suffix):
    Table("t", "T", [], ROWS).save(path := tmp_path / "new" / f"t.{suffix}")
    read = read_table(path, "table", header_with(["id"]), limit=10**6)
    assert read.columns == ["id", "answer", "level"]
    formula = "'=1+1" if suffix in ("csv", "tsv") else "=1+1"
    assert [list(map(str, row)) for row in read.rows] == [["007", formula, "1"], ["b", "é", "hard"]]


def test_a_column_name_is_no_formula_in_csv(tmp_path):
    Table("t", "T", [], [{"=1+1": 2}]).to_csv(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == ['"\'=1+1"', "2"]


def test_small_amounts_keep_two_digits():
    amounts = [dollars(amount) for amount in (0, 0.00123, 0.5, 1234.5)]
    assert amounts == ["$0.00", "$0.0012", "$0.50", "$1,234.50"]
