"""Short errors that name the fix, and tables in few digits."""

import pandas as pd
import pytest

from omni_nb.assets.results import to_result

SHOP = pd.DataFrame({"Unit Price ": [1.5, None], "AAPL.O": [1, 2], "sold": ["1,200", "-"]})


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("df['unit price']", "Did you mean 'Unit Price '? Its name has a space at one end."),
        ("df[['sold', 'AAPL']]", "Did you mean 'AAPL.O'?"),
        ("df.groupby('sold')['unit_price'].sum()", "Did you mean 'Unit Price '?"),
        ("df['weight']", "There are 'Unit Price ', 'AAPL.O', 'sold'."),
        ("df[df['AAPL.O'] > 1]['sold'][0]", "use .iloc[0]"),
        ("df.Sold", "Did you mean 'sold'"),
        ("import pandas as pd\npd.read_csv('data.csv')", "loaded already, in df"),
        ("data.head()", "loaded already, in df"),
        ("np.mean([1])", "Add: import numpy as np"),
        ("import numpy as np\nnp.shapiro([1])", "Add: from scipy.stats import shapiro"),
        ("import no_such_library", "no_such_library is not installed"),
        ("df['sold'].astype(float)", "'sold' holds text"),
        ("import textwrap\ntextwrap.dedent('', deep=1)", "It has no deep="),
        ("df['AAPL.O'].mean().dropna()", "one number and not a column"),
        ("n = df['sold'].value_counts()\nn['High']", "n has no 'High'. It has ['1,200', '-']"),
        (
            "from sklearn.metrics import mean_squared_error as f\nf([1], [2], squared=False)",
            "import root_mean_squared_error",
        ),
    ],
)
def test_a_failure_ends_in_what_would_fix_it(agent_that_calls, code, advice):
    [made] = agent_that_calls("python", code, share={"df": SHOP}).run("Go").calls
    assert made.status == "error"
    assert advice in made.result.splitlines()[-1]
    assert len(made.result) < 600


def test_code_that_failed_may_run_again_once_something_else_has(agent_that_calls):
    run = agent_that_calls("python", "x + 1", "x + 1", "x = 1", "x + 1", share={"n": 1}).run("Go")
    assert "has just failed" in run.calls[1].result
    assert run.calls[3].value == 2


def test_made_up_values_do_not_take_the_place_of_the_users_frame(agent_that_calls):
    made_up = "import pandas as pd\ndata = {'sold': [1, 2]}\ndf = pd.DataFrame(data)"
    derived = "import pandas as pd\ndf = pd.DataFrame({'n': df['AAPL.O']})\nlist(df)"
    refused, run = agent_that_calls("python", made_up, derived, share={"df": SHOP}).run("Go").calls
    assert "made-up values" in refused.result
    assert run.value == ["n"]


def test_code_that_prints_nothing_gives_the_numbers_that_it_assigned(agent_that_calls):
    code = "part = df.head()\ntotal = part['AAPL.O'].sum()"
    [made] = agent_that_calls("python", code, share={"df": SHOP}).run("Go").calls
    assert made.result == "Variables assigned: part, total = 3"


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (1 / 3, "0.333333"),
        (0.1 + 0.2, "0.3"),
        (-259162995.01886791, "-259162995.018868"),
        (1e-9 / 3, "3.33333e-10"),
        (0.12499999912345678, "0.124999999"),  # at 0.125 it would be rounded up
        (0.123456789012, "0.123456789012"),  # somebody chose these digits
        (1e22, "1e+22"),
        (float("inf"), "inf"),
    ],
)
def test_a_tables_floats_are_short_and_it_says_when_they_were_rounded(value, written):
    text = to_result(pd.DataFrame({"x": [value]})).text
    assert text.splitlines()[-1] == written
    assert ("rounded" in text) == (float(written) != value)
