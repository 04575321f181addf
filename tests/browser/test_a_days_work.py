from playwright.sync_api import expect

AGENT = """
import pandas as pd, pathlib
df = pd.DataFrame({"region": ["north", "south", "north"], "sales": [100, 70, 317]})

@omni.tool(unsafe=True)
def mail(text: str) -> str:
    "Mail the team."
    with open("outbox.txt", "a") as outbox:
        print(text, file=outbox)
    return "Sent."

model = ScriptedModel({
    "sells most": [
        call("sql", query="SELECT region, sum(sales) AS total FROM df GROUP BY 1 ORDER BY 1"),
        call("python", code="totals = df.groupby('region').sales.mean()"),
        "North sells most.",
    ],
    "slowly": [call("hold"), "Checked."],
    "Mail": [call("mail", text="North leads."), "Mailed."],
    "In short": "North.",
})
agent = omni.Agent(model, assets=[hold, mail], session="days-work")
agent.share(df=df)
"""
EDITED = "totals = df.groupby('region').sales.sum()\ntotals.plot.bar();"


def test_ask_edit_approve_stop_reword_and_restart(restartable, lab):
    book = restartable(
        AGENT,
        "agent.run('Which region sells most?')",
        "agent.run('Check it slowly.')",
        "agent.run('Mail the team.')",
    )
    question, slow = book.output(2), book.output(3)

    book.start_all()
    book.card.get_by_text("Edit", exact=True).click()
    book.card.get_by_label("code").fill(EDITED)
    book.press("Approve")
    expect(question.get_by_role("cell", name="417")).to_be_visible()
    expect(question.get_by_role("img")).to_be_visible()

    expect(slow.locator(".omni-call")).to_contain_text("running")
    book.stop()
    book.wait()
    expect(slow).to_contain_text("interrupted")
    assert book.text(4) == ""  # Run All halted
    book.start(4)
    book.press("Approve")
    book.wait()
    expect(book.output(4)).to_contain_text("Mailed.")

    book.edit(3, "agent.run('In short?')")
    book.run(3)
    expect(slow).to_contain_text("2 earlier turns set aside")
    expect(slow).to_contain_text("not undone")
    *asked, sent_back = book.value("said(agent)")
    assert asked == ["Which region sells most?", "In short?"] and "ran no code" in sent_back

    book.start_all()
    for cell in (2, 4):
        book.output(cell).get_by_role("button", name="Use the recorded result").click()
    book.finish()

    book.restart()
    book.start_all()
    expect(book.card).to_contain_text("with the edits shown here")
    expect(book.card.locator(".omni-proposal")).to_have_text(EDITED)
    book.press("Approve")
    book.output(4).get_by_role("button", name="Use the recorded result").click()
    book.finish()

    assert book.value("model.requests") == []
    assert book.value("totals.to_dict()") == {"north": 417, "south": 70}
    assert book.value("said(agent)") == [*asked, sent_back, "Mail the team."]
    assert (lab.root / "outbox.txt").read_text() == "North leads.\n"
    expect(question.get_by_role("img")).to_be_visible()
