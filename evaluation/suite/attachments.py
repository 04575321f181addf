"""The tasks' files, made by the libraries that people make such files with."""

import json
import zipfile
from pathlib import Path

import docx
import pandas as pd
import pptx
from matplotlib import rc_context
from matplotlib.figure import Figure

CROPS = ("wheat", "barley", "oats", "rye", "beet", "cress")
CEREALS = CROPS[:4]
LOTS = pd.DataFrame(
    {
        "lot": f"L{100 + n}",
        "crop": CROPS[n * 5 % 6],
        "station": ("Fen", "Moor", "Shore")[n * n % 7 % 3],
        "grams": 40 + n * 137 % 460,
        "germination": 55 + n * 29 % 45,
    }
    for n in range(48)
)
ORDER = pd.DataFrame({"crop": ["wheat", "cress", "rye", "beet"], "packets": [14, 6, 9, 11]})
MISSING_LOT = "L131"


def write_all(folder: Path) -> None:
    (folder / "memo.txt").write_text("The cold room holds 6420 jars.\nIt is swept on Mondays.\n")
    LOTS.to_csv(folder / "lots.csv", index=False)
    ORDER.to_csv(folder / "order.csv", index=False)
    with pd.ExcelWriter(folder / "lots.xlsx") as workbook:
        for station, lots in LOTS.groupby("station"):
            lots.drop(columns="station").to_excel(workbook, sheet_name=str(station), index=False)
    with zipfile.ZipFile(folder / "audit.zip", "w") as archive:
        # Dated, so that the bytes are the same each time and a run can be resumed.
        def add(name: str, text: str) -> None:
            archive.writestr(zipfile.ZipInfo(name, (2026, 1, 1, 0, 0, 0)), text)

        add("register.csv", LOTS.to_csv(index=False))
        add("found.json", json.dumps([lot for lot in LOTS["lot"] if lot != MISSING_LOT]))
    _minutes(folder / "minutes.docx")
    _slides(folder / "review.pptx")
    _pdf(folder / "permit.pdf", "Export permit.\nThe permit covers 385 sacks of seed.")
    _chart(folder / "yield.png")


def _minutes(path: Path) -> None:
    document = docx.Document()
    document.add_paragraph("The board met in the annex.")
    document.add_paragraph("The budget for fencing is 8150 euros.")
    document.save(str(path))


def _slides(path: Path) -> None:
    deck = pptx.Presentation()
    for title, text in [
        ("Annual review", "The bank sent out 2390 parcels."),
        ("Losses", "Of those, 164 parcels were returned, and 31 were lost."),
        ("Next year", "The aim is 3000 parcels."),
    ]:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, text
    deck.save(str(path))


def _pdf(path: Path, text: str) -> None:
    figure = Figure()
    figure.text(0.1, 0.8, text, weight="medium")
    with rc_context({"pdf.use14corefonts": True}):  # or the letters would be drawings
        figure.savefig(path, metadata={"CreationDate": None})


def _chart(path: Path) -> None:
    figure = Figure(figsize=(4, 2.5))
    figure.subplots().bar(CEREALS, [5, 8, 3, 6])
    figure.suptitle("Yield, tonnes a hectare")
    figure.savefig(path)
