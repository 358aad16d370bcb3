"""Provides a temporary folder for files that one user's calls share, such as the health store."""

import os
import stat
import tempfile
from pathlib import Path


def private_folder() -> Path:
    """Return the folder `voice-supervisor-<uid>` in the temporary folder, creating it if need be.

    Its name is predictable, so another user could have put something there first. That is refused.

    Raises:
        OSError: If it cannot be created, is not a real folder, belongs to another user, or is
            open to others.
    """
    # Windows has no user ids, but gives each user a temporary folder of their own.
    user = os.getuid() if hasattr(os, "getuid") else None
    folder = Path(tempfile.gettempdir(), f"voice-supervisor-{user or 0}")
    folder.mkdir(mode=0o700, exist_ok=True)

    status = folder.lstat()  # A symbolic link is not followed.
    is_open_to_others = bool(status.st_mode & (stat.S_IRWXG | stat.S_IRWXO))
    is_private = user is None or (status.st_uid == user and not is_open_to_others)
    if not (stat.S_ISDIR(status.st_mode) and is_private):
        raise PermissionError(f"{folder} is not a folder private to this user; remove it")
    return folder
