"""Parquet, through pyarrow. Encoded pictures are written out with a list of labels, and other columns as NPY."""

import contextlib
import csv
import io
import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from PIL import Image

from tensorlite.datasets.files import File
from tensorlite.datasets.formats import pictures
from tensorlite.datasets.formats.csv_layout import numbered_columns, plain_name
from tensorlite.datasets.formats.pixel_ranges import flat_shape
from tensorlite.errors import DataError, needing


def unpack_parquet(file: File, folder: Path) -> None:
    with needing("parquet", f"reading {file}"):
        import pyarrow.parquet

    with file.open() as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream)
            first = next(table.iter_batches(1), None)
            cells = {name: _content(cell) for name, cell in (first.to_pylist()[0] if first else {}).items()}
            if encoded := [name for name, cell in cells.items() if _is_picture(cell)]:
                _write_pictures(table, encoded[0], folder)
            else:
                _write_arrays(file, table.read(), folder)
        except pyarrow.ArrowException as error:
            raise DataError(f"{file} is cut short or damaged ({error}); download or copy it again") from None


def _content(cell: Any) -> Any:
    """Hugging Face keeps a picture in a struct of bytes and a path."""
    return cell.get("bytes") if isinstance(cell, dict) else cell


def _is_picture(cell: Any) -> bool:
    with contextlib.suppress(OSError):
        return isinstance(cell, bytes) and bool(Image.open(io.BytesIO(cell), formats=pictures.known_formats()))
    return False


def _class_names(schema: Any) -> dict[str, list[str]]:
    """The names that Hugging Face records for the numbers in a column."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {column: feature["names"] for column, feature in features.items() if "names" in feature}


def _write_pictures(table: Any, encoded: str, folder: Path) -> None:
    schema, count = table.schema_arrow, 0
    names = {column: dict(enumerate(each)) for column, each in _class_names(schema).items()}
    others = [column.name for column in schema if not column.type.num_fields and "binary" not in str(column.type)]
    with (folder / "list.csv").open("w", encoding="utf-8", newline="") as stream:
        (listing := csv.writer(stream)).writerow(["picture", *others])
        for batch in table.iter_batches(256, columns=[encoded, *others]):
            for row in batch.to_pylist():
                content, count = row[encoded], count + 1
                picture = folder / f"{count}.png"  # whatever its format, which Pillow tells from the content
                picture.write_bytes(_content(content) or b"")
                cells = [names[each].get(row[each], "") if each in names else row[each] for each in others]
                listing.writerow([picture.name, *cells])


def _write_arrays(file: File, table: Any, folder: Path) -> None:
    every = {name: _array(table[name].combine_chunks()) for name in table.column_names}
    arrays = {name: array for name, array in every.items() if array is not None}
    if (
        (odd := [name for name in every if name not in arrays])
        and len(arrays) < 5
        and all(x.ndim == 1 for x in arrays.values())
    ):
        raise DataError(
            f"the column {odd[0]} of {file} holds neither pictures nor lists of one length; paths alone will not do"
        )
    titles = list(arrays)
    if pixels := numbered_columns([plain_name(title) for title in titles]):
        arrays["images"] = np.stack([arrays.pop(titles[column]) for column in pixels], axis=1)
    for name, classes in _class_names(table.schema).items():
        if name in arrays and 0 <= arrays[name].min() <= arrays[name].max() < len(classes):
            arrays[name] = np.array(classes)[arrays[name]]
    for name, array in arrays.items():
        np.save(folder / f"{quote(name, '')}.npy", array.astype(str) if array.dtype == object else array)


def _array(column: Any) -> np.ndarray | None:
    """A column, with an axis for each level of lists in it. None if it has no one shape."""
    if hasattr(column, "to_numpy_ndarray"):
        return column.to_numpy_ndarray()
    shape = [len(column)]
    while hasattr(column, "value_lengths"):
        if len(lengths := column.value_lengths().unique().to_pylist()) != 1 or not lengths[0]:
            return None
        shape, column = [*shape, lengths[0]], column.flatten()
    if "binary" in str(column.type):  # the pixels themselves, if they make up a square larger than an id
        rows = column.to_pylist()
        sizes = {len(row) if isinstance(row, bytes) else 0 for row in rows}
        square = len(sizes) == 1 and max(sizes) > 36 and flat_shape(max(sizes))
        return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1) if square else None
    return None if column.type.num_fields else column.to_numpy(zero_copy_only=False).reshape(shape)
