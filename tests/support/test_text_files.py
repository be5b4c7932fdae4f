import pytest

from votive import VotiveError
from votive.support.text_files import read_text

TEXT = "Zürich’s mill – built in 1775.\nIt still turns.\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    path = tmp_path / "mill.txt"
    path.write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert read_text(path, "file", limit=1000) == TEXT


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"%PDF-1.7 abc", "not plain text"), (b"abc\0def", "not plain text"), (b"a" * 1001, "limit")],
)
def test_a_file_that_is_not_text_or_too_big_is_refused(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(VotiveError, match=message):
        read_text(tmp_path / "file", "file", limit=1000)


def test_a_name_that_starts_with_a_tilde_is_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~notes.txt").write_text("A mill.")
    assert read_text("~notes.txt", "file", limit=100) == "A mill."
