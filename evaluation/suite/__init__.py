"""Our own tasks, in GAIA's format. The tasks, the files and the site are all model-written.

They are about a made-up seed bank, so no model can know an answer without looking it up.
"""

from evaluation.suite.agents import make_agent, stated_answer, without_tools
from evaluation.suite.tasks import write

__all__ = ["make_agent", "stated_answer", "without_tools", "write"]
