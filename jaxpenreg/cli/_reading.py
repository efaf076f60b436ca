"""Load a file's cells into DuckDB, as they stand."""

import gzip
import io
import itertools
import re
import shutil
import sys
import tempfile
import zlib
from argparse import Namespace
from pathlib import Path
from typing import IO, NamedTuple

import duckdb

# No cell holds this, so NULL marks only the cells that a short row lacks.
_NEVER = "\x01"
_DIALECT = "quote='\"', escape='\"', comment='', null_padding=true, parallel=false, max_line_size=16000000"
_SAMPLE_LINES = 200
# It may span lines. A mark that follows other text, as in 5" pipe, opens nothing.
_QUOTED_CELL = re.compile(r'(?<![^\s,;"])"[^"]*"')
PARQUET = (".parquet", ".pq")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".npz", ".npy", ".zip", ".feather", ".jpr")


class Sheet(NamedTuple):
    """The table `cells` of `database`, with columns c0, c1 and so on. A text file's header is one of its rows."""

    database: duckdb.DuckDBPyConnection
    names: list[str] | None  # Of a Parquet file.
    separator: str | None = None
    has_header: bool = True  # DuckDB's opinion.
    lines: list[int] | None = None  # Where each row starts.


def read_sheet(file: str, options: Namespace) -> Sheet:
    suffix = Path(file).suffix.lower()
    if "://" in file:
        raise ValueError(f"{file} is a URL, and only local files are read. Download it first.")
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{file} is a {suffix} file. Save the table as CSV, TSV or Parquet.")
    opener = gzip.open if suffix == ".gz" else open
    # DuckDB sees only a copy, so that it cannot take the user's file name for a pattern or an address.
    with (
        tempfile.TemporaryDirectory() as folder,
        open(sys.stdin.fileno(), "rb", closefd=False) if file == "-" else opener(file, "rb") as source,
    ):
        copy = Path(folder, "table")
        database = _connect(copy)
        try:
            if suffix in PARQUET:
                with copy.open("wb") as target:
                    shutil.copyfileobj(source, target)
                return _read_parquet(database, copy)
            return _read_text(database, source, copy, file, options)  # type: ignore[arg-type]
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{file} cannot be decompressed: {error}") from error
        except duckdb.Error as error:
            cause = re.sub(
                r"Original Line:.*|^\w+( \w+)? Error: ", "", str(error).split("Possible")[0].split("\n\n")[0]
            )
            raise ValueError(f"{file} cannot be read as a table: {cause.replace(str(copy), file)[:300]}") from error


def _connect(copy: Path) -> duckdb.DuckDBPyConnection:
    """A database in memory that can read `copy`, and can reach no other file, extension or host."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    database.execute(f"SET allowed_paths = [{_quoted(copy)}]; SET temp_directory = ''; SET enable_progress_bar = false")
    database.execute("SET enable_external_access = false")
    return database


def _quoted(text: object) -> str:
    """An SQL literal. Passing a parameter instead would make DuckDB import pandas."""
    return "'" + str(text).replace("'", "''") + "'"


def _read_parquet(database: duckdb.DuckDBPyConnection, copy: Path) -> Sheet:
    stored = database.sql(f"FROM read_parquet({_quoted(copy)}, hive_partitioning=false)")
    # As text, a float32 would turn into the nearest short decimal.
    cells = (
        f"coalesce(#{k + 1}{'::DOUBLE' if str(kind) == 'FLOAT' else ''}::VARCHAR, '') AS c{k}"
        for k, kind in enumerate(stored.types)
    )
    stored.project(", ".join(cells)).create("cells")
    return Sheet(database, stored.columns)


def _read_text(
    database: duckdb.DuckDBPyConnection, source: IO[bytes], copy: Path, file: str, options: Namespace
) -> Sheet:
    lines, in_quotes = _decode(source, copy, file, options)
    if not lines:
        raise ValueError(f"{file} is empty.")
    separator = options.separator or _beside_decimal_commas(copy)
    given = f", delim={_quoted(separator)}" if separator else ""
    separator, has_header, width = database.execute(
        f"SELECT Delimiter, HasHeader, len(Columns) FROM sniff_csv({_quoted(copy)}, {_DIALECT}{given}, "
        "nullstr=['', '?', 'NA'], auto_type_candidates=['DOUBLE'])"
    ).fetchall()[0]
    if width == 1 and in_quotes:
        raise ValueError(f"{file}, line {lines[-1]}: a quotation mark is never closed.")
    columns = ", ".join(f"c{k}: 'VARCHAR'" for k in range(width))
    database.execute(
        f"CREATE TABLE cells AS FROM read_csv({_quoted(copy)}, {_DIALECT}, delim={_quoted(separator)}, header=false, "
        f"auto_detect=false, columns={{{columns}}}, nullstr={_quoted(_NEVER)}, hive_partitioning=false)"
    )
    return Sheet(database, None, separator, has_header, lines)


def _beside_decimal_commas(copy: Path) -> str | None:
    """The semicolon or tab of a file whose commas belong to its numbers. DuckDB would split at those commas."""
    with copy.open(encoding="utf-8") as text:
        sample = "".join(itertools.islice(filter(str.strip, text), _SAMPLE_LINES))
    lines = _QUOTED_CELL.sub("", sample).removesuffix("\n").split("\n")
    for separator in "\t;":
        commas = {line.count(",") for line in lines if separator in line}
        # The header of a comma-separated table has as many commas as its rows, whatever else they hold.
        headed = any(commas == {line.count(",")} for line in lines if separator not in line)
        if 2 * sum(separator in line for line in lines) > len(lines) and not headed:
            return separator
    return None


def _decode(source: IO[bytes], copy: Path, file: str, options: Namespace) -> tuple[list[int], bool]:
    """Write `source` as UTF-8. Return the line on which each row starts, and whether it ends inside quotes."""
    lines, in_quotes = [], False
    try:
        with io.TextIOWrapper(source, options.encoding) as text, copy.open("w", encoding="utf-8", newline="") as target:
            for number, line in enumerate(text, 1):
                if "\0" in line:
                    raise ValueError(f"{file}, line {number} has a NUL byte. For Unicode text, add --encoding utf-16.")
                # Blank lines are no rows to DuckDB, but keep the line numbers in its messages true.
                if number <= options.skip or (line.isspace() and "\t" not in line):
                    target.write("\n")
                    continue
                target.write(line)
                if not in_quotes:
                    lines.append(number)
                in_quotes ^= line.count('"') % 2 == 1
    except UnicodeError:
        raise ValueError(
            f"{file} is not {options.encoding.removesuffix('-sig')} text. Name its encoding: Excel on Windows writes "
            "--encoding cp1252, or --encoding utf-16 for Unicode text."
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {options.encoding} is not a known text encoding.") from None
    return lines, in_quotes
