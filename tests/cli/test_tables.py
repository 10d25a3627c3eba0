"""CSV and TSV tables: what columns become, and the ways that people save them."""

import csv
import gzip
import io
import json
import unicodedata
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from run_files import metrics, model_bytes, read_csv, weights

TRAIN = "train --model ctr:hidden=8,width=2 --target late --steps 4"
HEADER = ["when", "city", "price", "count", "late"]
CITIES = ["Zürich", "New York", '55" wide', "Москва"]


def make_rows(count=48, seed=0):
    rng = np.random.default_rng(seed)
    for i in range(count):
        when = datetime(2023, 11, 1) + timedelta(minutes=30 * int(rng.integers(20000)))
        price = None if i % 7 == 3 else int(rng.integers(-30000, 900000)) / 100
        late = "yes" if (price or 0) > 4000 else "no"
        yield [when, CITIES[i % 4], price, int(rng.integers(5000)), late]


def spell(rows=None, when=str, number="{}".format, missing="", text=str, header=HEADER, **dialect):
    out = io.StringIO()
    writer = csv.writer(out, **({"lineterminator": "\n"} | dialect))
    writer.writerow(header)
    for day, city, price, count, late in rows or make_rows():
        price = missing if price is None else number(price)
        writer.writerow([when(day), text(city), price, number(count), text(late)])
    return out.getvalue()


def dates(pattern):
    return spell(when=lambda day: day.strftime(pattern))


def european(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def wide(value):
    return str(value).translate({code: code + 0xFEE0 for code in range(33, 127)})


def each_row(change):
    out = io.StringIO()
    csv.writer(out).writerows(map(change, csv.reader(io.StringIO(spell()))))
    return out.getvalue()


def save(text, path="table.csv"):
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())


def columns(run):
    return {
        c["name"]: c for c in json.loads(Path(run, "run.json").read_text())["schema"]["columns"]
    }


FORMS = {
    "byte-order mark": "\ufeff" + spell(quoting=csv.QUOTE_ALL),
    "CRLF": spell(lineterminator="\r\n"),
    "CR": spell(lineterminator="\r"),
    "no last line end": spell().rstrip(),
    "blank lines": spell().replace("\n", "\n\n  \n"),
    "tabs": spell(delimiter="\t"),
    "bars": spell(delimiter="|"),
    "sep line": "sep=;\n" + spell(delimiter=";"),
    "title": "Late orders, by city,,,\nlate\n\n" + spell(),
    "trailing separators": spell(lineterminator=",\n"),
    "spaces": spell(text=" {} ".format).replace(",", ", ").replace("New York", "New\xa0York"),
    "bare quote": spell().replace('"55"" wide"', '55" wide'),
    "NA": spell(missing="N/A"),
    "German NA": spell(missing="#NV"),
    "Russian NA": spell(missing="#\u041d/\u0414"),
    "Spanish error": spell(missing="#¡VALOR!"),
    "dash": spell(missing="-"),
    "case": spell(text=str.upper, header=[name.title() for name in HEADER]),
    "decomposed": unicodedata.normalize("NFD", spell()),
    "reversed": each_row(lambda row: row[::-1]),
    "unnamed column": each_row(lambda row: ["" if row == HEADER else "7", *row]),
    "gzip": gzip.compress(spell().encode()),
    "exponents": spell(number="{:.8E}".format),
    "thousands": spell(number="{:,}".format),
    "decimal comma": spell(number=european, delimiter=";"),
    "spaced thousands": spell(number=lambda x: european(x).replace(".", "\u202f"), delimiter=";"),
    "Swiss": spell(number=lambda x: f"{abs(x):,}".replace(",", "'") + "-" * (x < 0)),
    "per cent": spell(number=lambda x: f"{round(x * 100)}%"),
    "accounts": spell(number=lambda x: f"(${-x:,})" if x < 0 else f"${x:,}"),
    "rupees": spell(number="₹ {:,}".format),
    "minus sign": spell(number=lambda x: str(x).replace("-", "\N{MINUS SIGN}")),
    "full width": spell(when=lambda day: wide(day), number=lambda x: wide(european(x))),
    "units": spell(number="{} kg".format),
    "ISO": dates("%Y-%m-%dT%H:%M:%S.000Z"),
    "day first": dates("%d/%m/%Y %H:%M"),
    "month first": dates("%m/%d/%y %I:%M %p"),
    "slashes": dates("%Y/%m/%d %H:%M+01:00"),
    "dots": dates("%d.%m.%Y %H:%M"),
    "month names": dates("%a, %B %d, %Y %H:%M"),
    "short names": dates("%d-%b-%y %H:%M"),
    "run together": dates("%d%b%Y %H:%M"),
    "Chinese and Japanese": dates("%Y年%m月%d日 %H:%M"),
    "Korean": dates("%Y년 %m월 %d일 %H:%M"),
    "Korean sheet": dates("%Y. %m. %d. %p %I:%M").replace("AM", "오전").replace("PM", "오후"),
    "Chinese sheet": dates("%Y/%m/%d %p%I:%M").replace("AM", "上午").replace("PM", "下午"),
    "last dot": dates("%d.%m.%Y. %H:%M"),
    "at": dates("%b %d, %Y at %I:%M %p").replace("AM", "a.m.").replace("PM", "p.m."),
    "ctime": spell(when=datetime.ctime),
    "the date command": dates("%a %b %d %I:%M:%S %p CET %Y"),
    "offset before the year": dates("%a %b %d %H:%M:%S +0000 %Y"),
    "JavaScript": dates("%a %b %d %Y %H:%M:%S GMT+0100 (Central European Time)"),
    "Go": dates("%Y-%m-%d %H:%M:%S +0000 UTC"),
    "web log": dates("%d/%b/%Y:%H:%M:%S +0000"),
}


