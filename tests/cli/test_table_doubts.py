"""Tables whose cells could mean several things: each gives the right value, or names the doubt."""

import bz2
import csv
import gzip
import io
import json
import lzma
import shutil
import sqlite3
import tarfile
import zipfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from kinds_of_run import host
from run_files import metrics, model_bytes, read_csv

TRAIN = "train --model ctr:hidden=0,width=1 --target y --steps 1 --data table.csv"


def save(text, path="table.csv"):
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())


def table(separator=",", quoting=csv.QUOTE_MINIMAL, **columns):
    """With a target of two classes in turn, unless one is given."""
    count = len(next(iter(columns.values())))
    columns.setdefault("y", ["pq"[i % 2] for i in range(count)])
    out = io.StringIO()
    rows = [columns, *zip(*columns.values(), strict=True)]
    csv.writer(out, delimiter=separator, quoting=quoting).writerows(rows)
    return out.getvalue()


def train(scull, text, options=""):
    """The schema, with its columns by name and what the command said."""
    save(text)
    shutil.rmtree("run", ignore_errors=True)
    said = scull(f"{TRAIN} --out run {options}").stderr
    schema = json.loads(Path("run/run.json").read_text())["schema"]
    return {c["name"]: c for c in schema["columns"]} | {"classes": schema["classes"], "said": said}


def refuses(scull, text, *parts):
    save(text)
    scull.refuses(f"{TRAIN} --out refused", "table.csv", *parts)


def predict(scull, text, options=""):
    save(text, "later.csv")
    scull(f"predict run --data later.csv --out p.csv {options}")
    return read_csv("p.csv")


def refuses_later(scull, text, *parts):
    save(text, "later.csv")
    scull.refuses("predict run --data later.csv --out p.csv", "later.csv", *parts)


def days(dates):
    return pytest.approx(np.mean([(day - date(1970, 1, 1)).days for day in dates]))


# Numbers


@pytest.mark.parametrize("options", ["--decimal comma", ""])
def test_the_decimal_mark_of_training_holds_later(scull, options):
    train(scull, 'x,y\n"1,5",15\n"3,125",31\n"4,5",45\n', f"--loss mse {options}")
    assert predict(scull, 'x\n"3,125"\n') == predict(scull, "x\n3.1250\n")
    assert predict(scull, "x,z\n3.125,a\n") == predict(scull, "x\n3125\n")
    assert predict(scull, 'x\n"3,125"\n', "--decimal point") == predict(scull, "x\n3125\n")


def test_a_later_file_from_another_program_is_not_forced_into_that_mark(scull):
    train(scull, table(";", x=["1,5", "2,5"], z=["1,5", "7"]))
    assert predict(scull, "x;z\n3,125;1\n") == predict(scull, "x,z\n3.125,1.0\n")
    refuses_later(scull, "x,z\n3.125,1\n", "'x'", "3.125", "--decimal")
    train(scull, table(";", x=[1.5, 2.5], z=[1, 7]))
    assert predict(scull, "x;z\n3.125;1\n") == predict(scull, "x,z\n3.125,1\n")
    train(scull, table(x=[1.5, 2.5], z=[1.5, 7]))
    refuses_later(scull, "x;z\n3,125;1\n", "'x'", "--decimal")
    refuses_later(scull, 'x,z\n"3,125","1,5"\n', "'x'", "--decimal")


@pytest.mark.parametrize(
    "text",
    [
        'picks,kg,y\n"1,2",1.250,a\n3,2.375,b\n',
        "picks\tkg\ty\n1,2\t1.250\ta\n3\t2.375\tb\n",
        'picks,kg,y\n"1,2","1,250",a\n3,"2,375",b\n',
        "version;kg;y\n1.2;1,250;a\n3;2,375;b\n",
        'kg,y\n1.250,a\n2.375,b\n"1,5",a\n',
    ],
)
def test_a_list_or_a_slip_does_not_make_thousands(scull, text):
    refuses(scull, text, "line 2", "'kg'", "--decimal")


def test_a_list_beside_numbers_that_show_their_mark(scull):
    train(scull, table(picks=["1,2", 3], kg=[1.25, 2.375]))
    assert predict(scull, 'picks,kg\n"1,2",1.250\n') == predict(scull, 'picks,kg\n"1,2",1.25\n')
    assert train(scull, table(";", a=["1,5", 2], kg=["1.250", "2.250"]))["kg"]["mean"] == 1750
    assert train(scull, table(";", a=[1.5, 2], kg=["1.250", "2.250"]))["kg"]["mean"] == 1.75


