"""From a document's bytes to text.

`converting` runs this file as a script, so that a parser which runs wild can be killed. It imports
nothing of omni_nb, so that it starts quickly.
"""

from __future__ import annotations

import csv
import io
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, time
from typing import Any
from urllib.parse import urljoin

MB = 1_000_000
FILE_BYTES, UNPACKED_BYTES, MEMBERS, CHARACTERS = 50 * MB, 200 * MB, 10_000, 50_000_000
REFUSED = 3  # the script's exit status when what it wrote is a reason, and not the text

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_NOT_TEXT = {
    rb"\xd0\xcf\x11\xe0": "is an Office file that has a password or is in the old format. Save it "
    "as .docx, .xlsx or .pptx, with no password.",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "is an image. It needs a tool for images.",
    rb"ID3[\x02-\x04]|OggS|fLaC|RIFF....WAVE|\0...ftyp": "is a recording. It needs transcribing.",
    rb"\x1f\x8b|7z\xbc\xaf|Rar!\x1a": "is an archive, but not a zip. Unpack it first.",
}
_LIGATURES = dict(enumerate(("ff", "fi", "fl", "ffi", "ffl"), 0xFB00))  # or `find` would miss them
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"


class Unreadable(Exception):
    """Why there is no text, worded to follow the file's name."""


def needs_parser(data: bytes, name: str = "", charset: str = "") -> bool:
    # A server can name any codec, and some are very slow.
    return charset not in ("", "utf-8") or _is_html(name) or _is_pdf(data) or data.startswith(_ZIP)


def convert(data: bytes, name: str, url: str = "", charset: str = "", inner: bool = False) -> str:
    try:
        if _is_pdf(data):
            return _pdf(data)
        if data.startswith(_ZIP):
            return _joined(_zipped(data, name, inner))
        return _html(data, url, charset) if _is_html(name) else plain_text(data, charset)
    except (Unreadable, MemoryError):
        raise
    except ModuleNotFoundError as error:
        raise Unreadable(
            f"needs {error.name}, which is not installed. Install omni-nb again with the "
            f"[{'web' if _is_html(name) else 'documents'}] or [all] extra."
        ) from None
    except Exception as error:  # each parser has many ways to say so
        raise Unreadable(f"is damaged ({type(error).__name__}: {error!s:.200}).") from None


def plain_text(data: bytes, charset: str = "") -> str:
    for signature, reason in _NOT_TEXT.items():
        if re.match(signature, data, re.DOTALL):
            raise Unreadable(reason)
    try:
        text = data.decode(charset, "replace") if charset else data.decode()
    except (UnicodeError, LookupError) as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise Unreadable(
            f"is not {charset or 'UTF-8'} text (see line {line:,}). Save it in the UTF-8 encoding."
        ) from None
    if text.count("\0") > len(text) / 10:
        raise Unreadable("is binary, or UTF-16 text. Save text with the UTF-8 encoding.")
    return text.lstrip("\ufeff").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


def check_size(size: int, most: int) -> None:
    if size > most:
        raise Unreadable(f"is {size / MB:,.1f} MB, and the limit is {most / MB:g} MB.")


def open_archive(data: bytes) -> zipfile.ZipFile:
    if data.count(b"PK\x01\x02") > MEMBERS:  # counted first, since opening builds the whole list
        raise Unreadable(f"holds more than {MEMBERS:,} files, which is the limit.")
    try:
        return zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise Unreadable("is damaged or incomplete: it cannot be opened as a zip.") from None


def unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo, most: int) -> bytes:
    check_size(member.file_size, most)
    if member.flag_bits & 1:
        raise Unreadable("has a password. Unpack it first.")
    # With any other method, zipfile inflates without bound whatever size was declared.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Unreadable("is not compressed with Deflate. Unpack it first.")
    try:
        with archive.open(member) as stream:
            return stream.read(member.file_size + 1)
    except Exception as error:
        raise Unreadable(f"is damaged ({error!s:.200}).") from None


def _is_pdf(data: bytes) -> bool:
    return data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"%PDF-")


def _is_html(name: str) -> bool:
    return name.lower().endswith((".html", ".htm", ".xhtml"))


def _joined(lines: Iterable[str]) -> str:
    text = io.StringIO()
    for line in lines:
        if text.tell() + len(line) > CHARACTERS:
            raise Unreadable(f"holds more than {CHARACTERS:,} characters, which is the limit.")
        text.write(f"{line}\n")
    return text.getvalue().strip()


