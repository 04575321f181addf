"""A scripted model, to test an agent's tools and the code around it with no real model.

>>> model = ScriptedModel([call("add", a=1, b=2), "It is 3."])
"""

from omni_nb.models.scripted import ScriptedModel, call, think

__all__ = ["ScriptedModel", "call", "think"]