@pytest.mark.parametrize(
    "values",
    [
        ["$5", "€5", "¥500"],
        ["5 €", "6 €", "7 £"],
        ["5%", "10", "20%"],
        ["$5", "5%", "$6"],
        ["5k", "300", "2k"],
        ["5 kg", "500 g", "2 lb"],
        ["300", "5k", "1.2M"],
        ["USD 5", "EUR 6", "USD 7"],
    ],
    ids=" ".join,
)
def test_mixed_units_are_named(scull, values):
    refuses(scull, table(share=values, z=[1, 5, 2]), "'share'", "unit")


def test_what_only_looks_like_mixed_units_is_read(scull):
    found = train(scull, table(a=["$4", 6] * 2, b=["50%", 0] * 2, c=["1 star", "2 stars"] * 2))
    assert (found["a"]["mean"], found["b"]["mean"], found["c"]["kind"]) == (5, 0.25, "category")


@pytest.mark.parametrize(
    ("trained", "same", "other"),
    [
        (["5%", "10%", "20%"], ("10 %", "10%"), "10"),
        ([5, 10, 20], ("$10", "10"), "10%"),
        ([0.05, 0.1, 0.2], ("10%", "0.1"), "1%"),
        (["$5", "$10", "$20"], ("10", "10 $"), "€10"),
        (["5 kg", "10 kg", "20 kg"], ("10", "10kg"), "10%"),
        (["5k", "10k", "20k"], ("0", "0k"), "10000"),
    ],
    ids=str,
)
def test_a_later_file_keeps_to_the_unit(scull, trained, same, other):
    train(scull, table(share=trained))
    assert predict(scull, f"share\n{same[0]}\n") == predict(scull, f"share\n{same[1]}\n")
    refuses_later(scull, f"share\n{other}\n", "line 2", "'share'", "unit")


# Dates


@pytest.mark.parametrize(
    "values",
    [
        ["1.2.10", "1.3.11"],
        ["1.2.10", "10.11.12"],
        ["13.1.5", "14.2.1"],
        ["1.20.300", "2.10.100"],
        ["192.168.100.200", "192.168.100.201"],
        ["12-3-4", "15-1-2"],
    ],
    ids=str,
)
def test_versions_and_addresses_are_categories(scull, values):
    assert train(scull, table(v=values * 2))["v"]["categories"] == sorted(values)


DAYS = [date(2023, 11, 2) + timedelta(9 * i) for i in range(12)]


@pytest.mark.parametrize("pattern", ["%y/%m/%d", "%y-%m-%d", "%y.%m.%d", "%y/%m/%d 00:00"])
def test_a_short_year_may_come_first(scull, pattern):
    text = table(d=[day.strftime(pattern) for day in DAYS])
    refuses(scull, text, "line 2", "'d'", "--date-order dmy|mdy|ymd")
    assert train(scull, text, "--date-order ymd")["d"]["mean"] == days(DAYS)
    assert predict(scull, "d\n24/01/31\n12/01/30\n") == predict(
        scull, "d\n2024-01-31\n2012-01-30\n"
    )


def test_a_column_keeps_its_order_beside_one_with_another(scull):
    text = table(d=[f"{day:%y/%m/%d}" for day in DAYS], e=[f"{day:%d/%m/%Y}" for day in DAYS])
    train(scull, text, "--date-order ymd")
    assert predict(scull, text) == predict(scull, table(d=DAYS, e=DAYS))


def test_what_shows_where_the_year_is(scull):
    for pattern in "%d/%m/%y", "%d.%m.%y", "%m/%d/%y", "%m.%d.%Y", "%y/%-m/%-d":
        assert train(scull, table(d=[d.strftime(pattern) for d in DAYS]))["d"]["mean"] == days(DAYS)
    old = [day.replace(year=1998) for day in DAYS]
    assert train(scull, table(d=[f"{day:%y/%m/%d}" for day in old]))["d"]["mean"] == days(old)
    refuses(scull, table(d=[f"{year}/03/01" for year in range(13, 25)]), "--date-order")
    refuses(scull, table(d=[*(f"{day:%d/%m/%y}" for day in DAYS), "31/02/24"]), "31/02/24")
    refuses(scull, table(d=["15/03/71", "20/03/55"]), "line 3", "century")
    terse = table(d=[f"{day:%-d.%-m.%y}" for day in DAYS])
    refuses(scull, terse, "'d'", "date or a version")
    assert train(scull, terse, "--date-order dmy")["d"]["mean"] == days(DAYS)
    found = train(scull, table(d=["03.04.2024"] * 2), "--date-order mdy")
    assert found["d"]["mean"] == days([date(2024, 3, 4)])