def test_every_way_to_save_gives_the_same_weights_and_predictions(scull):
    save(spell())
    scull(f"{TRAIN} --data table.csv --out run")
    scull("predict run --data table.csv --out wanted.csv")
    for number, (form, text) in enumerate(FORMS.items()):
        save(text)
        scull(f"{TRAIN} --data table.csv --out run{number}")
        assert model_bytes(f"run{number}") == model_bytes("run"), form
        scull(
            f"predict {f'run{number}' if form == 'units' else 'run'} --data table.csv --out p.csv"
        )
        assert read_csv("p.csv") == read_csv("wanted.csv"), form


def test_encodings_are_never_guessed(scull):
    save(spell())
    scull(f"{TRAIN} --data table.csv --out run")
    for encoding, line in ("utf-16", 1), ("gb18030", 2):
        save(spell().encode(encoding), "other.csv")
        scull.refuses(f"{TRAIN} --data other.csv --out {encoding}", f"line {line}:", "--encoding")
        scull(f"{TRAIN} --data other.csv --encoding {encoding} --out {encoding}")
        assert model_bytes(encoding) == model_bytes("run")
        scull(f"eval {encoding} --data table.csv")
    scull.refuses(f"{TRAIN} --data table.csv --encoding morse --out x", "morse", status=2)


def test_the_model_gets_the_documented_features(scull):
    rows = list(make_rows())
    rows[0][1] = "Once"
    save(spell(rows))
    messages = scull(f"{TRAIN} --data table.csv --out run").stderr
    assert "categorical: 4 values" in messages and "2 classes: no, yes" in messages
    new = [*make_rows(6, seed=1), [datetime(1969, 12, 31, 23), "Unseen", None, 1, "?"]]
    save(spell(new))
    messages = scull("predict run --data table.csv --out p.csv").stderr
    assert "1 of 7, the first 'Unseen' in line 8" in messages

    def standard(value, index, key=float):
        known = [key(row[index]) for row in rows if row[index] is not None]
        return 0 if value is None else (key(value) - np.mean(known)) / np.std(known)

    w, cities = weights("run"), sorted(CITIES)
    for (when, city, price, count, _), predicted in zip(new, read_csv("p.csv"), strict=True):
        city_id = 1 + cities.index(city) if city in cities else 0
        ids = [city_id, 5 + when.month, 19 + when.weekday(), 27 + when.hour]
        numbers = [standard(count, 3), standard(price, 2), price is None]
        numbers.append(standard(when, 0, lambda day: (day - datetime(1970, 1, 1)).total_seconds()))
        x = np.concatenate([w["table.weight"][ids].ravel(), numbers])
        logit = w["top.2.weight"] @ np.maximum(w["top.0.weight"] @ x + w["top.0.bias"], 0)
        wanted = 1 / (1 + np.exp(-logit - w["top.2.bias"]))
        assert float(predicted["p_yes"]) == pytest.approx(wanted[0], abs=1e-5)


def test_statistics_come_from_the_training_rows_alone(scull):
    # Each row is a bit of the sum, so the mean tells which rows it is of.
    save("x,pair,late\n" + "".join(f"{2**i},p{i // 2},{i % 2}\n" for i in range(20)))
    scull(f"{TRAIN} --data table.csv --holdout 0.25 --out run")
    kept = round(columns("run")["x"]["mean"] * 15)
    assert kept.bit_count() == 15
    assert columns("run")["pair"]["categories"] == [
        f"p{i}" for i in range(10) if kept >> 2 * i & 3 == 3
    ]


