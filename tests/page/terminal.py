"""A shell in a tmux server of its own."""

import contextlib
import subprocess
import tempfile

from tests.support.processes import PATIENCE, environment, program, wait_until


class Terminal:
    def __init__(self, socket):
        self._socket = socket

    def tmux(self, *arguments):
        command = [program("tmux"), "-u", "-f", "/dev/null", "-S", self._socket, *map(str, arguments)]
        env = environment(LC_ALL="C.UTF-8", NO_COLOR="", PS1="ready> ", HISTFILE="")
        for name in ("TMUX", "COLUMNS", "LINES"):
            env.pop(name, None)
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE, check=True).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def run(self, line):
        self.press("-l", line)
        self.press("Enter")

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def shows(self, text):
        """Waits for the text, and gives the screen."""
        try:
            return wait_until(lambda: text in (screen := self.screen()) and screen)
        except AssertionError:
            raise AssertionError(f"no {text!r} in:\n{self.screen()}") from None

    def first_column(self):
        rows = self.screen().partition("\nWORKER")[2].splitlines()[1:-1]
        return [row.split()[0] for row in rows if row.strip()]


@contextlib.contextmanager
def terminal(width, height):
    # Not under tmp_path, which can be too long for a socket's name.
    with tempfile.TemporaryDirectory() as folder:
        one = Terminal(f"{folder}/tmux")
        one.tmux("new-session", "-d", "-x", width, "-y", height, "bash", "--noprofile", "--norc")
        try:
            yield one
        finally:
            one.tmux("kill-server")
