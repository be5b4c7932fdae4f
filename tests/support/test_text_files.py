import os

import pytest

from votive import FileError
from votive.support.files import as_private_as, read_text, replacing

TEXT = "Zürich’s mill – built in 1775.\nIt still turns.\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
)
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
        (TEXT.encode("utf-16")[:-1], "line 2 is not utf-16"),
        (TEXT.encode() + b"Zo\xeb", "line 3 is not utf-8"),
    ],
)
def test_a_file_that_is_not_text_or_too_big_is_refused(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(FileError, match=message):
        read_text(tmp_path / "file", "file", limit=1000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "Café", "5 €", "“ja”", "<b>&amp;</b>", "a\x1b[0m"])
def test_a_short_file_is_read_exactly(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file", "file", limit=1000) == text


def test_an_encoding_other_than_utf8_is_named_with_what_it_gives(tmp_path, caplog):
    for encoding in ("utf-8", "cp1251"):
        (tmp_path / "file").write_bytes("Списали деньги дважды".encode(encoding))
        read_text(tmp_path / "file", "file", limit=1000)
    (message,) = caplog.messages
    assert "as Windows-1251, which gives 'Списали деньги дважды'" in message


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
@pytest.mark.parametrize(
    ("model", "before", "after"),
    [(0o600, None, 0o600), (0o400, 0o644, 0o600), (0o640, 0o666, 0o640), (0o644, 0o600, 0o600)],
)
def test_a_file_is_never_more_readable_than_its_model(tmp_path, model, before, after):
    like, replaced, appended = (tmp_path / name for name in "abc")
    for path, mode in ((like, model), (replaced, before), (appended, before)):
        if mode:
            path.touch()
            path.chmod(mode)
    as_private_as(appended, like)
    with replacing(replaced, "file", like) as draft:
        assert not draft.stat().st_mode & 0o077 & ~model
    assert [path.stat().st_mode & 0o777 for path in (replaced, appended)] == [after, after]


def test_a_name_that_starts_with_a_tilde_is_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~notes.txt").write_text("A mill.")
    assert read_text("~notes.txt", "file", limit=100) == "A mill."
