"""Predictions as rows of CSV, JSON Lines or Parquet, written as they come and read back."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from dgdeploy.errors import DgdeployError
from dgdeploy.files import atomic_write, require_new_file
from dgdeploy.runtime.results import CONFIDENCE_DIGITS, Prediction

SUFFIXES = (".csv", ".jsonl", ".parquet")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
SEPARATORS = re.compile(r'[",;\t\r\n]')
PARQUET_GROUP_ROWS = 8192

Row = dict[str, str | float | None]


def require_output(path: Path, *, force: bool) -> None:
    require_new_file(path, force=force, suffixes=SUFFIXES)
    if path.suffix.lower() == ".parquet" and not find_spec("pyarrow"):
        raise DgdeployError("Parquet output needs pyarrow", "Run `pip install pyarrow`, or write a .csv file.")


def write_file(predictions: Iterable[Prediction], path: Path, top_k: int) -> None:
    with atomic_write(path) as draft:
        if path.suffix.lower() == ".parquet":
            _write_parquet(predictions, draft, top_k)
            return
        with draft.open("w", encoding="utf-8", newline="") as stream:
            (write_csv if path.suffix.lower() == ".csv" else write_jsonl)(predictions, stream, top_k)


def write_csv(predictions: Iterable[Prediction], stream: TextIO, top_k: int) -> None:
    stream.write(csv_line(_columns(top_k)))
    for prediction in predictions:
        stream.write(csv_line(_inert_row(prediction, top_k).values()))


def write_jsonl(predictions: Iterable[Prediction], stream: TextIO, top_k: int) -> None:
    for prediction in predictions:
        stream.write(json.dumps(_row(prediction, top_k), ensure_ascii=False) + "\n")


def read_file(path: Path) -> Iterator[dict[str, Any]]:
    """The rows as they are stored: in a CSV file, every value is text."""
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet as pq

        with pq.ParquetFile(path) as file:
            yield from (row for group in file.iter_batches(PARQUET_GROUP_ROWS) for row in group.to_pylist())
        return
    with path.open(encoding="utf-8", newline="") as stream:
        yield from csv.DictReader(stream) if path.suffix.lower() == ".csv" else map(json.loads, stream)


def stored_row(prediction: Prediction, path: Path, top_k: int) -> Row:
    """The row that `write_file` would put in `path`."""
    return (_inert_row if path.suffix.lower() == ".csv" else _row)(prediction, top_k)


def prediction_in(row: dict[str, Any]) -> Prediction:
    """One that is written as the same row again."""
    if row["error"]:
        return Prediction(row["path"], error=row["error"])
    ranked = [value for column, value in row.items() if column not in {"path", "error"}]
    top = tuple(zip(ranked[::2], map(float, ranked[1::2]), strict=True))
    return Prediction(row["path"], top, doubtful=not row["label"])


def _write_parquet(predictions: Iterable[Prediction], path: Path, top_k: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema((name, pa.float64() if "confidence" in name else pa.string()) for name in _columns(top_k))
    rows = (_row(prediction, top_k) for prediction in predictions)
    with pq.ParquetWriter(path, schema) as writer:
        while group := list(islice(rows, PARQUET_GROUP_ROWS)):
            writer.write_table(pa.Table.from_pylist(group, schema))


def _columns(top_k: int) -> list[str]:
    runners_up = (f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("label", "confidence"))
    return ["path", "label", "confidence", "error", *runners_up]


def _row(prediction: Prediction, top_k: int) -> Row:
    # A doubtful image loses its runners-up too, since they are less likely still.
    ranked = (
        (None if prediction.doubtful else label, round(share, CONFIDENCE_DIGITS)) for label, share in prediction.top
    )
    top: list[str | float | None] = [value for pair in ranked for value in pair]
    top = top or [None] * (2 * top_k)
    # A file name need not be Unicode; its stray bytes are spelled out.
    path, error = (
        text and text.encode(errors="backslashreplace").decode() for text in (prediction.path, prediction.error)
    )
    return dict(zip(_columns(top_k), [path, *top[:2], error, *top[2:]], strict=True))


def _inert_row(prediction: Prediction, top_k: int) -> Row:
    return {column: inert(column, value) for column, value in _row(prediction, top_k).items()}


def csv_line(values: Iterable[str | float | None]) -> str:
    """Python's writer leaves a carriage return, semicolon or tab unquoted, and a spreadsheet may start a cell there."""
    texts = ("" if value is None else str(value) for value in values)
    return ",".join('"' + text.replace('"', '""') + '"' if SEPARATORS.search(text) else text for text in texts) + "\n"


def inert(column: str, value: str | float | None) -> str | float | None:
    """Keep a spreadsheet from running a name as a formula. A path stays a valid path."""
    if not isinstance(value, str) or not value.startswith(FORMULA_STARTS) or re.fullmatch(r"[+-][\d.]*", value):
        return value
    return ("./" if column == "path" else "'") + value
