"""Every way of giving a secret goes by one rule."""

import pytest

import omni_nb as omni
from omni_nb.core import secrets

VALUE = "abc-123-xyz-789"
WAYS = {
    "a command's env": lambda name, value: omni.Command(["true"], env={name: value}),
    "a server's env": lambda name, value: omni.MCP(["true"], env={name: value}),
    "a server's headers": lambda name, value: omni.MCP(url="http://x", headers={name: value}),
    "an agent's headers": lambda name, value: omni.RemoteAgent("http://x", headers={name: value}),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("SHOP_API_KEY", VALUE, True),
        ("DB_PASS", VALUE, True),
        ("GITHUB_PAT", VALUE, True),
        ("SIGNING_KEY_2", VALUE, True),
        ("DB_PASSWORD", "correct horse", True),
        ("X-OAuth", VALUE, True),
        ("SORT_KEY", "created_at", False),
        ("GIT_CONFIG_KEY_0", "url.https://a/.insteadOf", False),
        ("SSH_AUTH_SOCK", __file__, False),
        ("GIT_AUTHOR_NAME", VALUE, False),
    ],
)
def test_it_is_hidden_and_not_inherited(monkeypatch, way, name, value, is_secret):
    monkeypatch.setattr(secrets, "_known", frozenset())
    monkeypatch.setenv(name, value)
    assert (name not in secrets.child_environment()) == is_secret
    WAYS[way](name, value)
    assert (value not in secrets.redact(value)) == is_secret