# Quotes and rows


@pytest.mark.parametrize("separator", ",;\t")
def test_a_quote_within_a_cell_is_a_letter(scull, separator):
    names = ['"Big" Jim', 'TV 55"', '"A" or "B"', "a\nb", 'say "hi" twice'] * 2
    notes = ['7"', f"x{separator}y"] * 5
    wanted = train(scull, table(separator, name=names, note=notes))
    assert wanted["name"]["categories"] == sorted(set(names), key=str.lower)
    clean, text = model_bytes("run"), table(separator, name=names, note=notes)
    for cell in names[0], names[1], names[2], notes[0]:
        text = text.replace('"' + cell.replace('"', '""') + '"', cell)
    train(scull, text.replace('""hi""', '"hi"'))
    assert model_bytes("run") == clean
    assert len(predict(scull, 'name,note\n"Big" Jim,1\nTV 55",2\n'.replace(",", separator))) == 2
    refuses(
        scull, 'name,x,y\n"Big Jim,1,a\nTV 55",2,b\n'.replace(",", separator), "line 2", "quote"
    )


def test_rows_may_lack_their_last_empty_cells(scull):
    text = "y,x,a,b\np,1,,\nq,5,k,\np,2,k,7\nq,,,\n"
    train(scull, text)
    clean, predictions = model_bytes("run"), predict(scull, text)
    short = "".join(line.rstrip(",") + "\n" for line in text.splitlines())
    assert "short rows" in train(scull, short.rstrip())["said"]
    assert model_bytes("run") == clean and predict(scull, short) == predictions
    refuses(scull, text + "p,k,7\n" + "p,1,k,7\n" * 4, "line 6", "3 cells")
    refuses(scull, text + "p,1", "line 6", "cut short")
    refuses_later(scull, text + "Saved on Monday\n", "line 6", "1 cell")
    assert "2 samples" in train(scull, "x,y\n1,p\n7\n5,q\nSaved on Monday\n")["said"]


def test_a_note_or_a_total_is_no_row(scull):
    text = table(y="pq" * 2, shop="klkl", x=[1, 5, 2, 7])
    refuses(scull, text + "End\n", "line 6", "1 cell")
    train(scull, table(shop=["Total", "k"] * 2 + ["Total"], y=[1.5, 2, 3, 4, 5]))
    refuses(scull, table(shop=["k", "l", "Total:"], y=[1.5, 2, 3.5]), "line 4", "'Total:'")
    refuses_later(scull, "id,shop\n1,k\nSum,\n", "line 3", "'Sum'")
    refuses_later(scull, "id,shop\n1,k\n```\n", "line 3", "1 cell")
    save("shop,y\n,$\nk,1\n", "later.csv")
    said = scull("predict run --data later.csv --out p.csv").stderr
    assert "every value missing: 1, the first in line 2" in said


@pytest.mark.parametrize("column", "xy")
def test_a_frequent_word_for_no_value_does_not_make_amounts_categories(scull, column):
    columns = {"x": [1, 5] * 9} | {column: [i * 1.5 if i % 3 else "unknown" for i in range(18)]}
    refuses(scull, table(**columns), "line 2", "'unknown'", f"'{column}'")
    assert train(scull, table(**columns), f"--categorical {column}")[column]["kind"] == "category"


def test_joined_files_may_repeat_the_header(scull):
    text = table(a=["k", "l"])
    assert train(scull, text + "\ufeff" + text)["classes"] == ["p", "q"]
    save(text + text)
    assert scull.json("eval run --data table.csv")["items"] == 4


# Words


REGIONS = ["EU", "NA", "SA", "AF"] * 3


