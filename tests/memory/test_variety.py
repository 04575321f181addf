from omni_nb.context.quotes import Hit
from omni_nb.memory.variety import BY_RANK, PLACES, varied

BUSES = [Hit(n, f"Bus {n} was late.") for n in range(20)]


def test_another_subject_comes_before_more_of_the_same_but_never_before_the_best():
    other = Hit("other", "Tickets cost less on Sundays.")
    assert varied([*BUSES, other]) == [*BUSES[:BY_RANK], other, *BUSES[BY_RANK : PLACES - 1]]


def test_with_one_subject_the_order_is_kept():
    assert varied(BUSES) == BUSES[:PLACES]
