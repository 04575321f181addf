import json
import subprocess
import sys

import pytest

import omni_nb as omni
from omni_nb import toolkit
from omni_nb.testing import ScriptedModel, call
from tests.toolkit.materials import pdf


@pytest.fixture
def tools(folder):
    in_folder = (toolkit.reader, toolkit.image_questions, toolkit.transcriber)
    others = (toolkit.calculator, toolkit.web_search, toolkit.page_reader, toolkit.python)
    return [
        *(make(folder) for make in in_folder),
        *(make() for make in others),
        *toolkit.files(folder),
    ]


def test_making_the_tools_loads_no_optional_package(folder):
    code = """if True:
        import sys
        from omni_nb import teams, toolkit
        teams.researcher(folder="."), toolkit.files("."), toolkit.shell()
        toolkit.python(server="http://127.0.0.1:1", token="t")
        print(*sys.modules)
    """
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True).split()
    heavy = {"ddgs", "docx", "openai", "openpyxl", "pptx", "pypdf", "turbohtml", "websockets"}
    assert "omni_nb.toolkit.internet.web" in loaded and not heavy & set(loaded)


def test_capabilities_are_declared(tools):
    def having(capability):
        return {tool.name for tool in tools if capability in tool.capabilities}

    assert having("network") == {"web_search", "read_page", "ask_image", "transcribe"}
    assert having("execute") == {"python"}
    fileless = {tool.name for tool in tools} - having("file")
    assert fileless == {"calculator", "web_search", "read_page", "python"}


def test_tool_search_finds_each_by_plain_words(tools):
    registry = omni.Registry(tools, embedder=None)
    wanted = {
        "multiply two numbers": "calculator",
        "open an Excel spreadsheet": "read_document",
        "what is in this photo": "ask_image",
        "speech to text": "transcribe",
        "look something up on the internet": "web_search",
        "fetch a URL": "read_page",
        "grep": "search_files",
    }
    assert {query: registry.search(query, k=1)[0].name for query in wanted} == wanted


def test_every_example_is_a_valid_call(tools):
    examples = [(tool, example) for tool in tools for example in tool.examples]
    assert len(examples) > 10
    for tool, example in examples:
        tool.check(example.arguments)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: toolkit.reader("no/such/folder"), "is not a folder"),
        (lambda: toolkit.reader(".", characters=0), "characters= takes"),
        (lambda: toolkit.web_search(searxng="localhost:8080"), "searxng= takes an address"),
        (lambda: toolkit.web_search(results=0), "results= takes"),
        (lambda: toolkit.python(server=""), "server= takes an address"),
        (lambda: toolkit.python("http://127.0.0.1:1"), "server="),
        (lambda: toolkit.python(token="t"), "needs server="),
        (lambda: toolkit.python(folder="."), "needs server= or separate=True"),
        (lambda: toolkit.python(server="http://127.0.0.1:1", token="a\nb"), "Copy it again"),
    ],
)
def test_a_wrong_option_is_refused_at_once(make, cause):
    with pytest.raises(omni.OmniError, match=cause):
        make()


def test_the_researcher_searches_reads_and_calculates_unasked(folder, site):
    (folder / "order.pdf").write_bytes(pdf("12 lamps"))
    url = site.add("/lamp", "<p>A lamp costs 35.")
    site.add("/search", json.dumps({"results": [{"title": "Lamp", "url": url}]}))
    steps = [
        call("read_document", path="order.pdf"),
        call("web_search", query="lamp"),
        call("read_page", url=url),
        call("calculator", expression="12 * 35"),
    ]
    own = [toolkit.web_search(searxng=site.url), toolkit.page_reader(allow=site.url)]
    agent = omni.teams.researcher(ScriptedModel([*steps, "420"]), folder=folder, assets=own)
    assert "web_search_2" not in agent.registry  # or the call would go to the real search engines
    results = [each.result for each in agent.run("What does the order cost?").calls]
    assert results == ["12 lamps", f"1. Lamp\n{url}", "A lamp costs 35.", "420"]
