"""Ready-made tools."""

from __future__ import annotations

from omni_nb.assets.function import Tool
from omni_nb.core.errors import OmniError
from omni_nb.toolkit.code import PythonTool
from omni_nb.toolkit.separate import SeparatePython

__all__ = ["python"]


def python(separate: bool = False, timeout: float | None = None) -> Tool:
    """A tool that runs the model's Python, after approval. It is not a security sandbox.

    Args:
        separate: Run in a second kernel, without your variables or API keys. Otherwise the code
            runs among your variables, and sees what the agent shares.
        timeout: The most seconds for one call. Omitted: 60 if separate, else no limit.
    """
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise OmniError(f"timeout= takes a number of seconds above 0, not {timeout!r}.")
    return SeparatePython(timeout) if separate else PythonTool(timeout=timeout)
