"""The files that `workerwatch provision` writes, and writing them without losing anyone's edits."""

import hashlib
import json
import re
from pathlib import Path

from workerwatch.errors import WorkerwatchError
from workerwatch.files import read_text, write_atomically

SECRET_FILE = "prometheus/workerwatch.secret"
# What was written last time, by which a file that is only out of date is told from one that was edited.
_MANIFEST = ".workerwatch-provisioned"


def _assets() -> Path:
    """A wheel carries these files inside the package; a checkout has them at its root."""
    package = Path(__file__).parents[1]
    return package / "assets" if (package / "assets").is_dir() else package.parents[1]


def _copies(folder: str, *patterns: str) -> dict[str, str]:
    """The texts of a folder's files, by their paths within it."""
    home = _assets() / folder
    found = {str(path.relative_to(home)): read_text(path) for pattern in patterns for path in home.glob(pattern)}
    if not found:
        raise WorkerwatchError(f"this installation has nothing in {home}; install workerwatch again")
    return found


def _set(text: str, key: str, value: str) -> str:
    # Grafana expands variables in these files.
    quoted = json.dumps(value.replace("$", "$$"), ensure_ascii=False)
    return re.sub(rf"(?m)^(\s*{key}): .*$", lambda found: f"{found[1]}: {quoted}", text)


def alertmanager_files() -> dict[str, str]:
    """Routes, receivers and their templates."""
    found = _copies("docker/alertmanager", "alertmanager.yml", "*.tmpl")
    return {f"alertmanager/{name}": text for name, text in found.items()}


def grafana_files(folder: Path, prometheus_url: str) -> dict[str, str]:
    """The dashboards, and provisioning files that find them under `folder`."""
    files = {f"grafana/dashboards/{name}": text for name, text in _copies("grafana/dashboards", "*.json").items()}
    dashboards = str(folder.resolve() / "grafana" / "dashboards")
    for name, text in _copies("grafana/provisioning", "*/*.yml").items():
        files[f"grafana/provisioning/{name}"] = _set(_set(text, "url", prometheus_url), "path", dashboards)
    return files


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write(folder: Path, files: dict[str, str], *, force: bool) -> list[str]:
    """Write the files, and return the names of those that were left alone because someone else's text is there."""
    manifest, kept = folder / _MANIFEST, []
    try:
        ours = set(manifest.read_bytes().decode("ascii", "replace").split()) if manifest.exists() else set()
        for name, text in files.items():
            path, data = folder / name, text.encode(errors="surrogateescape")
            if path.exists() and not force and _digest(path.read_bytes()) not in {*ours, _digest(data)}:
                kept.append(name)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            _replace(path.resolve(), data, private=name == SECRET_FILE)
            ours.add(_digest(data))
        write_atomically(manifest, "".join(f"{digest}\n" for digest in sorted(ours)).encode(), 0o600)
    except OSError as error:
        raise WorkerwatchError(f"cannot write to {folder}: {error.strerror}") from error
    return kept


def _replace(path: Path, data: bytes, *, private: bool) -> None:
    if not path.exists():
        write_atomically(path, data, 0o600 if private else 0o666)
    elif path.read_bytes() != data:
        path.write_bytes(data)  # in place, which keeps its owner and mode, and a container's mount of it