def test_a_quoted_word_is_not_missing(scull):
    text = table(",", csv.QUOTE_ALL, x=["NA", *range(11, 0, -1)], home=REGIONS, y=REGIONS)
    found = train(scull, text + "1,NA,NA\n" * 2, "--steps 2 --stop-after 1")
    assert found["classes"] == sorted(REGIONS[:4]) and "12 samples" in found["said"]
    assert found["home"]["categories"] == found["classes"] and found["x"]["has_missing"]
    assert "resumes" in scull("train --resume --out run").stderr
    save(table(x=[1] * 12, home=REGIONS, y=REGIONS), "later.csv")  # as Excel saves it again
    assert scull.json("eval run --data later.csv")["items"] == 12
    code, missing, empty = predict(scull, 'x,home\n1,"NA"\n1,NA\n1,\n')
    assert code != missing == empty


def test_what_else_shows_that_such_a_word_is_meant(scull):
    refuses(scull, table(x=[1] * 12, y=REGIONS), "line 3", "'y'", '"NA"')
    found = train(scull, table(home=["DE", "NA", ""] * 2, y=["K", "Na", "Ca"] * 2))
    assert found["home"]["categories"] == ["", "DE", "NA"] and found["classes"] == ["Ca", "K", "Na"]
    for labels in ["0", "1", "NA"], ["0", "1", "#N/A"], ["no", "yes", "#N/A"]:
        assert (
            train(scull, table(",", csv.QUOTE_ALL, x=[1] * 6, y=labels * 2))["classes"]
            == labels[:2]
        )
    assert train(scull, 'x,y\n1,"EU"\n1,NA\n1,"SA"\n')["classes"] == ["EU", "SA"]  # as R saves it


@pytest.mark.parametrize("codes", ["AaBb", ["m2", "m²"], ["Masse", "Maße"]], ids=str)
def test_frequent_spellings_are_kept_apart(scull, codes):
    values = list(codes) * 10
    found = train(scull, table(code=values, y=values), "--steps 60 --lr 0.3 --model ctr:hidden=0")
    assert found["classes"] == found["code"]["categories"] == list(codes)
    assert "kept apart" in found["said"]
    assert [row["prediction"] for row in predict(scull, table(code=values))] == values


def test_a_stray_spelling_merges(scull):
    found = train(
        scull,
        table(
            a=["Red", *["red"] * 9, *"bBbB", *["é", "e\u0301"] * 3],
            y=["Yes", *["yes"] * 9, *["no", "No"] * 4, "no", "no"],
        ),
    )
    assert found["classes"] == ["no", "yes"]
    assert found["a"]["categories"] == ["B", "b", "red", "é"]
    assert "in 'a': values that differ only in letter case count as one" in found["said"]
    assert predict(scull, "a\nRED\n") == predict(scull, "a\nred\n")


@pytest.mark.parametrize("codes", [["01", "1", "2"], ["1.1", "1.10", "1.2"]])
def test_codes_that_are_equal_as_numbers_are_asked_about(scull, codes):
    text = table(code=codes * 6)
    refuses(scull, text, "'code'", f"both {codes[0]} and {codes[1]}", "--categorical")
    assert train(scull, text, "--categorical code")["code"]["categories"] == codes
    assert train(scull, text, "--numeric code")["code"]["kind"] == "number"


def test_a_target_of_versions_is_not_taken_for_amounts(scull):
    text = table(x=range(5, 23), y=["1.1", "1.10", "1.2"] * 6)
    refuses(scull, text, "'y'", "both 1.1 and 1.10")
    assert train(scull, text, "--categorical y")["classes"] == ["1.1", "1.10", "1.2"]
    assert train(scull, text, "--loss mse")["classes"] == []


@pytest.mark.parametrize(
    "amounts", [["1.5", "1.50", "2.05"], ["01", "02", "10"], ["3", "3.0", "1.50"]]
)
def test_padded_amounts_are_numbers(scull, amounts):
    assert train(scull, table(x=amounts * 6))["x"]["kind"] == "number"


def test_codes_keep_their_zeros_after_a_point(scull):
    codes = ["250", "250.0", "250.00", "V10"]
    found = train(scull, table(code=codes * 9, y=codes * 9), "--steps 60 --lr 0.3")
    assert found["classes"] == found["code"]["categories"] == codes
    assert [row["prediction"] for row in predict(scull, table(code=codes))] == codes
    floats = ["0", "0.0", "1", "1.0"] * 9
    assert train(scull, table(code=codes * 9, y=floats))["classes"] == ["0", "1"]


