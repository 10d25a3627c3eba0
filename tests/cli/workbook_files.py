"""Writes xlsx files, with each kind of cell as spreadsheet programs store it."""

import zipfile
from datetime import datetime, time
from xml.sax.saxutils import escape, quoteattr

RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PLAIN, DATE, OWN_DATE, TIME, MONEY = range(5)
STYLES = """<styleSheet><numFmts>
<numFmt numFmtId="164" formatCode="[$-409]d\\-mmm\\-yy\\ h:mm;@"/>
<numFmt numFmtId="165" formatCode="#,##0.00\\ &quot;USD a day&quot;;[Red]\\-0.00"/></numFmts>
<cellStyleXfs><xf numFmtId="14"/></cellStyleXfs>
<cellXfs><xf numFmtId="0"/><xf numFmtId="22"/><xf numFmtId="164"/><xf numFmtId="21"/>
<xf numFmtId="165"/></cellXfs><dxfs><dxf><numFmt numFmtId="164" formatCode="0"/></dxf></dxfs>
</styleSheet>"""


class Raw(str):
    """A cell's attributes and content, as in 't="e"><v>#N/A</v>'."""


def members(sheets, hidden=(), inline=False, from_1904=False, date_style=DATE, merges=(), calc=""):
    """sheets: rows by name. A cell of None is left out, and so is a row with no cells."""
    strings = {}

    def cell(value):
        if isinstance(value, Raw):
            return value
        if isinstance(value, str) and inline:
            return f't="inlineStr"><is><t>{escape(value)}</t></is>'
        if isinstance(value, str):
            return f't="s"><v>{strings.setdefault(value, len(strings))}</v>'
        if isinstance(value, bool):
            return f't="b"><v>{value:d}</v>'
        if isinstance(value, datetime):
            start = datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 30)
            return f's="{date_style}"><v>{(value - start).total_seconds() / 86400:.15g}</v>'
        if isinstance(value, time):
            return f's="{TIME}"><v>{(value.hour + value.minute / 60) / 24}</v>'
        return f's="{MONEY if isinstance(value, float) else PLAIN}"><v>{value:.17g}</v>'

    def row(number, values):
        cells = [
            f'<c r="{chr(ord("A") + i)}{number}" {cell(value)}</c>'
            for i, value in enumerate(values)
            if value is not None
        ]
        return f'<row r="{number}">{"".join(cells)}</row>' if cells else ""

    merged = "".join(f'<mergeCell ref="{cells}"/>' for cells in merges)
    files = {
        f"xl/worksheets/{i}.xml": "<worksheet><sheetData>"
        + "".join(row(*numbered) for numbered in enumerate(rows, 1))
        + f"</sheetData><mergeCells>{merged}</mergeCells></worksheet>"
        for i, rows in enumerate(sheets.values())
    }
    listed = "".join(
        f'<sheet name={quoteattr(name)} r:id="{i}" state="{"hidden" * (name in hidden)}"/>'
        for i, name in enumerate(sheets)
    )
    targets = [("worksheet", f"worksheets/{i}.xml") for i in range(len(sheets))]
    targets += [("sharedStrings", "/xl/strings.xml"), ("styles", "styles.xml")]
    related = "".join(
        f'<Relationship Id="{i}" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for i, (kind, target) in enumerate(targets)
    )
    # In two runs, as where a part is bold, and with a reading that is no part of the text.
    shared = "".join(
        f"<si><r><t>{escape(text[:1])}</t></r><r><t>{escape(text[1:])}</t></r>"
        "<rPh><t>ヨミ</t></rPh></si>"
        for text in strings
    )
    return {
        "xl/workbook.xml": f'<workbook xmlns:r="{RELATIONSHIPS}"><workbookPr '
        f'date1904="{from_1904:d}"/><sheets>{listed}</sheets><calcPr {calc}/></workbook>',
        "xl/_rels/workbook.xml.rels": f"<Relationships>{related}</Relationships>",
        "xl/strings.xml": f"<sst>{shared}</sst>",
        "xl/styles.xml": STYLES,
    } | files


def save_members(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)


def save_workbook(path, sheets, **options):
    save_members(path, members(sheets, **options))
