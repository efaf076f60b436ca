"""Saved models: a zip archive of one JSON header and NumPy arrays. docs/saved-models.md describes the format."""

import dataclasses
import io
import json
import os
import zipfile
import zlib
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxpenreg._arrays import is_traced
from jaxpenreg._design.scaling import Model
from jaxpenreg._families import find_family
from jaxpenreg._families.custom import Custom
from jaxpenreg._files import replacing
from jaxpenreg._results import CrossValidation, Fit, Path

Result: TypeAlias = Fit | Path | CrossValidation
File: TypeAlias = str | os.PathLike[str]

FORMAT, VERSION = "jaxpenreg", 1
_HEADER = "model.json"
# Loading builds these classes and no others.
_RECORDS: dict[str, Any] = {record.__name__: record for record in (Fit, Path, CrossValidation, Model)}
# What zipfile, json and NumPy raise on broken bytes, and the records on wrong fields.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, ValueError, TypeError, RuntimeError)


class Saved(NamedTuple):
    result: Result
    table: Any  # How the command line turned a table into X, as JSON, or None.


class _RefusedError(ValueError):
    """The file is intact, but cannot be loaded as asked."""


def save(result: Result, file: File) -> None:
    """Write a `Fit`, `Path` or `CrossValidation` to `file`, exactly and with no pickle.

    The name is used as given; `.jpr` is the customary ending. An existing file is replaced only once the new one is
    complete.
    """
    write(Saved(result, None), file)


def load(file: File, *, family: Any = None) -> Any:
    """Read the `Fit`, `Path` or `CrossValidation` that `save` or the command line wrote. Its arrays are NumPy's.

    Args:
        file: Loading runs no code from it. If it is damaged, or from a newer format, the error is a `ValueError`.
        family: For a model fitted with a family of your own, that object: files hold no code.
    """
    return read(file, family).result


def write(saved: Saved, file: File) -> None:
    if not isinstance(saved.result, Result):
        raise TypeError(
            f"save takes a Fit, Path or CrossValidation and then the file, but got a {type(saved.result).__name__}."
        )
    if is_traced(saved.result):
        raise TypeError("A traced result cannot be saved. Return it from the transformed function first.")
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "version": VERSION, "result": _encode(saved.result, "", arrays), "table": saved.table}
    with replacing(file) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_HEADER, json.dumps(header, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(file: File, family: Any = None) -> Saved:
    with open(file, "rb") as stream:
        content = io.BytesIO(stream.read())
    try:
        with zipfile.ZipFile(content) as archive:
            header = json.loads(archive.read(_HEADER))
            if header["format"] != FORMAT or header["version"] < 1:
                raise ValueError("its header names another format")
            if header["version"] > VERSION:
                raise _RefusedError(
                    f"has format version {header['version']}, and this jaxpenreg reads up to {VERSION}. Upgrade it."
                )
            result = _decode(header["result"], archive, family)
            if not isinstance(result, Result):
                raise ValueError("it holds no result")
            return Saved(result, header["table"])
    except _RefusedError as error:
        raise ValueError(f"{os.fspath(file)} {error}") from None
    except _DAMAGE as error:
        raise ValueError(f"{os.fspath(file)} is damaged, or is not a saved jaxpenreg model: {error}") from error


def _encode(value: Any, place: str, arrays: dict[str, Any]) -> Any:
    """`value` as JSON, with its arrays moved to `arrays` under names made from their `place`."""
    if type(value) in _RECORDS.values():
        fields = {
            field.name: _encode(getattr(value, field.name), f"{place}/{field.name}".lstrip("/"), arrays)
            for field in dataclasses.fields(value)
        }
        return {"type": type(value).__name__, "fields": fields}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        arrays[f"{place}.npy"] = np.asarray(value)
        return {"array": f"{place}.npy"}
    if isinstance(value, tuple):
        return [_encode(item.item() if isinstance(item, np.generic) else item, place, arrays) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Custom):
        return {"family": type(value.given).__name__}
    raise TypeError(f"{place} holds a {type(value).__name__}, and only text, numbers and booleans can be saved.")


def _decode(value: Any, archive: zipfile.ZipFile, family: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, archive, family) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        # Reading the member to its end is what checks its CRC.
        return np.load(io.BytesIO(archive.read(value["array"])), allow_pickle=False)[()]
    if "family" in value:
        if type(family).__name__ != value["family"]:
            raise _RefusedError(f"was fitted with a family of your own: use `load(file, family={value['family']}())`.")
        return find_family(family)
    record = _RECORDS[value["type"]]
    for name in value["fields"].keys() - {field.name for field in dataclasses.fields(record)}:
        raise _RefusedError(f"is from a newer jaxpenreg: this one has no {value['type']}.{name}. Upgrade it.")
    return record(**{name: _decode(item, archive, family) for name, item in value["fields"].items()})
