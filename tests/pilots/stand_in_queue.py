"""Stand-ins for Slurm's three commands: a queue that runs nothing, and whose answers a test writes."""

import os

_SCRIPTS = {
    "sbatch": 'echo "$1" >> scripts; id=$(wc -l < scripts); echo "$id PENDING" >> jobs; echo "Submitted batch job $id"',
    "squeue": "echo >> polls; cat jobs",
    "scancel": 'echo "$2" >> cancels; sed "s/^$2 .*/$2 CANCELLED/" jobs > jobs.new; mv jobs.new jobs',
}


class Queue:
    """Put `path` in PATH."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name in ("scripts", "jobs", "polls", "cancels"):
            (folder / name).touch()
        for name, script in _SCRIPTS.items():
            (folder / name).write_text(f'#!/bin/sh\ncd "{folder}"\n[ -e down ] && cat down >&2 && exit 1\n{script}\n')
            (folder / name).chmod(0o755)
        self.path = f"{folder}:{os.environ['PATH']}"

    def lines(self, name):
        return (self.folder / name).read_text().splitlines()

    def write(self, name, text):
        (self.folder / "draft").write_text(text)
        (self.folder / "draft").replace(self.folder / name)
