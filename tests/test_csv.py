"""CSV files as people save them, through `tickstack feed` and `tickstack import`."""

import codecs
import json
import os
import subprocess
import threading

import pytest

from stack import BINARY, PASSWORDS, environment, fails, manifest, succeeds, table, tickstack, trades

CLEAN = """\
time,sym,price,size
2024-01-02T09:30:00.25,AAPL,1234.5,1200
2024-01-02T14:45:10,ZÜRICH,0.125,7
2024-01-02T15:00:00,AAPL,,
"""
ROWS = [
    {"time": "2024-01-02T09:30:00.250000000", "sym": "AAPL", "price": 1234.5, "size": 1200},
    {"time": "2024-01-02T14:45:10.000000000", "sym": "ZÜRICH", "price": 0.125, "size": 7},
    {"time": "2024-01-02T15:00:00.000000000", "sym": "AAPL", "price": None, "size": None},
]
HEADER, FIRST, *_ = CLEAN.splitlines(keepends=True)
CELLS = [line.split(",") for line in CLEAN.splitlines()]


def with_times(*times, header="time"):
    return "".join(f"{time},{','.join(row[1:])}\n" for time, row in zip([header, *times], CELLS, strict=True))


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "declared separator": "sep=~\n" + CLEAN.replace(",", "~"),
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n \n"),
    "title": 'Trades by sym, time and price\n"Exported 2 January",,,\n\n' + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in CELLS),
    "another order and case": "".join(",".join(row[::-1]) + "\n" for row in CELLS).replace("price,sym", "PRICE,Sym"),
    "joined files": CLEAN.replace(FIRST, FIRST + HEADER),
    "decimal commas": CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace(".", ",").replace("1,234", "1.234"),
    "thousands": CLEAN.replace("1234.5,1200", '"1,234.5","1,200"'),
    "named nulls": CLEAN.replace(",,", ",NaN,0N"),
    "q times": with_times("2024.01.02D09:30:00.250000000", "2024.01.02D14:45:10", "2024.01.02D15:00"),
    "zones": with_times("2024-01-02T09:30:00.25Z", "2024-01-02 09:45:10-05:00", "2024-01-03T00:00+0900"),
    "epoch seconds": with_times(1704187800.25, 1704206710, 1704207600),
    "epoch milliseconds": with_times(1704187800250, 1704206710000, 1704207600000),
    "epoch nanoseconds": with_times(1704187800250000000, 1704206710000000000, 1704207600000000000),
    "date and time": with_times("20240102,09:30:00.25", "20240102,2:45:10 PM", "20240102,15:00", header="Date,Time"),
}
FAULTS = {
    "not a number": (CLEAN.replace("0.125", "dear"), 'line 3, column price: "dear" is not of type float'),
    "a fraction": (CLEAN.replace(",7", ",7.5"), 'line 3, column size: "7.5"'),
    "lines as an editor counts": (
        ("Title\n\n" + CLEAN + "\nSoon,,1,2\n").replace("\n", "\r\n"),
        "line 8, column time",
    ),
    "day or month": (
        CLEAN.replace("2024-01-02T", "01/02/2024 "),
        'line 2, column time: "01/02/2024 09:30:00.25" could',
    ),
    "decimal or thousands": (HEADER + '2024-01-02,A,"1,234",1\n', "give --decimal point or --decimal comma"),
    "both decimal marks": (CLEAN.replace("0.125", '"0,125"'), "has a decimal comma, but line 2 has a decimal point"),
    "unknown unit": (with_times(1, 2, 3), 'line 2, column time: "1" is a number whose unit cannot be told'),
    "named zone": (CLEAN.replace("14:45:10", "14:45:10 EST"), "line 3, column time"),
    "short row": (CLEAN.replace(",0.125", ""), "line 3: the header has 4 fields, and this row has 3"),
    "unquoted comma": (CLEAN.replace("1234.5", "1,234.5"), "line 2: the header has 4 fields, and this row has 5"),
    "open quote": (CLEAN.replace("ZÜRICH", '"ZÜRICH'), "line 3: field 2 opens a quote that is not closed"),
    "unknown column": (CLEAN.replace("size", "qty"), 'line 1, column 4: table trade has no column "qty"'),
    "column twice": (CLEAN.replace("size", "PRICE"), 'line 1, column 4: "PRICE" is there twice'),
    "missing column": ("time,sym,price\n2024-01-02,A,1\n", "line 1: there is no column size"),
    "row above the header": (FIRST + CLEAN, "line 1: this row comes before the header"),
    "totals": ("sym,time,price,size\nA,2024-01-02,1,2\nTotal,,1,2\n", "row looks like totals"),
    "totals with no gap": ("sym,time,price,size\nA,2024-01-02,1,2\nTotal,2024-01-02,1,2\n", "looks like totals"),
    "totals further in": (CLEAN + ",Total,1,2\n", "row looks like totals"),
    "totals, all quoted": ('"sym","time","price","size"\n"Total","2024-01-02","1","2"\n', "looks like totals"),
    "stray quotes": (HEADER + '2024-01-02,"A,1,2\n2024-01-02,B",1,2\n', "runs over several lines"),
    "no header": (FIRST, "nor CSV with a header"),
    "no known column": ("a,b\n1,2\n", 'its first line is "a,b"\n  table trade has time, sym, price, size'),
    "empty": ("", "it is empty"),
}


