"""The examples in docs/pilots.md."""

import re

from tests.support.processes import ROOT


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/pilots.md").read_text(), re.DOTALL)
