"""A sheet of an xlsx file gives what the same table gives as CSV."""

import csv
import re
from datetime import datetime, time, timedelta
from pathlib import Path

from kinds_of_run import host
from run_files import model_bytes, read_csv
from workbook_files import OWN_DATE, Raw, members, save_members, save_workbook

TRAIN = "train --model ctr:hidden=4,width=2 --target late --steps 2"
HEADER = ["city", "when", "opens", "price", "count", "paid", "late"]
ROWS = [
    [
        ["Zürich", "A & <B>", "Москва"][i // 8],
        datetime(2023, 12, 1) + timedelta(minutes=1790 * i),
        time(8 + i % 2, 30),
        None if i == 5 else round(1.101 + i * 0.002, 3),
        i * 37 % 11,
        i % 3 == 0,
        "yes" if i % 2 else "no",
    ]
    for i in range(24)
]
TABLE = [HEADER, *ROWS]


def with_cell(row, column, value):
    rows = [list(cells) for cells in TABLE]
    rows[row][column] = value
    return rows


def changed(pattern, replacement):
    files = members({"Data": TABLE})
    sheet = "xl/worksheets/0.xml"
    return files | {sheet: re.sub(pattern, replacement, files[sheet])}


def train_on_csv(scull):
    with open("table.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(TABLE)
    scull(f"{TRAIN} --data table.csv --out csv")


def test_each_way_of_saving_gives_the_weights_of_the_csv_file(scull):
    train_on_csv(scull)
    notes = [["Late deliveries"], ["late", "whether it came late"]]
    merged = [HEADER] + [[None if i % 8 else row[0], *row[1:]] for i, row in enumerate(ROWS)]
    two_rows = [["city", "Times", None, *HEADER[3:]], [None, "when", "opens"], *ROWS]
    books = [
        members({"Data": two_rows}, merges=["B1:C1", *(f"{c}1:{c}2" for c in "ADEFG")]),
        members({"Data": with_cell(6, 3, Raw('t="e"><v>#GETTING_DATA</v>'))}),
        members({"Data": TABLE}),
        members({"Data": TABLE}, inline=True, from_1904=True, date_style=OWN_DATE),
        members({"Empty": [], "Data": TABLE, "Old": TABLE[:5]}, hidden=["Old"]),
        members({"Data": [["Report"], [], HEADER, *ROWS[:9], [], *ROWS[9:], [Raw('s="1">')]]}),
        members({"Data": [[None, *row] for row in TABLE]}),
        members({"Data": merged}, merges=["A10:A17", "A2:A9", "A18:A25"]),
        members({"Data": with_cell(6, 3, Raw('t="e"><f>1/0</f><v>#DIV/0!</v>'))}),
        members({"Data": with_cell(2, 4, Raw("><f>2*2</f><v>4</v>"))}),
        members({"Data": with_cell(1, 0, Raw('t="str"><f>A3</f><v> Z_x00FC_rich\xa0</v>'))}),
        members({"Data": with_cell(1, 1, Raw('t="d"><v>2023-12-01T00:00:00</v>'))}),
        members({"Data": with_cell(2, 4, "4")}),
        changed(r"<(/?)(?=\w)", r"<\1x:"),
        changed(r' r="\d+"', ""),
    ]
    for number, files in enumerate(books):
        save_members("table.xlsx", files)
        scull(f"{TRAIN} --data table.xlsx --out {number}")
        assert model_bytes(str(number)) == model_bytes("csv"), number
    save_workbook("table.xlsx", {"Notes": notes, "Data": TABLE})
    scull(f"{TRAIN} --data table.xlsx --decimal comma --sheet data --out comma")
    assert model_bytes("comma") == model_bytes("csv")  # 1.101 is stored as a number


def test_a_sheet_is_chosen_by_its_columns_or_by_name(scull):
    save_workbook("book.xlsx", {"Notes": [["About"]], "Past": TABLE, "Recent": TABLE[:7]})
    train = f"{TRAIN} --data book.xlsx --out run"
    scull.refuses(train, "'Past' and 'Recent'", "--sheet")
    scull.refuses(f"{train} --sheet x", "'Notes', 'Past', 'Recent'")
    scull.refuses(f"{train} --sheet Past --test book.xlsx", "--test-sheet")
    done = scull(f"{train} --sheet Past --test book.xlsx --test-sheet Recent --stop-after 1")
    assert "24 samples to train on, 6 to test on" in done.stderr
    assert scull.json("train --out run --resume")["finished"]
    save_workbook("later.xlsx", {"Notes": [["city", "count"]], "New": TABLE[:4]})
    assert "the sheet 'New' is read" in scull("eval run --data later.xlsx").stderr
    train_on_csv(scull)
    scull.refuses("eval run --data table.csv --sheet New", "only to an xlsx", status=2)


def test_predictions_line_up_with_the_rows(scull):
    train_on_csv(scull)
    save_workbook("new.xlsx", {"New": [HEADER, ROWS[0], [], ROWS[1], [Raw('s="1">')]]})
    scull("predict csv --data new.xlsx --id when --out new.csv")
    scull("predict csv --data table.csv --out all.csv")
    new, whole = read_csv("new.csv"), read_csv("all.csv")
    assert [row["when"] for row in new] == ["2023-12-01", "", "2023-12-02 05:50:00"]
    assert [new[0]["p_yes"], new[2]["p_yes"]] == [row["p_yes"] for row in whole[:2]]


def test_a_bad_workbook_is_refused_with_its_cause(scull):
    late_first = [row[::-1] for row in TABLE]
    cases = [
        (members({"Data": with_cell(3, 3, "free")}), "line 4: 'free' in the column 'price'"),
        (members({"Data": with_cell(3, 4, Raw("><f>1+1</f><v/>"))}), "line 4: the formula"),
        (
            members({"Data": with_cell(3, 4, Raw("><f>1</f><v>0</v>"))}, calc='fullCalcOnLoad="1"'),
            "has no stored result",
        ),
        (members({"Data": [*TABLE[:3], [*ROWS[2], "check"]]}), "line 4 has 8 cells"),
        (members({"Data": [*late_first, [], ["Source: made up"]]}), "line 27 has 1 cell"),
        (members({"Data": TABLE}, hidden=["Data"]), "shows no sheet"),
        (members({"Data": []}), "it is empty"),
        (members({"Data": with_cell(3, 0, Raw('t="s"><v>999</v>'))}), "a string that"),
        (changed('<row r="3"', '<row r="1"'), "rows out of order"),
        (changed('r="B3"', 'r="ZZZZ3"'), "a cell with no place"),
        (changed("</sheetData>.*", ""), "cut short or damaged"),
        (changed("^", '<!DOCTYPE a [<!ENTITY b "c">]>'), "DOCTYPE"),
        (changed("<sheetData>", "<a>" * 100), "nested too deeply"),
    ]
    for files, cause in cases:
        save_members("bad.xlsx", files)
        scull.refuses(f"{TRAIN} --data bad.xlsx --out run", "bad.xlsx", cause)
    Path("bad.xlsx").write_bytes(Path("bad.xlsx").read_bytes()[:-40])
    scull.refuses(f"{TRAIN} --data bad.xlsx --out run", "cut short or damaged")


def test_a_small_workbook_cannot_unpack_without_bound(scull):
    text = "x" * 900_000
    save_workbook("bomb.xlsx", {"Data": [["x", "y", "late"]] + [[1, text, "no"]] * 200})
    scull.refuses(f"{TRAIN} --drop y --data bomb.xlsx --out run", "would unpack to over 64 MiB")


def test_each_allocation_may_fail(scull):
    save_workbook("book.xlsx", {"Notes": [["About"]], "Data": TABLE}, merges=["A2:A9"])
    assert int(host(scull, "starve 1 preview ctr --data book.xlsx --target late")) > 50
