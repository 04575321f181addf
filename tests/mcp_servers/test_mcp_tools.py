"""Tool lists, safety, results, and what a child process is given."""

import base64
import json
import subprocess

import pytest

import omni_nb as omni
from omni_nb.core import secrets
from omni_nb.policies import capabilities
from omni_nb.testing import call
from tests.mcp_servers.mcp_support import run
from tests.support.mcp_servers import filesystem_command, git_command

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
URL = "http://localhost/mcp"  # never connected to


def test_the_git_server(mcp, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "née.txt").write_text("hello")
    repo = {"repo_path": str(tmp_path)}
    server = mcp(["mcp-server-git", *git_command(tmp_path)[3:]])
    done = run(server, call("git_status", repo), call("git_add", repo, files=["née.txt"]))
    assert "Untracked" in done.results[0] and done.outcome.status == "waiting"
    staged = ["git", "-C", tmp_path, "ls-files"]
    assert not subprocess.check_output(staged)
    done.agent.approve(done.outcome.pending[0].id)
    assert done.agent.resume().status == "done" and subprocess.check_output(staged)


def test_the_filesystem_server(mcp, tmp_path):
    (tmp_path / "dot.png").write_bytes(base64.b64decode(PNG))
    path, asked = str(tmp_path / "note.txt"), []
    done = run(
        mcp(filesystem_command(tmp_path)),
        call("write_file", path=path, content='"café"\nau lait'),
        call("read_text_file", path=path),
        call("read_media_file", path=str(tmp_path / "dot.png")),
        approver=lambda call: not asked.append(call.name),
    )
    assert asked == ["write_file"]
    assert done.results[1:] == ['"café"\nau lait', "(an image)"]


@pytest.mark.parametrize("last", [{}, {"LAST_CURSOR": ""}, {"LAST_CURSOR": "5"}])
def test_every_page_is_listed_once(plain, last):
    offered = run(plain(env=last)).offered()
    assert len(offered) == 12 and {"pid", "files_write", "letters"} <= set(offered)


def test_tools_come_and_go(plain):
    done = run(plain(), call("grow"), call("grown"), call("shrink"), call("grown"))
    assert ["grown" in done.offered(step) for step in range(3)] == [False, True, True]
    assert done.results[1] == "grown" and "no tool named 'grown'" in done.results[3]


def test_two_servers_with_the_same_tools_are_both_reachable(plain):
    servers = [plain(include=["pid"], env={"WHICH": which}) for which in "ab"]
    names = run(servers).offered()
    assert len(set(run(servers, [call(name) for name in names]).results)) == 2


def test_include_and_exclude(plain):
    done = run(plain(include=["pid", "die", "pdi"], exclude=["die"]))
    assert done.offered() == ["pid"]
    assert done.notices == ["The MCP server 'plain' has no tool pdi."]


@pytest.mark.parametrize(
    ("tool", "options", "rules", "status"),
    [
        ("files_write", {}, {}, "waiting"),
        ("files_write", {}, {"file": "allow", "network": "allow"}, "waiting"),
        ("files_write", {"capabilities": ["file"]}, {"file": "allow"}, "ok"),
        ("files_write", {}, {"execute": "deny"}, "denied"),
        ("pid", {}, {"network": "deny", "execute": "deny"}, "ok"),
        ("pid", {}, {"file": "deny"}, "denied"),
        ("letters", {}, {"network": "deny"}, "denied"),
    ],
)
def test_a_tool_may_do_all_that_its_server_does_not_rule_out(plain, tool, options, rules, status):
    done = run(plain(**options), call(tool, text="x"), policies=[capabilities(**rules)])
    assert done.calls[0].status == status


def test_a_schema_that_python_cannot_read_is_left_to_the_server(plain):
    assert run(plain(), call("letters", word="été")).results == ["letters"]


def test_each_kind_of_content(plain):
    def text(words):
        return {"content": [{"type": "text", "text": words}]}

    def block(kind, **fields):
        return {"content": [{"type": kind, **fields}]}

    data = {"structuredContent": {"rows": [7]}}
    expected = {
        "(empty)": {"content": []},
        '{"rows":[7]}': {"content": []} | data,
        'Done.\n\n{"rows":[7]}': text("Done.") | data,
        "One row: 7": text("One row: 7") | data,
        "Error: No.": text("No.") | {"isError": True},
        "(an image)": block("image", data=PNG, mimeType="image/jpg"),
        "(image/svg+xml data, which you cannot be shown)": block(
            "image", data="PHN2Zy8+", mimeType="image/svg+xml"
        ),
        "(audio/wav data, which you cannot be shown)": block(
            "audio", data="x", mimeType="audio/wav"
        ),
        "notes: memo://1": block("resource_link", name="notes", uri="memo://1"),
        "memo://1:\nBuy milk": block("resource", resource={"uri": "memo://1", "text": "Buy milk"}),
        "memo://2: (an image)": block("resource", resource={"uri": "memo://2", "blob": PNG}),
    }
    assert run(plain(), [call("say", x) for x in expected.values()]).results == list(expected)


