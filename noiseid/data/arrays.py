"""Named arrays in numpy's `.npz` files: how images come and go."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Mapping

import numpy as np

from noiseid.files.atomic import atomic
from noiseid.files.source import PathLike, archive, existing, reading
from noiseid.model.kind import Array


def read_arrays(path: PathLike, wanted: Collection[str] | None = None) -> dict[str, Array]:
    """The arrays in an `.npz` file, or the wanted ones among them. A pickled array is refused."""
    file = existing(path)
    arrays = {}
    with reading(file, "an .npz file"), archive(file) as packed:
        for member in packed.namelist():
            name = member.removesuffix(".npy")
            if member.endswith(".npy") and (wanted is None or name in wanted):
                arrays[name] = np.lib.format.read_array(packed.open(member), allow_pickle=False)
    return arrays


def write_arrays(arrays: Mapping[str, Array], path: PathLike) -> None:
    """Write an `.npz` file atomically. Labels are stored as text, and a blank one as ""."""
    # np.savez takes the names as keywords, so it cannot save a variable called "file".
    with atomic(path) as file, zipfile.ZipFile(file, "w") as packed:
        for name, values in arrays.items():
            values = np.asarray(values)
            if values.dtype == object:
                blank = values != values
                values = np.where(blank, "", values).astype(str)
            with packed.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)
