"""--agent, --config and the model's options."""

import argparse
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import omni_nb as omni
from omni_nb.cli.options import add_agent_options, agent_maker
from tests.support.provider import Provider, call

pytestmark = pytest.mark.usefixtures("shop")


def maker(*options):
    add_agent_options(parser := argparse.ArgumentParser())
    return agent_maker(parser.parse_args(options))


def configured(text, *options):
    Path("agents.toml").write_text(text)
    return maker("--config", "agents.toml", *options)


def tools_in(request):
    return {tool["function"]["name"] for tool in request["tools"]}


@pytest.mark.parametrize("target", ["shop:agent", "shop.py:agent", "./shop.py", "my-app.py:make"])
def test_an_agent_comes_from_code(omni_nb, target):
    Path("my-app.py").write_text("import shop\nprint('loading')\nmake = lambda: shop.agent")
    code, out, said = omni_nb("run", "Price", "--agent", target)
    assert (code, out) == (0, "Result: 7\n") and 'price(item="tea")\n  -> 7' in said


def test_json_is_one_line_also_for_a_failure(omni_nb):
    [turn] = omni_nb.json("run", "Price", "--agent", "shop:agent")
    assert (turn["status"], turn["text"], turn["calls"][0]["result"]) == ("done", "Result: 7", "7")
    [turn] = omni_nb.json("run", "Fail", "--agent", "shop:agent")
    assert turn["status"] == "failed" and "down" in turn["reason"]


def test_a_file_goes_with_the_prompt(omni_nb):
    Path("notes.txt").write_text("Tea is 7.")
    assert "Tea is 7." in omni_nb("run", "Echo", "--file", "notes.txt", "--agent", "shop.py")[1]


def test_a_maker_can_be_pickled_and_each_agent_is_new():
    make = pickle.loads(pickle.dumps(maker("--agent", "shop:agent")))
    make().run("Echo one")
    assert make().run("Echo two").text == "Echo two"
    assert make(max_steps=1).run("Price").status == "limit"


def test_the_models_options_replace_the_agents_own(omni_nb):
    with Provider(["Hi."]) as provider:
        options = ["--model", "compatible:m", "--base-url", provider.url]
        omni_nb("run", "Hi", "--agent", "shop:agent", *options, "--reasoning-effort", "low")
    assert provider.requests[0]["reasoning_effort"] == "low"
    assert tools_in(provider.requests[0]) == {"price", "pay"}


def test_a_configs_key_goes_only_to_its_own_server(omni_nb, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "sk-of-the-first-server")
    with Provider(["Hi."]) as first, Provider(["Hi."]) as second:
        text = f"""\ufeff[agents.a]
            instructions = "Costs ${{PRICE}}, Zoë."
            model = {{name = "compatible:m", base_url = "{first.url}", api_key = "${{SHOP_KEY}}"}}
        """
        Path("agents.toml").write_bytes(text.replace("\n", "\r\n").encode())
        omni_nb("run", "Hi", "--config", "agents.toml")
        omni_nb("run", "Hi", "--config", "agents.toml", "--base-url", second.url)
    assert first.headers[0]["authorization"] == "Bearer sk-of-the-first-server"
    assert first.requests[0]["messages"][0]["content"] == "Costs ${PRICE}, Zoë."
    assert "sk-of" not in str(second.headers[0])


def test_a_config_reaches_every_kind_of_asset_relative_to_itself(omni_nb, monkeypatch, tmp_path):
    Path("notes").mkdir()
    Path("notes/a.txt").write_text("Tea is 7.")
    Path("skills/brew").mkdir(parents=True)
    Path("skills/brew/SKILL.md").write_text("---\nname: brew\ndescription: Brew tea.\n---\nBoil.")
    Path("kettle.py").write_text(
        "from mcp.server import MCPServer\nserver = MCPServer('kettle')\n"
        "@server.tool()\ndef boil() -> str:\n    return 'Boiled.'\nserver.run()"
    )
    Path("agents.toml").write_text(f"""
        [agents.helper]
        [agents.main]
        preset = "assistant"
        discovery = "static"
        tools = ["shop:price", "shop.py:pay"]
        toolkit = {{files = "notes", python = false}}
        mcp = [{{command = ['{sys.executable}', "kettle.py"], name = "kettle"}}]
        skills = ["skills"]
        commands = [{{program = "git", allow = ["log"]}}]
        agents = ["helper"]
        policies = {{unsafe = ["price"], timeouts = {{tool = 30}}, retries = 1}}
    """)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with Provider([call("read_file", path="a.txt"), call("price", item="tea")]) as provider:
        options = ["--config", "../agents.toml", "--agent", "main", "--model", "compatible:m"]
        [turn] = omni_nb.json("run", "Hi", *options, "--base-url", provider.url)
    assert "Tea is 7." in turn["calls"][0]["result"] and turn["pending"][0]["name"] == "price"
    shown = " ".join(tools_in(provider.requests[0]))
    assert all(name in shown for name in ("calculator", "pay", "boil", "brew", "git", "helper"))
    assert "python" not in shown