def test_columns_can_be_overridden(scull):
    save(spell())
    scull(f"{TRAIN} --data table.csv --categorical COUNT --drop wh*,city --out run")
    kinds = {name: column["kind"] for name, column in columns("run").items()}
    assert kinds == {"count": "category", "price": "number", "late": "category"}
    scull.refuses(f"{TRAIN} --data table.csv --numeric city --out x", "line 2", "'Zürich'")
    scull.refuses(f"{TRAIN} --data table.csv --drop town --out x", "town", "city", status=2)
    scull.refuses(f"{TRAIN} --data table.csv --init run --drop price --out x", "price", status=2)
    scull.refuses(f"{TRAIN} --data data.npz --out x", "--target", status=2)
    scull.refuses("train --model ctr --data table.csv --out x", "--target", "late", status=2)
    scull.refuses("eval run --data data.npz", "for a table")


@pytest.mark.parametrize("model", ["ctr:hidden=64", "mlp:hidden=16"])
def test_defaults_learn_many_classes(scull, model):
    save("size,shade,kind\n" + "".join(f"{i % 2},s{i % 5},{i % 2 + i % 5}.0\n" for i in range(200)))
    result = scull.json(
        f"train --model {model} --data table.csv --target kind --holdout 0.2 --out r"
    )
    assert result["test_accuracy"] == 1
    scull("predict r --data table.csv --out p.npz")
    assert list(np.load("p.npz")["prediction"]) == [i % 2 + i % 5 for i in range(200)]
    result = scull.json(
        "train --model ctr --data table.csv --target kind --loss mse --steps 1 --out s"
    )
    assert columns("s")["kind"]["kind"] == "number"


def test_numbered_labels_may_be_spelt_as_floats(scull):
    for name, spelling in {"run": "d", "fixed": "f", "savetxt": ".18e", "short": ".2E"}.items():
        save("x,late\n" + "".join(f"{i},{i % 3 * 6 - 1:{spelling}}\n" for i in range(12)))
        assert "3 classes: -1, 5, 11" in scull(f"{TRAIN} --data table.csv --out {name}").stderr
        assert model_bytes(name) == model_bytes("run")
    save("x,late\n" + "".join(f"{i},{wide(i % 3 * 6 - 1)}\n" for i in range(12)))
    scull(f"{TRAIN} --data table.csv --out wide")
    assert model_bytes("wide") == model_bytes("run")


