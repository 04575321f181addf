"""What the agent was told before a task: a few facts, among many notes that look like them."""

FACTS = [
    "The door code of the herbarium is 7394.",
    "The library has 2816 books.",
    "The wheat vault was dug in 1963.",
    "The orchard has 437 pear trees.",
    "The canteen's phone extension is 5208.",
    "The spring fair had 1742 visitors.",
    "The barley trial is on plot 58.",
    "Correction: the barley trial has moved from plot 58 to plot 71.",
    "The courier's account number is 90417.",
]
_ROOMS = ("cellar", "annex", "workshop", "archive", "gatehouse", "dairy", "loft", "stable")
_OTHERS = (
    "The {room} was repainted in {year}.",
    "The {room} has {count} shelves.",
    "The key to the {room} hangs on hook {count}.",
    "Nobody may eat in the {room}.",
    "The roof of the {room} was mended in {year}.",
)


def notes() -> list[str]:
    others = [
        line.format(room=room, year=1970 + 7 * r + n, count=11 + 13 * r + 3 * n)
        for r, room in enumerate(_ROOMS)
        for n, line in enumerate(_OTHERS)
    ]
    return [*others[:20], *FACTS, *others[20:]]