def test_a_cell_whose_lines_look_like_rows_is_read_where_the_file_knows_quotes(scull):
    rows = '"1,2,p\nb",3,q\nc,5,p\n'
    refuses(scull, f"a,x,y\n{rows}", "line 2", "whole rows", "header in quotes")
    assert train(scull, f'"a",x,y\n{rows}')["x"]["mean"] == 4
    assert train(scull, f'a,x,y\n{rows}"d, e",7,q\n')["x"]["mean"] == 5


@pytest.mark.parametrize(
    "cell",
    ["a" + "\u0301\u0316" * 20_000, "a" + "\u0f73\u0316" * 20_000, "é" * 5 * 10**6],
    ids=["marks", "letters of marks", "10 MB"],
)
def test_a_hard_cell_takes_little_memory(scull, cell):
    save(f"a,y\n{cell},p\nb,q\nb,p\n")
    _, allocated, _ = map(float, host(scull, f"measure 0 {TRAIN} --out run").split())
    assert allocated < 150e6


@pytest.mark.parametrize("mark", ["\u0301", "\u0f73"])
@pytest.mark.parametrize("pairs, categories", [(2, 1), (20, 2)])
def test_a_long_row_of_marks_is_not_put_in_order(scull, mark, pairs, categories):
    """Ordering marks takes time that grows with the square of their number."""
    cells = ["a" + (mark + "\u0316") * pairs, "a" + ("\u0316" + mark) * pairs]
    assert len(train(scull, table(a=cells * 3), "--categorical a")["a"]["categories"]) == categories


# Row numbers


SORTED = ["p"] * 10 + ["q"] * 10
NOISE = [i * 7 % 5 for i in range(20)]


