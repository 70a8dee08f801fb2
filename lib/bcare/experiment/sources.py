"""Published source files, fetched with checked hashes."""

import functools
import os
from pathlib import Path

import pandas as pd

from bcare import paths
from bcare.errors import UserError

URL = "https://raw.githubusercontent.com/{github_repo}/{commit}/{path}"


@functools.cache
def listing() -> pd.DataFrame:
    """Each source file's repository, commit, path, size and SHA-256, indexed by its name."""
    return pd.read_csv(paths.DATA / "sources.tsv", sep="\t", index_col="file")


def sha256(name: str) -> str:
    """The hash that the published file must have."""
    return str(listing().at[name, "sha256"])


def fetch(name: str) -> Path:
    """A verified local copy: from the `BCARE_DATA_MIRROR` folder if set, else downloaded once."""
    import pooch  # slow to import, and a book built from the record never needs it

    url = URL.format_map(listing().loc[name])
    if mirror := os.environ.get("BCARE_DATA_MIRROR"):
        path = Path(mirror).expanduser() / name
        if not path.is_file():
            raise UserError(f"BCARE_DATA_MIRROR has no {name}: save {url} as {path}.")
        if pooch.file_hash(str(path)) != sha256(name):
            raise UserError(f"{path} is not the published file (its hash differs): fetch {url}.")
        return path
    target = paths.work() / "sources" / name
    try:
        return Path(pooch.retrieve(url, sha256(name), target.name, target.parent))
    except OSError as error:
        raise UserError(
            f"This step needs the source file {name}, which could not be downloaded: connect to "
            f"the internet, or save {url} as {name} in a folder named by BCARE_DATA_MIRROR."
        ) from error
    except ValueError as error:
        raise UserError(f"The download of {url} is not the published file: try again.") from error