def _zipped(data: bytes, name: str, inner: bool) -> Iterator[str]:
    archive = open_archive(data)
    if (size := sum(member.file_size for member in archive.infolist())) > UNPACKED_BYTES:
        limit = f"{UNPACKED_BYTES / MB:g} MB"
        raise Unreadable(f"unpacks to {size / MB:,.0f} MB, and the limit is {limit}.")
    names = archive.namelist()
    if "[Content_Types].xml" in names:
        for folder, read in (("word/", _word), ("xl/", _excel), ("ppt/", _slides)):
            if any(each.startswith(folder) for each in names):
                return read(data)
    if {"mimetype", "content.xml"} <= set(names):
        raise Unreadable("is an OpenDocument file. Save it as .docx, .xlsx or .pptx.")
    if inner:
        raise Unreadable("is another archive. Read it by its own path.")
    return _archive(archive, name)


def _archive(archive: zipfile.ZipFile, name: str) -> Iterator[str]:
    litter = re.compile(r"^__MACOSX/|(^|/)\.DS_Store$|/$")
    members = [member for member in archive.infolist() if not litter.search(member.filename)]
    yield "The archive holds:" if members else "The archive is empty."
    yield from (f"- {name}/{each.filename} ({each.file_size:,} bytes)" for each in members)
    for member in members:
        yield f"\n# {name}/{member.filename}"
        try:
            yield convert(unpack(archive, member, FILE_BYTES), member.filename, inner=True).rstrip()
        except Unreadable as reason:
            yield f"(This {reason})"


def _html(data: bytes, url: str, charset: str) -> str:
    from turbohtml import Markdown, parse

    try:
        page = parse(data, encoding=charset or None, positions=False)
    except LookupError:  # browsers ignore a name that they do not know
        page = parse(data, positions=False)
    title = page.select_one("head > title")
    heading = " ".join(title.text.split()) if title else ""
    base = page.base_url(url)
    for attribute in ("href", "src") if url else ():
        for link in page.select(f'[{attribute}]:not([{attribute}^="#"])'):
            with suppress(ValueError):  # one broken link must not cost the page
                link.attrs[attribute] = urljoin(base, str(link.attrs[attribute]).strip())
    # The whole page, since the fact that is wanted may be in a footer, or behind a menu's link.
    page.remove('script, style, template, svg, [hidden], img[src^="data:"]')
    options = Markdown(
        inline=Markdown.Inline(sup="^"),
        links=Markdown.Links(skip_internal=True),
        tables=Markdown.Tables(cell_blocks="text"),
        escaping=Markdown.Escaping(mode="none", asterisks=False, underscores=False),
    )
    if not (text := page.to_markdown(options)):
        raise Unreadable("has no text. It may need JavaScript, and so a browser.")
    return text if heading in text[:500] else f"Title: {heading}\n\n{text}"


def _pdf(data: bytes) -> str:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unreadable("has a password. Save a copy without it.")
    pages = [page.extract_text().translate(_LIGATURES).strip() for page in reader.pages]
    if not any(pages):
        raise Unreadable("has no text, so it may be a scan. Its pages must be read as images.")
    fields = (reader.get_form_text_fields() or {}).items()
    filled = [f"{label}: {value}" for label, value in fields if value]
    if len(pages) > 1:
        pages = [f"## Page {n}\n{text or '(no text)'}\n" for n, text in enumerate(pages, 1)]
    return _joined([*pages, *["## Form fields"] * bool(filled), *filled])


def _table(rows: Iterable[Iterable[str]]) -> Iterator[str]:
    for number, row in enumerate(rows):
        cells = [" ".join(cell.split()).replace("|", "\\|") for cell in row]
        yield f"| {' | '.join(cells)} |"
        if number == 0:
            yield "|" + " --- |" * len(cells)


def _word(data: bytes) -> Iterator[str]:
    """Read from the XML: python-docx's own text leaves out insertions, form fields and notes."""
    import docx
    from docx.oxml.parser import parse_xml

    document = docx.Document(io.BytesIO(data))
    yield from _blocks(document.element.body)
    for link in document.part.rels.values():
        kind = link.reltype.rpartition("/")[2]
        if kind in ("header", "footer", "footnotes", "endnotes", "comments"):
            part: Any = parse_xml(link.target_part.blob)
            if lines := [line for line in _blocks(part) if line]:
                yield from (f"\n## {kind.title()}", *lines)