def test_a_config_loads_an_mcp_file_and_a_remote_agent():
    Path("mcp.json").write_text('{"mcpServers": {"kettle": {"command": "kettle"}}}')
    with Provider() as unused:
        text = f'[agents.a]\nmcp = ["mcp.json"]\nremote = [{{url = "{unused.url}", name = "far"}}]'
        server, remote = configured(text)().registry._table.sources
    assert (type(server), type(remote)) == (omni.MCP, omni.RemoteAgent)


def test_a_table_adds_to_an_agent_from_code_and_drops_none_of_its_policies():
    Path("more.py").write_text(
        "import shop, omni_nb as omni\nseen = []\nhear = seen.append\nyes = lambda call: True\n"
        "agent = shop.agent.fork(policies=[omni.policies.allow_tools('pay', 'calculator')])"
    )
    text = """[agents.till]
        from = "more:agent"
        toolkit = {calculator = true}
        policies = {retries = 1}
        approver = "more:yes"
        hooks = ["more:hear"]"""
    agent = configured(text)()
    assert (agent.name, agent.run("Pay").text) == ("till", "Result: Paid 7.")
    assert tools_in(agent.model.requests[0]) == {"pay", "calculator"}
    assert sys.modules["more"].seen and "calculator" not in sys.modules["more"].agent.registry


@pytest.mark.parametrize(
    ("team", "members"),
    [
        ('team = "sequence"\nmembers = ["a", "b"]', ["a", "b"]),
        ('team = "parallel"\nmembers = ["a"]\nreducer = "b"\nshare_outputs = true', ["a", "b"]),
        ('team = "handoff"\nmembers = ["b", "a"]\nmax_steps = 3', ["b"]),
        ('team = "router"\nroutes = {b = ["echo"]}\ndefault = "a"', ["b"]),
    ],
)
def test_a_config_makes_teams_whose_answer_is_printed_once(omni_nb, team, members):
    tables = [f'[agents.{name}]\nfrom = "shop:agent"' for name in "ab"]
    Path("agents.toml").write_text("\n".join([*tables, f"[agents.t]\n{team}"]))
    run = ["run", "Echo", "--config", "agents.toml", "--agent", "t"]
    [turn] = omni_nb.json(*run)
    assert [each["name"] for each in turn["calls"]] == members
    assert omni_nb(*run)[:2] == (0, f"{turn['text']}\n")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "no agents"),
        ("model = 'local'", "outside any agent"),
        ("version = 2\n[agents.a]", "version 2"),
        ("[agents.a", "not valid TOML"),
        ("[agents]\nmodel = 'local'", "must be a table"),
        ("[agents.a]\n[agents.b]", "--agent: a, b"),
        ("[agents.a]\ninstruction = 'x'", "Did you mean instructions?"),
        ("[agents.a]\nmax_steps = '3'", "[agents.a]: max_steps"),
        ("[agents.a]\nmax_steps = 0", "[agents.a]: max_steps="),
        ("[agents.a]\nagents = ['b']", "no [agents.b]"),
        ("[agents.a]\nagents = ['b']\n[agents.b]\nagents = ['a']", "a → b → a"),
        ("[agents.a]\nmembers = ['a']", "only for a team"),
        ("[agents.a]\nteam = 'router'", "needs a default"),
        ("[agents.a]\nteam = 'sequence'\npreset = 'analyst'", "only one of"),
        ("[agents.a]\ntoolkit = {calc = true}", "calculator"),
        ("[agents.a]\ntoolkit = {reader = true}", "It takes folder"),
        ("[agents.a]\npolicies = {timeouts = {tools = 1}}", "It takes model, tool"),
        ("[agents.a]\nmodel = {name = 'openai:m', api_key = '${UNSET_KEY}'}", "UNSET_KEY is not"),
        ("[agents.a]\ntools = ['shop']", "MODULE:NAME"),
    ],
)
def test_a_mistake_in_a_config_is_named(omni_nb, text, advice):
    Path("agents.toml").write_text(text)
    code, out, said = omni_nb("chat", "--config", "agents.toml")
    assert (code, out) == (1, "") and "agents.toml" in said and advice in said


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--agent", "shop"], "MODULE:NAME"),
        (["--agent", "shops:agent"], "no module 'shops'"),
        (["--agent", "shops.py"], "no file"),
        (["--agent", "json.py"], "Rename"),
        (["--agent", "shop:clerk"], "Its agents are: agent"),
        (["--agent", "shop:script"], "gives a dict"),
        (["--agent", "shop:price"], "takes no arguments"),
        (["--agent", "shop:agent", "--reasoning-effort", "low"], "Add --model"),
        (["--agent", "crew:agent", "--model", "local"], "is a team"),
        (["--config", "missing.toml"], "cannot be read"),
        (["--config", "wide.toml"], "not UTF-8"),
    ],
)
def test_a_mistake_in_the_options_is_named(omni_nb, options, advice):
    Path("json.py").touch()
    Path("crew.py").write_text("import shop\nagent = shop.omni.teams.sequence([shop.agent])")
    Path("wide.toml").write_text("[agents.a]", "utf-16")
    code, out, said = omni_nb("chat", *options)
    assert (code, out) == (1, "") and advice in said


def test_help_imports_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "omni_nb", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "research" in done.stdout and "argparse" in imported
    assert not imported & {"omni_nb.agent", "asyncio", "pydantic", "openai", "starlette", "numpy"}
