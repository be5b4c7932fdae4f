"""Replace a file in one step, so that a failure or a kill leaves the earlier one as it was."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from votive.errors import FileError


@contextmanager
def replacing(path: str | os.PathLike[str], what: str) -> Iterator[Path]:
    """Yield a new file to write, which then replaces `path`. `what` names it in errors."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    draft = target.parent / f".votive-{os.urandom(8).hex()}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise OSError(0, "it is not a regular file")
        draft.touch(exist_ok=False)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        reason = error.strerror or error
        raise FileError(f"Cannot write the {what} {os.fspath(path)!r}: {reason}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def same_file(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    """Tell if two paths are one file, through links too. Neither needs to exist."""
    one, other = (os.path.realpath(os.path.expanduser(path)) for path in (first, second))
    with suppress(OSError):
        return os.path.samefile(one, other)
    return one == other
