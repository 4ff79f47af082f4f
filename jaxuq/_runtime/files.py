"""Writing a file whole or not at all, and the versioned netCDF container of every stored result."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import InputError

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike) -> Iterator[Path]:
    """A scratch path that replaces `path` once the block has ended without an error."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_tree(path: str | os.PathLike, kind: str, tree: "xr.DataTree") -> None:
    """Store `tree`, stamped with what it holds and with the format version."""
    tree.attrs.update(jaxuq_kind=kind, jaxuq_format=FORMAT_VERSION)
    with atomic_path(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf")


def read_tree(path: str | os.PathLike) -> tuple[str, "xr.DataTree"]:
    """The kind and the contents of a file from `write_tree`."""
    import xarray as xr

    if not Path(path).is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"{str(path)!r} is not a netCDF file, or is damaged: {error}") from None
    if "jaxuq_kind" not in tree.attrs:
        raise InputError(f"{str(path)!r} was not saved by jaxuq.")
    if (version := tree.attrs["jaxuq_format"]) > FORMAT_VERSION:
        raise InputError(f"{str(path)!r} has format {version}, from a later jaxuq. Upgrade to open it.")
    return tree.attrs["jaxuq_kind"], tree
