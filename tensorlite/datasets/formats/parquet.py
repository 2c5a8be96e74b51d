"""Parquet, through pyarrow. Encoded pictures are written out with a list of labels, and other columns as NPY."""

import csv
import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from tensorlite.datasets.files import File
from tensorlite.datasets.formats.csv_layout import numbered_columns, plain_name
from tensorlite.errors import DataError, needing


def unpack_parquet(file: File, folder: Path) -> None:
    with needing("parquet", f"reading {file}"):
        import pyarrow.parquet

    with file.open() as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream)
            encoded = [column.name for column in table.schema_arrow if _holds_bytes(column.type)]
            if encoded:
                _write_pictures(table, encoded[0], folder)
            else:
                _write_arrays(file, table.read(), folder)
        except pyarrow.ArrowException as error:
            raise DataError(f"{file} is cut short or damaged ({error}); download or copy it again") from None


def _holds_bytes(kind: Any) -> bool:
    """As plain bytes, or in Hugging Face's struct of bytes and a path."""
    return "binary" in str(kind)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """The names that Hugging Face records for the numbers in a column."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {column: feature["names"] for column, feature in features.items() if "names" in feature}


def _write_pictures(table: Any, encoded: str, folder: Path) -> None:
    schema, count = table.schema_arrow, 0
    names = {column: dict(enumerate(each)) for column, each in _class_names(schema).items()}
    others = [column.name for column in schema if not column.type.num_fields and not _holds_bytes(column.type)]
    with (folder / "list.csv").open("w", encoding="utf-8", newline="") as stream:
        (listing := csv.writer(stream)).writerow(["picture", *others])
        for batch in table.iter_batches(256, columns=[encoded, *others]):
            for row in batch.to_pylist():
                content, count = row[encoded], count + 1
                picture = folder / f"{count}.png"  # whatever its format, which Pillow tells from the content
                picture.write_bytes((content.get("bytes") if isinstance(content, dict) else content) or b"")
                cells = [names[each].get(row[each], "") if each in names else row[each] for each in others]
                listing.writerow([picture.name, *cells])


def _write_arrays(file: File, table: Any, folder: Path) -> None:
    arrays = {name: _array(file, name, table[name].combine_chunks()) for name in table.column_names}
    titles = list(arrays)
    if pixels := numbered_columns([plain_name(title) for title in titles]):
        arrays["images"] = np.stack([arrays.pop(titles[column]) for column in pixels], axis=1)
    for name, classes in _class_names(table.schema).items():
        if name in arrays and 0 <= arrays[name].min() <= arrays[name].max() < len(classes):
            arrays[name] = np.array(classes)[arrays[name]]
    for name, array in arrays.items():
        np.save(folder / f"{quote(name, '')}.npy", array.astype(str) if array.dtype == object else array)


def _array(file: File, name: str, column: Any) -> np.ndarray:
    """A column, with an axis for each level of lists in it."""
    shape = [len(column)]
    while hasattr(column, "value_lengths"):
        if len(lengths := column.value_lengths().unique().to_pylist()) != 1 or not lengths[0]:
            raise DataError(f"the lists in the column {name} of {file} differ in length; images must have one size")
        shape, column = [*shape, lengths[0]], column.flatten()
    return column.to_numpy(zero_copy_only=False).reshape(shape)
