"""Write a file whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def replacing(file: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A stream whose bytes take the place of `file` when the block ends. After an error, the old file is intact."""
    if Path(file).exists() and not Path(file).is_file():
        # A pipe or a device must not be swapped for a file.
        with open(file, "wb") as stream:
            yield stream
        return
    target = Path(file).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    if target.exists():
        # Renaming would replace a file that its owner has made read-only.
        open(file, "ab").close()
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            raise OSError(error.errno, error.strerror, os.fspath(file)) from error
        raise
    finally:
        draft.unlink(missing_ok=True)