def test_an_amount_is_predicted_in_its_own_units(scull):
    area = np.random.default_rng(0).uniform(20, 200, 300)
    price = 1e6 + 3000 * area
    save("area,price\n" + "".join(f"{a},{p}\n" for a, p in zip(area, price, strict=True)))
    result = scull.json(
        "train --model ctr --data table.csv --test table.csv --target price --out run"
    )
    save("area\n" + "".join(f"{a}\n" for a in area))
    scull("predict run --data table.csv --out p.csv")
    errors = [float(row["prediction"]) for row in read_csv("p.csv")] - price
    assert result["test_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert result["test_loss"] == pytest.approx(result["test_rmse"] ** 2)
    assert result["test_rmse"] < 0.05 * price.std()
    assert metrics("run")[0]["loss"] > 0.5 * price.var()


def test_resume_and_init_keep_the_columns(scull):
    save(spell())
    options = f"{TRAIN} --data table.csv --batch 8 --holdout 0.2 --drop count"
    scull(f"{options} --out unbroken")
    scull(f"{options} --stop-after 2 --out run")
    scull("train --resume --out run")
    assert model_bytes("run") == model_bytes("unbroken")
    save(spell(make_rows(9, seed=1)))
    scull.refuses("train --resume --out run", "--data")
    scull("train --init run --data table.csv --steps 1 --out tuned")
    assert columns("tuned") == columns("run")


def with_line(number, text):
    lines = spell().splitlines()
    return "\n".join([*lines[: number - 1], text, *lines[number - 1 :]])


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("", ["empty"]),
        ("a,late\n", ["no row"]),
        ("late\nyes\nno\n", ["no column to learn from"]),
        ("a,b\n1,2\n", ["no column 'late'", "a, b"]),
        ("a,A,late\n1,2,3\n", ["line 1", "several columns"]),
        (with_line(5, "2024-01-01,Rome,1,yes"), ["line 5", "4 cells"]),
        (with_line(5, "2024-01-01,Rome,1,000,1,yes"), ["line 5", "6 cells"]),
        (with_line(2, '2024-01-01,"Rome,1,1,yes'), ["line 2", "quote"]),
        (with_line(50, '2024-01-01,"Rome,1,1,yes'), ["line 50", "quote"]),
        (with_line(9, "2024-01-01,Rome,about 5,1,yes"), ["line 9", "'about 5'", "'price'"]),
        (with_line(9, "2024-01-01,Rome,inf,1,yes").replace("\n", "\r\n"), ["line 9", "'inf'"]),
        (with_line(9, "2023-02-29,Rome,1,1,yes"), ["line 9", "'2023-02-29'", "not a date"]),
        ('a,b,late\n"x\ny",1,no\nx,\033[2J,yes\n' + "x,1,no\n" * 9, ["line 4", "\\x1b[2J"]),
        (b"a,late\n1,no\n2,\xf4\x90\x80\x80\n", ["line 3", "no text in UTF-8"]),
        ("a,late\n1e300,no\n-1e300,yes\n", ["'a'", "too large"]),
        ("a,late\n03/04/2026,no\n05/04/2026,yes\n", ["line 2", "03/04/2026", "--date-order"]),
        ("a;late\n7;no\n1,234;yes\n", ["line 3", "1,234", "--decimal"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_faults_are_named(scull, text, parts):
    save(text)
    scull.refuses(f"{TRAIN} --data table.csv --out run", "table.csv", *parts)


def test_options_and_the_run_settle_what_is_ambiguous(scull):
    save("a;b;late\n03/04/1970;1,234;no\n03/04/1970;1,234;yes\n")
    for order, decimal, wanted in ("dmy", "comma", [92, 1.234]), ("mdy", "point", [62, 1234]):
        scull(f"{TRAIN} --data table.csv --date-order {order} --decimal {decimal} --out {order}")
        assert [columns(order)[name]["mean"] for name in "ab"] == wanted
    save("a,b\n03/04/1970,1\n1970-03-04,1\n")
    scull("predict mdy --data table.csv --out p.csv")
    first, second = read_csv("p.csv")
    assert first == second


def test_rows_with_no_target_and_later_faults(scull):
    save(with_line(4, "Total,,1,1,NA"))
    messages = scull(f"{TRAIN} --data table.csv --out run").stderr
    assert "left out: 1, the first in line 4" in messages and "48 samples" in messages
    save(with_line(6, "2024-01-01,Rome,1,1,maybe"))
    scull.refuses("eval run --data table.csv", "line 6", "'maybe'", "no, yes")
    save(each_row(lambda row: row[1:]))
    scull.refuses("predict run --data table.csv --out p.csv", "no column 'when'")


def test_a_large_table_goes_through_a_temporary_file(scull, monkeypatch):
    save("note,x,late\n" + "".join(f"{'n' * 9000},{i},{i % 2}\n" for i in range(1000)))
    monkeypatch.setenv("TMPDIR", "scratch")
    scull.refuses(f"{TRAIN} --data table.csv --out run", "scratch", "TMPDIR")
    Path("scratch").mkdir()
    scull(f"{TRAIN} --data table.csv --out run")
    assert columns("run")["x"]["mean"] == 499.5 and not any(Path("scratch").iterdir())


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_empty_rows_are_predicted_but_not_trained_on(scull, end):
    save(spell())
    scull(f"{TRAIN} --data table.csv --out run")
    save(spell().replace("\n", f"{end}{end},,,,{end}"))
    scull(f"{TRAIN} --data table.csv --out stray")
    assert model_bytes("stray") == model_bytes("run")
    header, first, second = spell().splitlines()[:3]
    save(end.join([header, first, "NA,NA,NA,NA,", second, "NA,NA,NA,NA,", ""]))
    assert "blank" not in scull("predict run --data table.csv --out wanted.csv").stderr
    save(end.join([header, first, ",,,,", "", second, ",,", ""]))
    messages = scull("predict run --data table.csv --out p.csv").stderr
    assert len(read_csv("p.csv")) == 4 and read_csv("p.csv") == read_csv("wanted.csv")
    assert "every value missing: 2, the first in line 3" in messages
    assert "no prediction: 1, the first in line 4" in messages


def test_a_blank_line_in_one_column_is_a_missing_value(scull):
    save(spell())
    scull(f"{TRAIN} --data table.csv --drop when,city,count --out run")
    for name, missing in ("wanted", "NA"), ("p", ""):
        save(f"price\r\n1\r\n{missing}\r\n9000\r\n")
        scull(f"predict run --data table.csv --out {name}.csv")
    assert len(read_csv("p.csv")) == 3 and read_csv("p.csv") == read_csv("wanted.csv")


@pytest.mark.parametrize(("labels", "none"), [("ab", ""), ("abc", ""), ("123", -100)])
def test_an_overflow_gives_no_label(scull, labels, none):
    save("x,late\n" + "".join(f"{i % 3},{labels[i % len(labels)]}\n" for i in range(30)))
    scull("train --model mlp:hidden=0 --data table.csv --target late --steps 2 --out run")
    save("x\n1\n99999\n")
    for out in "p.csv", "p.npz":
        messages = scull(f"predict run --data table.csv --precision f16 --out {out}").stderr
        assert "no prediction: 1, the first in row 1" in messages
    good, bad = read_csv("p.csv")
    assert good["prediction"] in list(labels) and bad["prediction"] == ""
    assert np.load("p.npz")["prediction"][1] == none
    save("x,late\n" + "".join(f"99999,{label}\n" for label in labels))
    scores = scull("eval run --data table.csv --precision f16").stdout
    assert "accuracy 0%" in scores and "-nan" not in scores


def test_an_amount_far_from_zero_keeps_its_digits(scull):
    x = np.linspace(-1, 1, 50)
    save("x,late\n" + "".join(f"{a},{1e9 + 10 * a}\n" for a in x))
    scull("train --model mlp:hidden=0 --data table.csv --target late --steps 2 --out run")
    w = weights("run")
    wanted = 1e9 + 10 * (w["fc1.weight"].item() * x + w["fc1.bias"].item() * x.std())
    for out in "p.csv", "p.npz":
        scull(f"predict run --data table.csv --out {out}")
    written = [float(row["prediction"]) for row in read_csv("p.csv")]
    assert written == pytest.approx(wanted, rel=0, abs=1e-4)
    assert written == list(np.load("p.npz")["prediction"]) == list(np.load("p.npz")["output"].flat)


def test_cells_give_the_same_however_they_are_kept(scull):
    """There are more values than a column keeps as distinct. Those in quotes are kept as text."""
    count = 140_000
    values = np.random.default_rng(0).normal(size=2 * count).tolist()
    rows = [(f"{x:.17f}", i // 2 * 7, f"k{i // 2}", int(x > 0)) for i, x in enumerate(values)]
    for name, quoting in ("plain", csv.QUOTE_MINIMAL), ("quoted", csv.QUOTE_ALL):
        with open(f"{name}.csv", "w", newline="") as file:
            csv.writer(file, quoting=quoting).writerows([("x", "code", "key", "late"), *rows])
        scull(f"{TRAIN} --categorical code --data {name}.csv --out {name}")
    assert model_bytes("plain") == model_bytes("quoted")
    assert len(weights("plain")["table.weight"]) == 2 * (count + 1)


def test_a_second_thread_names_the_first_bad_cell_whatever_its_column(scull):
    rows = [[i / 8, i % 50, f"k{i % 3000}", i % 7 / 4] for i in range(120_000)]

    def save():
        Path("t.csv").write_text(
            "a,b,c,late\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
        )

    for row in rows[::11]:
        row[3] = ""
    save()
    for threads in 1, 3:
        scull(f"{TRAIN} --data t.csv --holdout 0.01 --threads {threads} --out run{threads}")
    assert model_bytes("run1") == model_bytes("run3")
    rows[110_001][0], rows[100_000][1], rows[100_000][3] = "third", "first", "second"
    save()
    for threads in 1, 3:
        scull.refuses(f"{TRAIN} --data t.csv --threads {threads} --out bad", "line 100002: 'first'")


def test_a_second_thread_reads_the_same_rows_and_meets_the_same_first_fault(scull):
    rows = list(make_rows(30000))
    rows[20000][1] = "a cell of\ntwo lines, and longer than a batch" + "!" * 300_000
    lines = spell(rows).encode().splitlines(keepends=True)
    Path("t.csv").write_bytes(b"".join(lines))
    for threads in 1, 2:
        scull(f"{TRAIN} --data t.csv --threads {threads} --out run{threads}")
    assert model_bytes("run1") == model_bytes("run2")
    for line, fault, words in (25000, b"\xff\n", "no text"), (9000, b"1,2,3,4,5,6\n", "6 cells"):
        lines[line - 1] = fault
        Path("t.csv").write_bytes(b"".join(lines))
        scull.refuses(f"{TRAIN} --data t.csv --threads 2 --out bad", f"line {line}", words)
