"""Saved fits on disk: written whole or not at all, and never over something that would be missed."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdphmm.data.reading import FilePath
from hdphmm.errors import DataError, HDPHMMError, ModelError
from hdphmm.posterior import file_format
from hdphmm.posterior.plan import Plan
from hdphmm.samplers.run import Run

if TYPE_CHECKING:
    import xarray as xr


def as_path(path: FilePath) -> Path:
    """The file that a user means, with links followed, so that replacing it keeps them."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Expected the path of a file, such as 'fit.nc', not {path!r}.")
    return Path(path).expanduser().resolve()


def holds_something(path: Path) -> bool:
    """Whether writing here would destroy anything."""
    return os.path.lexists(path) and not (path.is_file() and path.stat().st_size == 0)


def save(run: Run, plan: Plan, path: Path, overwrite: bool) -> None:
    """See `Posterior.save`."""
    if not overwrite and holds_something(path):
        try:
            _require_replaceable(run, plan, path)
        except DataError as error:
            raise DataError(
                f"{error} Nothing was saved: choose another path, or pass overwrite=True."
            ) from error
    write(run, plan, path, checkpoint=False)


def _require_replaceable(run: Run, plan: Plan, path: Path) -> None:
    with _opened(path) as dataset:
        if dataset.attrs["role"] != "checkpoint":
            return
    other_run, other_plan, _ = read(path, {})
    if file_format.identify(other_plan)[0] != file_format.identify(plan)[0]:
        raise DataError(f"{path} is the checkpoint of another fit.")
    if other_run.draws > run.draws:
        raise DataError(
            f"{path} is a later checkpoint of this fit, with {other_run.draws:,} draws per chain."
        )


def write(run: Run, plan: Plan, path: Path, checkpoint: bool) -> None:
    """Replace the file in one step. Whatever goes wrong, an old file stays whole."""
    import xarray as xr

    if path.exists() and not path.is_file():
        raise DataError(f"Cannot write {path}: it is not a file. Give a file's name, such as 'fit.nc'.")
    # HDF5 recovers badly from a full disk, so it only ever writes to memory.
    image = io.BytesIO()
    # Nothing shares the image. `to_netcdf` would ask any Dask cluster for a lock on it, which fails.
    with xr.backends.H5NetCDFStore.open(image, mode="w", lock=False) as store:
        file_format.encode(run, plan, checkpoint).dump_to_store(store)
    partial = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        file = partial.open("xb")
        try:
            with file:
                if path.exists():
                    shutil.copymode(path, partial)
                file.write(image.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error


def read(path: Path, functions: Mapping[str, Any]) -> tuple[Run, Plan, dict[str, Any]]:
    """The fit in a file, as `file_format.decode` gives it."""
    with _opened(path) as dataset:
        try:
            return file_format.decode(dataset.load(), functions)
        except DataError as error:
            raise DataError(f"Cannot load {path}: {str(error).rstrip('.')}.") from error


def load(path: Path, functions: Mapping[str, Any]) -> tuple[Run, Plan]:
    """See `hdphmm.load`."""
    run, plan, needed = read(path, functions)
    if extra := [keyword for keyword in functions if keyword not in needed]:
        takes = f"only {', '.join(needed)}" if needed else "no keywords, since it holds the whole model"
        raise ModelError(f"load() was given {', '.join(extra)}, but {path} takes {takes}.")
    return run, plan


@contextmanager
def _opened(path: Path) -> Iterator[xr.Dataset]:
    """A saved fit's dataset, not yet read. Every failure to make sense of it becomes a `DataError`."""
    import xarray as xr

    try:
        file = path.open("rb")
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    try:
        with file, xr.open_dataset(file, engine="h5netcdf", decode_cf=False, phony_dims="sort") as dataset:
            if dataset.attrs.get("format") != file_format.FORMAT:
                raise DataError(f"{path} is a netCDF or HDF5 file, but not a fit that hdphmm saved.")
            if (version := int(dataset.attrs["format_version"])) > file_format.VERSION:
                raise DataError(
                    f"{path} was saved by the newer hdphmm {dataset.attrs.get('hdphmm_version')}, in format "
                    f"{version}, and this release reads up to format {file_format.VERSION}. Upgrade hdphmm."
                )
            yield dataset
    except HDPHMMError:
        raise
    except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise DataError(
            f"{path} is not a fit that hdphmm saved, or it is damaged or cut short ({str(error)[:120]})."
        ) from error
