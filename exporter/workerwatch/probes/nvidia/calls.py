"""Calling NVML so that one answer fails alone."""

from typing import Any

import pynvml


def ask(function: str, *arguments: Any) -> Any:
    """What a pynvml function returns, or None. By name, since older bindings lack some."""
    try:
        answer = getattr(pynvml, function)(*arguments)
    except Exception:  # bindings raise more than NVMLError: a name that is not UTF-8, for one
        return None
    return answer.decode(errors="replace") if isinstance(answer, bytes) else answer


def explain(error: Exception) -> str:
    """An NVML error in words."""
    try:
        return str(error)
    except Exception:  # the words for a code that the bindings do not know come from the library itself
        return f"NVML error {getattr(error, 'value', '')}"
