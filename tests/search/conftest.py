import pytest

from omni_nb.memory.index.messages import MessageIndex


@pytest.fixture
def open_index():
    """Makes indexes, and closes them when the test ends."""
    opened = []

    def make(*arguments, **options):
        opened.append(MessageIndex(*arguments, **options))
        return opened[-1]

    yield make
    for index in opened:
        index.close()
