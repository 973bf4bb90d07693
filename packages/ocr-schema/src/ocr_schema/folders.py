"""List a user's folder without what operating systems leave in it."""

import os
from pathlib import Path

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found")


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """Return the names of the folders and of the files."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] != "." and entry.name not in _SYSTEM_FOLDERS:
                (folders if entry.is_dir() else files).append(entry.name)
    return folders, files
