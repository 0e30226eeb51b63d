"""Write files so that an interruption never damages an earlier one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

type FilePath = str | os.PathLike[str]

_FORMULA = ("=", "+", "-", "@")


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch file that takes the place of ``path`` only if the block completes."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    with tempfile.TemporaryDirectory(prefix=".ebhb-", dir=target.parent) as folder:
        scratch = Path(folder, target.name)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


def write_csv(table: pd.DataFrame, path: FilePath) -> None:
    """Write a table whose labels a spreadsheet cannot take for formulas."""
    table = table.rename(
        lambda x: f"'{x}" if isinstance(x, str) and x.lstrip().startswith(_FORMULA) else x
    )
    names = [name or "label" for name in table.index.names]
    with replacing(path) as scratch:
        # Excel needs the byte-order mark to read UTF-8.
        table.to_csv(scratch, index_label=names, encoding="utf-8-sig")