def test_a_refusal_or_a_malformed_reply_leaves_the_server_running(plain):
    done = run(plain(), call("pid"), call("refuse"), call("say", content=7), call("pid"))
    before, refused, malformed, after = done.results
    assert "'plain' failed the call (Not today)" in refused
    assert "not valid MCP: content" in malformed and before == after


def test_a_child_gets_only_the_keys_that_it_is_given(plain, monkeypatch, tmp_path, omni_home):
    ours = {"OPENAI_API_KEY": "sk-ours-0123456789", "DB": "x", "HTTPS_PROXY": "http://me:pw@proxy"}
    for name, value in {**ours, "TZ": "UTC"}.items():
        monkeypatch.setenv(name, value)
    server = plain(env={"SERVICE_TOKEN": "given-0123456789", "PORT": 80}, cwd=tmp_path)
    done = run(server, call("environment"), call("die"), session="kept")
    seen = json.loads(done.calls[0].value)
    assert not set(ours) & set(seen)
    wanted = {"SERVICE_TOKEN": "given-0123456789", "PORT": "80", "TZ": "UTC", "cwd": str(tmp_path)}
    assert wanted.items() <= seen.items()
    assert f"disk on fire {secrets.MASK}" in done.results[1]
    stored = b"".join(path.read_bytes() for path in omni_home.rglob("*") if path.is_file())
    assert b"disk on fire" in stored and b"given-0123456789" not in stored
    assert "given-0123456789" not in str(done.model.requests)


@pytest.mark.parametrize(
    "options",
    [
        {"url": URL, "headers": {"Authorization": "Token abc-123-xyz"}},
        {"url": URL, "headers": {"X-Api-Key": "abc-123-xyz\n"}},
        {"url": f"{URL}?team=my-team-01&apiKey=abc-123-xyz"},
        {"url": "http://me:abc-123-xyz@localhost/mcp"},
        {"command": ["x", "--api-key", "abc-123-xyz", "--team", "my-team-01"]},
        {"command": ["x", "--token=abc-123-xyz"]},
        {"command": ["x", "--header", "Authorization: Bearer abc-123-xyz"]},
        {"command": ["x"], "env": {"DB": "postgres://me:abc-123-xyz@db", "TEAM": "my-team-01"}},
    ],
)
def test_keys_are_hidden_wherever_they_were_given(options):
    assert "abc-123" not in repr(omni.MCP(**options))
    assert secrets.redact("abc-123-xyz my-team-01") == f"{secrets.MASK} my-team-01"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("uvx mcp-server-git==1.0 --repository .", "mcp-server-git"),
        ("npx -y @modelcontextprotocol/server-filesystem@latest /data", "server-filesystem"),
        ("/usr/bin/python3.12 -m mcp_server_time", "mcp_server_time"),
        ("node /opt/weather/dist/index.js", "weather"),
        ("uv run server.py", "server"),
        ("python -c print(1)", "python"),
    ],
)
def test_default_names(command, name):
    assert omni.MCP(command.split()).name == name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a command"),
        ({"command": ["x"], "url": URL}, "either a command"),
        ({"command": "uvx mcp-server-git"}, "takes a list"),
        ({"command": []}, "takes a list"),
        ({"url": "localhost:8000"}, "http or https"),
        ({"url": "http://localhost:port"}, "http or https"),
        ({"url": URL, "env": {"A": "b"}}, "go with a command"),
        ({"url": URL, "headers": {"X-Key": "a\nb"}}, "'X-Key' cannot be sent"),
        ({"command": ["x"], "env": {"TOKEN": None}}, "TOKEN in env needs text"),
        ({"command": ["x"], "timeout": 0}, "seconds above 0"),
        ({"command": ["x"], "capabilities": ["disk"]}, "Unknown capabilities"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(omni.OmniError, match=message):
        omni.MCP(**options)
