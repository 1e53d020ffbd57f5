"""Files that only Python packages hold, without installing those."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import platformdirs


def unpacked(requirement: str, pattern: str) -> Path:
    """A folder with the wheel's files whose names contain `pattern`."""
    folder = platformdirs.user_cache_path("tensorkiln-bench") / requirement.replace("==", "-")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", requirement]
            subprocess.run([*download, "-d", work], check=True)
            with zipfile.ZipFile(next(Path(work).glob("*.whl"))) as wheel:
                wheel.extractall(f"{work}/files", [x for x in wheel.namelist() if pattern in x])
            Path(work, "files").rename(folder)
    return folder
