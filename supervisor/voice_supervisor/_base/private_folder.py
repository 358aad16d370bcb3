"""Where the calls of one user on one host meet."""

import os
import stat
import tempfile
from pathlib import Path


def private_folder() -> Path:
    """A folder that only this user can enter. Raises `OSError` otherwise."""
    user = os.getuid() if hasattr(os, "getuid") else None  # Windows has a temp folder per user
    folder = Path(tempfile.gettempdir(), f"voice-supervisor-{user or 0}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    is_private = user is None or (found.st_uid == user and not found.st_mode & 0o077)
    if not (stat.S_ISDIR(found.st_mode) and is_private):
        raise PermissionError(f"{folder} is not a folder private to this user; remove it")
    return folder
