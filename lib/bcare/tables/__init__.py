"""Users' tables: CSV, TSV, xlsx, JSON Lines and Parquet, with every cell read as text."""

from bcare.tables.cells import key, numbers, refuse
from bcare.tables.reading import read
from bcare.tables.writing import check_destination, write

__all__ = ["check_destination", "key", "numbers", "read", "refuse", "write"]