def _blocks(parent: Any) -> Iterator[str]:
    for child in parent:
        if child.tag == f"{_W}p":
            style = child.find(f"{_W}pPr/{_W}pStyle")
            name = "" if style is None else style.get(f"{_W}val", "")
            listed = name.startswith("List") or child.find(f"{_W}pPr/{_W}numPr") is not None
            level = re.fullmatch(r"Heading(\d)", name)
            if text := _words(child).strip():
                yield f"{'#' * int(level[1])} {text}" if level else "- " * listed + text
        elif child.tag == f"{_W}tbl":
            rows = child.iterfind(f"{_W}tr")
            yield from ("", *_table(map(_word_cells, rows)), "")
        else:
            yield from _blocks(child)


def _word_cells(row: Any) -> Iterator[str]:
    for cell in row.iter(f"{_W}tc"):
        if next(cell.iterancestors(f"{_W}tr")) is row:
            span = cell.find(f"{_W}tcPr/{_W}gridSpan")
            yield " ".join(_blocks(cell))
            yield from [""] * (0 if span is None else int(span.get(f"{_W}val")) - 1)


def _words(element: Any) -> str:
    tag = str(element.tag).rpartition("}")[2]
    if tag == "t":
        return element.text or ""
    if tag in ("pPr", "Fallback", "del", "moveFrom"):  # settings, duplicates and deleted text
        return ""
    marks = {"tab": "\t", "br": "\n", "cr": "\n", "p": "\n", "noBreakHyphen": "-"}
    return "".join(map(_words, element)) + marks.get(tag, "")


def _slides(data: bytes) -> Iterator[str]:
    import pptx

    for number, slide in enumerate(pptx.Presentation(io.BytesIO(data)).slides, 1):
        yield f"\n## Slide {number}"
        yield from _shapes(slide.shapes)
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes is not None and notes.text:
            yield f"Notes: {notes.text}"


def _shapes(shapes: Any) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame and shape.text_frame.text:
            yield shape.text_frame.text.replace("\v", "\n")
        elif getattr(shape, "has_table", False):
            yield from _table((cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            for plot in shape.chart.plots:
                series = ([each.name, *map(_shown, each.values)] for each in plot.series)
                yield from _table([["Chart", *plot.categories], *series])
        elif shape.element.tag.endswith("}pic"):
            yield f"(A picture: {''.join(shape.element.xpath('.//p:cNvPr/@descr')) or shape.name})"


def _excel(data: bytes) -> Iterator[str]:
    import openpyxl

    values, formulas = (
        openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=computed)
        for computed in (True, False)
    )
    for pair in zip(values.worksheets, formulas.worksheets, strict=True):
        hidden = "" if pair[0].sheet_state == "visible" else " (hidden)"
        yield f"\n## Sheet {pair[0].title}{hidden}, each row after its number"
        sheet: Any
        for sheet in pair:
            sheet.reset_dimensions()  # many programs write them wrongly
        for number, rows in enumerate(zip(*(sheet.rows for sheet in pair), strict=True), 1):
            if any(cells := [_cell(*both) for both in zip(*rows, strict=True)]):
                csv.writer(line := io.StringIO()).writerow(cells)
                yield f"{number}: {line.getvalue().rstrip().rstrip(',')}"


def _cell(cell: Any, formula: Any) -> str:
    text = _shown(cell.value, cell.number_format or "")
    if cell.value is None and formula.data_type == "f" and cell.data_type != "str":
        text = f"{getattr(formula.value, 'text', formula.value)} [not calculated]"
    if getattr(cell.fill, "patternType", None) == "solid":  # colour often carries meaning
        colour = cell.fill.fgColor
        name = f"#{colour.rgb[-6:]}" if colour.type == "rgb" else f"{colour.type} {colour.value}"
        if name not in ("#FFFFFF", "theme 0"):
            text = f"{text} [fill {name}]".lstrip()
    return text


def _shown(value: Any, number_format: str = "") -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if type(value) not in (int, float):
        return "" if value is None else str(value)
    if re.fullmatch(r"[0#.,]+ ?%", number_format):
        return f"{value * 100:.15g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    return text.zfill(len(number_format)) if re.fullmatch("0+", number_format) else text


def _main() -> None:
    try:
        text, status = convert(sys.stdin.buffer.read(), *sys.argv[1:4]), 0  # type: ignore[arg-type]
    except Unreadable as reason:
        text, status = str(reason), REFUSED
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.exit(status)


if __name__ == "__main__":
    _main()
