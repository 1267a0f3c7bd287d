"""A copy of a CSV table with the kept rows only."""

import csv
import io
import os
from collections.abc import Sequence
from itertools import compress, islice
from pathlib import Path

from fedfilter.errors import FedFilterError
from fedfilter.filters.result import Result
from fedfilter.flower.kept_folder import link
from fedfilter.images.fields import is_path_name, label_key, plain_key
from fedfilter.images.labels import written_number
from fedfilter.storage import read_text, write_text
from fedfilter.tables import SEPARATORS, TITLE_ROWS, read_csv


def link_table(view: Path, table: Path, result: Result) -> Path:
    """The lines stay as they were written, but for corrected labels. Their files lie around the copy as they did."""

    def mirrored(path: str | Path) -> Path:
        return view.joinpath(*Path(os.path.abspath(path)).parts[1:])

    lines = list(io.StringIO(read_text(table)))
    rows = list(read_csv(table, lambda names: any(map(is_path_name, names)), "a column named path", plain_key))
    layout = _label_column(lines, rows[0][1]) if result.corrected.any() else None
    labels = result.corrected_images.label_names()
    for row, ((where, cells), keep) in enumerate(zip(rows, result.keep.tolist(), strict=True)):
        end = int(where.rpartition(" ")[2])
        start = end - 1 - sum(cell.count("\n") for cell in cells.values())
        line = "".join(lines[start:end])
        if layout and result.corrected[row]:
            line = _relabelled(line, *layout, labels[row], int(result.label_numbers[row]))
        lines[start:end] = [line * keep, *[""] * (end - start - 1)]
    link((file, str(mirrored(file))) for file in compress(result.files or (), result.keep))
    write_text(mirrored(table), "".join(lines))
    return mirrored(table)


def _label_column(lines: Sequence[str], cells: dict[str, str]) -> tuple[str, int]:
    """The separator, and the label's place in a line. `cells` are a row's, and lack the columns that have no name."""
    for separator in SEPARATORS:
        for line in islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), TITLE_ROWS):
            header = [plain_key(cell.strip()) for cell in line]
            if list(filter(None, header)) == list(cells) and isinstance(key := label_key(cells), str):
                return separator, header.index(key)
    raise FedFilterError("the table has no column for the labels in filter-overrides. Add one named label.")


def _relabelled(line: str, separator: str, column: int, label: str, number: int) -> str:
    """Where the line has a number, it gets one."""
    cells = next(csv.reader(io.StringIO(line), delimiter=separator, skipinitialspace=True))
    cells += [""] * (column + 1 - len(cells))
    as_number = written_number(cells[column]) is not None and written_number(label) is None and number >= 0
    cells[column] = str(number) if as_number else label
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerow(cells)
    return text.getvalue()
