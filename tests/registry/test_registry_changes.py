import re

import pytest
from registry_support import Server, called, catalogue, found, make, result_of

import omni_nb as omni
from omni_nb.testing import ScriptedModel, call


def registry_of(*assets):
    return omni.Registry(assets, embedder="none")


def test_add_replace_and_remove_show_in_the_next_search():
    registry = registry_of(*catalogue())
    assert found(registry, "alpaca") == []
    registry.add(make("feed", "Feed the alpaca."))
    assert found(registry, "alpaca") == ["feed"]
    registry.add(make("feed", "Feed the llama.", "new"))
    assert (found(registry, "alpaca"), result_of(registry, "feed")) == ([], "new")
    registry.replace("feed", groom := make("groom", "Brush the llama."))
    assert found(registry, "llama") == ["groom"]
    registry.remove(groom)
    assert (found(registry, "llama"), len(registry)) == ([], len(catalogue()))


def test_a_tool_added_during_a_turn_can_be_called_in_it():
    def install() -> None:
        agent.registry.add(make("fresh"))

    agent = omni.Agent(ScriptedModel([call("install"), call("fresh"), "Done."]), assets=[install])
    assert agent.run("Go.").calls[1].result == "fresh"


def test_what_is_off_cannot_be_found_or_called_even_once_it_is_replaced():
    registry = registry_of(*catalogue())
    registry.disable("translate")
    registry.add(make("translate", "Another language."))
    assert found(registry, "language") == []
    assert "no tool named" in result_of(registry, "translate")
    registry.enable("translate")
    assert result_of(registry, "translate") == "translate"


def test_a_toolbox_takes_its_members_with_it():
    inner = omni.Toolbox("inner", "More.", [make("deep"), Server("git", "log")])
    registry = registry_of(omni.Toolbox("box", "Things.", [make("a"), make("b"), inner]))
    registry.disable("b")
    registry.disable("box")
    assert not registry.to_frame()["enabled"].any()
    registry.enable("box")
    assert registry.to_frame().query("not enabled")["name"].tolist() == ["b"]
    registry.add(omni.Toolbox("box", "Things.", [make("c")]))
    assert called(registry) == ["box", "c"]
    registry.remove("box")
    assert called(registry) == []


@pytest.mark.parametrize("order", [1, -1])
def test_namesakes_are_told_apart_by_source_in_any_order(order):
    assets = [Server("docs", "search", "read"), Server("web", "search"), make("search", "", "own")]
    registry = registry_of(*assets[::order])
    assert sorted(called(registry)) == ["docs_search", "read", "search", "web_search"]
    results = [result_of(registry, name) for name in ("docs_search", "web_search", "search")]
    assert results == ["docs ran search", "web ran search", "own"]


def test_names_and_choices_outlast_a_servers_outage():
    docs, web = Server("docs", "search", "drop", "wipe"), Server("web", "search")
    registry = registry_of(docs, web)
    registry.disable("drop")
    registry.remove("wipe")
    docs.offer()
    assert called(registry) == ["web_search"]
    docs.offer("search", "drop", "wipe")
    on = registry.to_frame().set_index("called")["enabled"].to_dict()
    assert on == {"web_search": True, "docs_search": True, "drop": False}
    with pytest.raises(omni.OmniError, match="any of web_search, docs_search"):
        registry.remove("search")
    registry.remove("docs")
    assert called(registry) == ["web_search"]


def test_adding_a_server_again_does_not_multiply_its_tools():
    registry = registry_of(Server("git", "log"))
    assert called(registry) == ["log"]
    registry.add(Server("git", "log", "diff"))
    assert called(registry) == ["log", "diff"]


def test_functions_with_one_name_both_stay():
    def version(module, value):
        def lookup():
            return value

        lookup.__module__ = module
        return lookup

    first = version("shop.crm", "one")
    registry = registry_of(first, first, version("shop.crm", "two"))
    registry.add(version("shop.stock", "three"))
    results = {name: result_of(registry, name) for name in called(registry)}
    assert results == {"lookup": "one", "lookup_2": "two", "stock_lookup": "three"}


def test_the_model_gets_names_that_providers_allow_and_the_user_keeps_theirs():
    names = ["math.power", "math_power", "PDF&URL", "3d view", "天气", "股票", "search_assets"]
    names += ["x" * 70 + "a", "x" * 70 + "b"]
    registry = registry_of(*map(make, names))
    assert list(registry) == names
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in called(registry))
    assert [result_of(registry, name) for name in called(registry)] == names
    assert [found(registry, name)[0] for name in names] == names
    assert called(registry_of(make("股票"))) == [called(registry)[5]]


def test_mistakes_are_named_and_change_nothing():
    registry = registry_of(*catalogue())
    for mistake, advice in [
        (lambda: registry.remove("get_wether"), "Did you mean get_weather"),
        (lambda: registry.add(make("a"), omni.Toolbox("b", "B.", [5])), "not an asset"),
        (lambda: registry.add([make("a")]), "Unpack"),
        (lambda: registry.replace("translate", 5), "not an asset"),
    ]:
        with pytest.raises(omni.OmniError, match=advice):
            mistake()
    assert list(registry) == [each.name for each in catalogue()]


@pytest.fixture
def cell():
    """Runs code in a namespace like a notebook's."""
    namespace = {"__name__": "__main__", "get_ipython": None, "omni": omni}
    return lambda code: exec(code, namespace) or namespace


def test_defining_a_function_again_in_a_cell_replaces_it(cell):
    registry = registry_of(cell("def price(): 'Apples.'; return 1")["price"])
    for number, fruit in [(2, "Pears"), (3, "Plums")]:
        cell(f"def price(kilos: int): '{fruit}.'; return {number} * kilos")
        assert result_of(registry, "price", kilos=10) == f"{number}0"
        assert found(registry, fruit) == list(registry) == ["price"]
    cell("price = print")  # not a definition
    assert result_of(registry, "price", kilos=1) == "3"


@pytest.mark.parametrize("decorator", ["", "@omni.tool\n"])
def test_a_new_definition_keeps_the_options_that_were_given_elsewhere(cell, decorator):
    made = omni.tool(cell("def wipe(): 'Old.'")["wipe"], name="erase", unsafe=True)
    registry = registry_of(made)
    for text in ("New.", "Newer."):
        cell(f"{decorator}def wipe(): '{text}'")
        row = registry.to_frame().iloc[0]
        assert (row["name"], row["description"], row["unsafe"]) == ("erase", text, True)


def test_a_decorated_definition_brings_its_own_options(cell):
    registry = registry_of(cell("@omni.tool\ndef wipe(): pass")["wipe"])
    cell("@omni.tool(unsafe=True)\ndef wipe(): pass")
    assert registry.to_frame()["unsafe"].tolist() == [True]


def test_a_definition_that_cannot_be_a_tool_is_reported(cell):
    model = ScriptedModel([call("price"), "Done."])
    agent = omni.Agent(model, assets=[cell("def price(): return 1")["price"]])
    cell("class Odd: pass\ndef price(odd: Odd): return 2")
    run = agent.run("Go.")
    assert run.calls[0].value == 1
    assert "earlier definition of price" in run._repr_html_()


def test_a_script_that_reuses_a_name_is_not_followed():
    exec("def price(): return 1", script := {"__name__": "__main__"})
    registry = registry_of(script["price"])
    exec("def price(): return 2", script)
    assert result_of(registry, "price") == "1"
