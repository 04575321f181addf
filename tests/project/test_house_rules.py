"""Rules of docs/architecture.md that no linter checks."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

PACKAGE = Path(__file__).parents[2] / "omni_nb"


def test_only_the_journal_writes_sql_against_the_journal():
    sql = re.compile(r"journal\.(rows|select)\(|(FROM|INTO|UPDATE) (events|turns)\b")
    writers = {x.parent.name for x in PACKAGE.rglob("*.py") if sql.search(x.read_text("utf-8"))}
    assert writers == {"journal"}


def test_no_imports_form_a_circle_but_the_reach_up_to_the_host():
    graph = grimp.build_graph("omni_nb", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    imports["omni_nb.agent"] -= {"omni_nb.notebook.host", "omni_nb.terminal"}
    # These two name their contents for type checkers, and import them only at first use.
    imports["omni_nb"] = imports["omni_nb.toolkit"] = set()
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
