"""An agent that puts the same text in every field that is drawn."""

import pandas as pd

import omni_nb as omni
from omni_nb.testing import ScriptedModel, call, think

# The images' address is relative, so a failure could reach only the test's own server.
MARKUP = (
    "<script>window.ran = 1</script> $5 and $6 <img src=/pixel.png onerror='window.ran = 1'> "
    '![x](/pixel.png) "></textarea><img src=/pixel.png>'
)


def agent_that_says(text, **options):
    def fail(**arguments):
        raise ValueError(text)

    def tool(name, function, **options):
        return omni.Tool(name, text, {"type": "object"}, function, **options)

    tools = [
        tool("echo", lambda **arguments: text),
        tool("table", lambda **arguments: pd.DataFrame({text: [text]})),
        tool("fail", fail),
        tool("risky", lambda **arguments: text, unsafe=True),
    ]
    calls = [call(each.name, {"code": text, text: text}) for each in tools]
    model = ScriptedModel([[think(text), text, *calls, call(text)], text], name=text)
    return omni.Agent(model, name=text, instructions=text, assets=tools, **options)
