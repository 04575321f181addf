"""What the results' template reads, and what its widget does with clicks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from omni_nb.core.errors import OmniError
from omni_nb.core.messages import Json
from omni_nb.views.drawn import Drawn, Surface

if TYPE_CHECKING:
    from omni_nb.evals.results import Results

PAGE = 15
_SEARCHED = ("task_id", "question", "answer", "truth", "error")


@dataclass(frozen=True)
class _Page:
    rows: list[tuple[int, Json]]  # each with its place among all the results
    first: int
    matches: int


class Browser(Drawn):
    _template = "results"

    def __init__(self, results: Results, surface: Surface) -> None:
        self.results, self._surface = results, surface
        # Worked out once, because the widget is drawn on the thread that runs every agent.
        self.table, self.causes = results._table(), results._causes()
        self.remarks, self.error = results._remarks(), results._commonest_error()
        self.levels = [str(level) for level in sorted(results._frame["level"].dropna().unique())]

    def page(self, outcome: str, level: str, query: str, first: int) -> _Page:
        words = query.casefold().split()

        def matches(row: Json) -> bool:
            outcomes = ("all", "correct" * bool(row["correct"]), row["cause"] and "failures")
            if outcome not in (*outcomes, row["cause"]) or level not in ("all", str(row["level"])):
                return False
            text = " ".join(row[name] or "" for name in _SEARCHED).casefold() if words else ""
            return all(word in text for word in words)

        found = [(place, row) for place, row in enumerate(self.results._rows) if matches(row)]
        return _Page(found[first : first + PAGE], first, len(found))

    def _act(self, action: str, fields: dict[str, str], state: dict[str, Any]) -> None:
        match action:
            case "filter":  # a field that was emptied is not sent
                state.update({"query": ""} | fields, first=0, opened=None)
            case "earlier" | "later":
                step = PAGE if action == "later" else -PAGE
                state["first"] = max(int(fields["value"]) + step, 0)
            case "open":
                row = self.results._rows[int(fields["value"])]
                try:
                    trace = Markup(self.results.open(row["task_id"], row["repeat"])._html())
                except OmniError as error:
                    trace = Markup.escape(str(error))
                state.update(opened=int(fields["value"]), trace=trace)
            case "close":
                state["opened"] = None