@pytest.mark.parametrize(
    ("name", "values", "target"),
    [
        ("Id", range(1, 21), SORTED),
        ("id", ["", *(f"{i:,}" for i in range(990, 1009))], NOISE),
        ("wine", range(20), SORTED),
        ("sample", [*range(1001, 1011), *range(1015, 1025)], SORTED),
        ("PassengerId", [i * 7919 % 1000 for i in range(20)], NOISE),
        ("Unnamed: 0", [i * 7 % 20 for i in range(20)], NOISE),
        ("Row No.", [f"{i}.0" for i in range(20)], NOISE),
        ("house", range(20), [i * i + 0.5 for i in range(20)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_number_is_left_out(scull, name, values, target):
    text = table(**{name: values}, a=NOISE, b=NOISE, y=target)
    found = train(scull, text)
    assert name not in found and f"'{name}' is a row number" in found["said"]
    assert len(predict(scull, "a,b\n1,2\n")) == 1
    assert name in train(scull, text, f"--numeric {name[:3]}*")


def test_other_counts_are_kept(scull):
    kept = {
        "year": range(2000, 2020),
        "age": range(20, 40),
        "store_id": NOISE,
        "paid": range(0, 60, 3),
    }
    assert set(kept) < set(train(scull, table(**kept, y=SORTED)))
    assert "day" in train(scull, table(day=range(20), a=NOISE))
    assert "id" in train(scull, table(id=range(20), y=SORTED))


# The holdout


@pytest.mark.parametrize("kind", ["table", "integers", "bools"])
def test_the_holdout_is_stratified(scull, kind):
    x, target = np.zeros(200), np.isin(np.arange(200), [3, 50, 51, 170])
    save(table(x=x, y=target.astype(int)))
    np.savez("data.npz", input=x[:, None], target=target if kind == "bools" else target.astype(int))
    data = "table.csv --target y" if kind == "table" else "data.npz"
    for seed in range(5):
        options = f"train --model mlp:hidden=0 --steps 1 --data {data} --holdout 0.2"
        accuracy = scull.json(f"{options} --seed {seed} --out run{seed}")["test_accuracy"]
        assert accuracy in (1 / 40, 39 / 40)  # of a constant guess


def test_each_row_is_trained_on_or_held_out_in_its_class_share(scull):
    rng = np.random.default_rng(0)
    for seed in range(6):
        labels = rng.choice(4, 30, p=[0.6, 0.25, 0.1, 0.05])
        fraction, counts = rng.choice([0.1, 0.3, 0.5]), np.bincount(labels, minlength=4)
        # Each row is a bit of the sum, so the mean tells which rows it is of.
        text = table(x=[2**i for i in range(30)], y=labels)
        found = train(scull, text, f"--holdout {fraction} --seed {seed} --batch 30 --lr 0")
        count = 30 - round(30 * fraction)
        is_kept = round(found["x"]["mean"] * count) >> np.arange(30) & 1 == 1
        held = np.bincount(labels[~is_kept], minlength=4)
        assert is_kept.sum() == count and all(held < np.maximum(counts, 1))
        assert all(abs(held - fraction * counts) < 1 + fraction * counts / 4)
        assert ("too rare" in found["said"]) == any((counts > 0) & (held == 0))
        for key, rows in ("loss", is_kept), ("test_loss", ~is_kept):
            save(table(x=2 ** np.arange(30)[rows], y=labels[rows]), "part.csv")
            wanted = scull.json("eval run --data part.csv")["test_loss"]
            assert metrics("run", key)[0][key] == pytest.approx(wanted, rel=1e-5)


# Other files


def zipped(*names):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name in names:
            archive.writestr(name, PLAIN)
    return out.getvalue()


def tarred():
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("table.csv"))
    return out.getvalue()


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (x, y)")
    return connection.serialize()


PLAIN = b"x,y\n1,p\n5,q\n"
FOREIGN = {
    "Excel": zipped("[Content_Types].xml", "xl/workbook.bin"),
    "OpenDocument": zipped("mimetype", "content.xml"),
    "zip archive that holds 'table.csv'": zipped("table.csv"),
    "xls": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500),
    "xz": lzma.compress(PLAIN),
    "bzip2": bz2.compress(PLAIN),
    "zstd": b"\x28\xb5\x2f\xfd\x20\x0c\x61\0\0" + PLAIN,
    "tar": tarred(),
    "Parquet": b"PAR1\x15\x04\x15\x20" + bytes(40) + b"PAR1",
    "Feather": b"ARROW1\0\0\xff\xff\xff\xff" + bytes(40) + b"ARROW1",
    "SQLite": database(),
    "RDS": gzip.compress(b"X\n\0\0\0\3\0\4\2\2"),
    "JSON Lines": b'{"x": 1, "y": "p"}\n{"x": 5, "y": "q"}\n',
    "JSON": b'\xef\xbb\xbf[\n  {"x": 1, "y": "p"}\n]',
    "HTML": b"<!DOCTYPE html>\n<table><tr><td>x<td>y</table>",
    "R's row names": b'"x","y"\n"1",1,"p"\n"2",5,"q"\n',
    "R's write.table": b'"x" "y"\n"1" 1 "p"\n"2" 5 "q"\n',
}


def test_other_files_are_called_by_their_names(scull):
    train(scull, PLAIN)
    for what, content in FOREIGN.items():
        refuses(scull, content, what)
    for what in "Excel", "Parquet", "JSON Lines", "R's write.table":
        refuses_later(scull, FOREIGN[what], what)
    assert "PAR1" in train(scull, "PAR1,y\n1,p\n5,q\n")


def test_the_name_of_an_encoding_is_corrected(scull):
    save(PLAIN)
    for given, name in ("latin-1", "latin1"), ("utf-8-sig", "utf-8"), ("cp_1251", "cp1251"):
        scull.refuses(f"{TRAIN} --out x --encoding {given}", f"give --encoding {name}", status=2)
        train(scull, PLAIN, f"--encoding {name}")


# Stored runs


def test_a_run_keeps_the_first_rules(scull):
    """It was stopped at step 4 of 8, and is never made anew. Its table has all that later rules
    read otherwise, and predictions.csv is what it predicted then."""
    shutil.copytree(Path(__file__).with_name("version1") / "table_rules", ".", dirs_exist_ok=True)

    def probabilities(rows):
        return [float(row["p_yes"]) for row in rows]

    predicted = probabilities(predict(scull, Path("orders.csv").read_bytes()))
    assert predicted == pytest.approx(probabilities(read_csv("predictions.csv")), rel=1e-5)
    later = "Id,code,cost,kg,name,version\n1,a,5,{},Al,1.2.10\n"
    assert predict(scull, later.format('"3,125"')) == predict(scull, later.format('"3,1250"'))
    scull("train --out run --resume --stop-after 6")
    scull("train --out run --resume")
    lines = map(json.loads, Path("unbroken.jsonl").read_text().splitlines())
    assert metrics("run", "step") == [pytest.approx(line, rel=1e-4) for line in lines]
    scull("train --init run --data orders.csv --holdout 0.25 --steps 1 --out new")
    for run, is_stratified in ("run", False), ("new", True):
        assert ('"stratified"' in Path(run, "run.json").read_text()) == is_stratified