def printed(stack, text, form="json"):
    output = succeeds("query", "--to", stack.gateway, "-o", form, text)
    return json.loads(output) if form == "json" else output


@pytest.fixture
def save(tmp_path):
    def write(content, name="trade.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture(scope="module")
def stack(launch_for_module):
    """Its open date is after that of every file here."""
    tables = [table(name, price="float", size="long") for name in ("trade", "late")]
    news = table("news", text="string", source="symbol")
    news["columns"][-1]["optional"] = True
    ref = {"name": "ref", "keys": ["sym"], "columns": table("", lot="long")["columns"][1:]}
    return launch_for_module.stack(manifest(tables=[*tables, news, ref]), "--clock", "2024-01-05T12:00:00Z")


def fed(stack, *arguments, name="trade"):
    """The rows that a feed adds."""
    before = stack.query(f"count select from {name} where date=.u.d")
    succeeds("feed", "--to", stack.router, *arguments)
    return printed(stack, f"{before}_delete date from select from {name} where date=.u.d")


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_rows_of_a_clean_file(stack, save, content):
    assert fed(stack, save(content)) == ROWS


def test_import_takes_every_form_for_the_same_rows(stack, save):
    succeeds("import", "--to", stack.router, save(CLEAN))
    assert printed(stack, "`time xasc delete date from select from trade where date=2024.01.02") == ROWS
    for name, content in FORMS.items():
        assert "3 rows already there" in succeeds("import", "--to", stack.router, save(content)), name


@pytest.mark.parametrize(("content", "reason"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_and_keeps_every_file_from_being_stored(stack, save, content, reason):
    files = [save(CLEAN.replace("01-02", "01-03"), "trade-good.csv"), save(content)]
    before = stack.query("count trade")
    for command, outcome in [("feed", "nothing was published"), ("import", "nothing was imported")]:
        error = fails(command, "--to", stack.router, *files)
        assert f"{files[1]}: " in error and reason in error and outcome in error
    assert stack.query("count trade") == before


def test_times_without_separators_or_from_midnight(stack, save):
    for number, (time, options) in enumerate([("20231201093000", ""), ("34200000", "--epoch ms --date 2023.12.01")]):
        file = save(f"{HEADER}{time},A,1,{number}\n")
        succeeds("import", "--to", stack.router, "--replace", file, *options.split())
        found = printed(stack, "exec(first string time;first size) from trade where date=2023.12.01")
        assert found == ["2023.12.01D09:30:00.000000000", number]


def test_a_string_keeps_its_spaces_when_it_is_printed_and_read_back(stack, save):
    rows = '([]time:1#2024.01.05D10;sym:`A;text:enlist" a ")'
    assert fed(stack, save(printed(stack, rows, "csv"), "news.csv"), name="news")[0]["text"] == " a "


def test_awkward_symbols_are_printed_and_read_back_exactly(stack, save):
    names = [" ", " A", "A ", "A\u00a0", "l\nf", "c\rr", "a,b\n", 'q"q', "Total"]
    stack.publish("late", trades(*[(0, name, 1.0, -1) for name in names]))
    file = save("")
    with file.open("wb") as out:
        query = ["query", "--to", stack.gateway, "-o", "csv", "select sym,price,size from late where size=-1"]
        subprocess.run([BINARY, *query], stdout=out, env=environment(), check=True)
    assert [row["sym"] for row in fed(stack, file)] == names


def test_a_symbol_that_a_router_would_refuse_keeps_the_file_from_being_sent(stack, save):
    before, long = stack.query("(count trade;count ref)"), "x" * 1025
    error = fails("feed", "--to", stack.router, save(HEADER + FIRST * 20000 + FIRST.replace("AAPL", long)))
    assert "line 20002, column sym" in error and "1025 bytes" in error and "nothing was published" in error
    error = fails("import", "--to", stack.router, save(f"sym,lot\nY,1\n{long},2\n", "ref.csv"))
    assert "line 3, column sym" in error and "nothing was imported" in error
    assert stack.query("(count trade;count ref)") == before
    assert fed(stack, save(HEADER + FIRST.replace("AAPL", long[1:])))[0]["sym"] == long[1:]


def test_a_fault_after_many_batches_stores_nothing(stack, save):
    before = stack.query("count trade")
    assert "line 20002, column size" in fails("feed", "--to", stack.router, save(HEADER + FIRST * 20000 + ",A,1,x"))
    assert stack.query("count trade") == before


def test_a_later_row_or_an_option_settles_a_doubt(stack, save):
    doubtful = HEADER + '01/02/2024,A,"1,234",1\n'

    def first(*arguments):
        row = fed(stack, *arguments)[0]
        return row["time"][:10], row["price"]

    assert first(save(doubtful + '13/02/2024,A,"0,5",1\n')) == ("2024-02-01", 1.234)
    assert first(save(doubtful), "--date-order", "mdy", "--decimal", "point") == ("2024-01-02", 1234)
    assert first(save(HEADER + "86400,A,1,1\n"), "--epoch", "s") == ("1970-01-02", 1)


def test_the_table_comes_from_the_option_the_name_or_the_columns(stack, save):
    assert fed(stack, save(CLEAN), "--table", "late", name="late") == ROWS
    assert fed(stack, save(CLEAN, "Late 2024-01-02.csv"), name="late") == ROWS
    assert "fit several tables (trade, late)" in fails("feed", "--to", stack.router, save(CLEAN, "export.csv"))

    [row] = fed(stack, save('sym,text,id\nA," two\nlines, ""quoted"" ",1\n', "export.csv"), "--skip", "id", name="news")
    assert row["time"].startswith("2024-01-05T12")
    assert (row["text"], row["source"]) == (' two\nlines, "quoted" ', None)


def test_a_reference_table_is_upserted(stack, save):
    succeeds("feed", "--to", stack.router, save("Lot sizes;\nSym;Lot\nA;1\nZ;2\n", "ref.csv"))
    assert "ref: 2 rows upserted" in succeeds("import", "--to", stack.router, save("sym,lot\nZ,3\nB,4\n", "ref.csv"))
    assert stack.query("exec sym!lot from ref") == {"A": 1, "Z": 3, "B": 4}


def test_feed_warns_of_rows_of_other_dates(stack, save):
    result = tickstack("feed", "--to", stack.router, save(FORMS["date and time"]))
    assert result.returncode == 0 and "3 rows of other dates went to the open date, 2024.01.05" in result.stderr


def test_a_pipe_is_checked_whole_and_speed_keeps_every_row(stack, tmp_path):
    os.mkfifo(pipe := tmp_path / "trade")
    threading.Thread(target=pipe.write_bytes, args=(CLEAN.encode(),), daemon=True).start()
    assert fed(stack, pipe, "--speed", 1e6) == ROWS


def test_a_user_who_may_only_publish_can_feed_but_not_import(launch, save):
    router = f"{launch.stack(manifest(users=True)).router}:feed:{PASSWORDS['feed']}"
    assert succeeds("feed", "--to", router, save(CLEAN)) == "3 rows acknowledged (trade 3)\n"
    assert "admin" in fails("import", "--to", router, save(CLEAN))


def test_what_query_prints_is_read_back_in_every_type(launch, save):
    kinds = ["boolean", "guid", "byte", "short", "int", "long", "real", "float", "symbol", "timestamp", "month"]
    kinds += ["date", "datetime", "timespan", "minute", "second", "time"]
    kinds += [f"{kind}s" for kind in kinds] + ["char", "string"]
    columns = {f"a_{kind}": kind for kind in kinds}
    stack = launch.stack(manifest(tables=[table(name, time="timespan", **columns) for name in ("wide", "copy")]))
    succeeds("feed", "--to", stack.router, "--simulate", "--table", "wide", "--rows", 200)
    text = printed(stack, "select from wide", "csv")
    succeeds("feed", "--to", stack.router, save(text, "copy.csv"))
    assert printed(stack, "select from copy", "csv") == text
