"""The command line. It needs the `cli` extra, and is the only part of the package that configures JAX."""

import contextlib
import importlib.util
import io
import os
import sys
import tempfile
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NoReturn

import jax

from jaxpenreg.cli._arguments import parser, with_flags
from jaxpenreg.cli._terminal import note

_RESTORE_TERMINAL = b"\r\x1b[2K\x1b[?25h"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command in this process, and return its exit status."""
    root = parser()
    options = root.parse_args(arguments)
    if options.command is None:
        root.print_help(sys.stderr)
        return 2
    try:
        from jaxpenreg.cli._commands import COMMANDS

        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: note(with_flags(str(message)), "warning")
            COMMANDS[options.command](options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants.
        return 141
    except ModuleNotFoundError as error:
        note(f"This needs {error.name}: install jaxpenreg with its `cli` extra.", "error")
    except OSError as error:
        note(f"{error.filename}: {error.strerror}." if error.filename else str(error), "error")
    except MemoryError as error:
        note(f"Out of memory. {error}", "error")
    except (ValueError, TypeError) as error:
        note(with_flags(str(error)), "error")
    else:
        return 0
    return 1


def script() -> NoReturn:
    """The `jaxpenreg` program."""
    keep_compilations()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # A thread inside XLA or DuckDB cannot be interrupted, so the main thread only waits, and cleans up after it.
    with tempfile.TemporaryDirectory(prefix="jaxpenreg-", ignore_cleanup_errors=True) as scratch:
        tempfile.tempdir = scratch
        try:
            work = ThreadPoolExecutor(1).submit(main)
            # On Windows, Ctrl-C cannot end a wait that has no limit.
            while not work.done():
                wait([work], timeout=0.1)
            status = work.result()
        except KeyboardInterrupt:
            # A progress bar may have taken over `sys.stderr`, and hidden the cursor.
            os.write(2, _RESTORE_TERMINAL * os.isatty(2) + b"error: Interrupted.\n")
            status = 130
    # A plain exit would wait for that thread.
    os._exit(status)


def keep_compilations() -> None:
    """Have JAX keep compiled solvers in the user's cache folder, unless the user has chosen a place for them."""
    if jax.config.jax_compilation_cache_dir is None and importlib.util.find_spec("platformdirs"):
        import platformdirs

        folder = platformdirs.user_cache_path("jaxpenreg")
        # Without a cache, every run compiles, and is otherwise the same.
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
