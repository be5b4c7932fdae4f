import pytest

from votive import FileError
from votive.support.files import read_text

TEXT = "Zürich’s mill – built in 1775.\nIt still turns.\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    path = tmp_path / "mill.txt"
    path.write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert read_text(path, "file", limit=1000) == TEXT


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"%PDF-1.7 abc", "not plain text"),
        (b"abc\0def", "not plain text"),
        (b"a" * 1001, "limit"),
        (TEXT.encode("utf-16-le"), "Save it as UTF-8"),
        (TEXT.encode("utf-16-be"), "Save it as UTF-8"),
        (TEXT.encode("utf-16")[:-1], "Save it as UTF-8"),
        ("水車は、まだ回る。".encode("shift_jis"), "Save it as UTF-8"),
    ],
)
def test_a_file_that_is_not_text_or_too_big_is_refused(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(FileError, match=message):
        read_text(tmp_path / "file", "file", limit=1000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "Café", "5 €", "“ja”", "<b>&amp;</b>"])
def test_a_short_file_is_read_exactly(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file", "file", limit=1000) == text


def test_a_name_that_starts_with_a_tilde_is_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~notes.txt").write_text("A mill.")
    assert read_text("~notes.txt", "file", limit=100) == "A mill."
