"""Users' tables: CSV, TSV, xlsx, JSON Lines and Parquet, with every cell read as text."""

from bcare.files.tables.cells import key, numbers, refuse
from bcare.files.tables.reading import Frame, read, read_whole
from bcare.files.tables.writing import check_destination, check_undecided, write

__all__ = [
    "Frame",
    "check_destination",
    "check_undecided",
    "key",
    "numbers",
    "read",
    "read_whole",
    "refuse",
    "write",
]
