"""`tickstack query --open`, on files that kdb+ wrote and on small ones made here."""

import json
import struct

import pytest

import wire
from stack import fails, succeeds, trades


def answer(path, text):
    return json.loads(succeeds("query", "--open", path, "-o", "json", text))


def splay(folder, **columns):
    folder.mkdir(parents=True)
    (folder / ".d").write_bytes(b"\xff\x01" + wire.vector("s", list(columns)))
    for name, longs in columns.items():
        (folder / name).write_bytes(b"\xfe\x20\x07" + bytes(13) + struct.pack(f"<{len(longs)}q", *longs))


@pytest.fixture
def uneven(tmp_path):
    splay(tmp_path / "2024.01.02/t", b=[10, 20], a=[1, 2], gone=[0, 0])
    splay(tmp_path / "2024.01.03/other", x=[1])
    splay(tmp_path / "2024.01.04/t", a=[3], b=[30], c=[300])
    splay(tmp_path / "ref", k=[7])
    (tmp_path / "rate").write_bytes(b"\xff\x01" + wire.vector("j", [2]))
    (tmp_path / "README").write_text("not a kdb+ file")
    return tmp_path


def test_partitions_may_differ_in_tables_columns_and_order(uneven):
    assert answer(uneven, "tables[]") == ["other", "ref", "t"]
    assert answer(uneven, "select from t") == [
        {"date": "2024-01-02", "a": 1, "b": 10, "c": None},
        {"date": "2024-01-02", "a": 2, "b": 20, "c": None},
        {"date": "2024-01-04", "a": 3, "b": 30, "c": 300},
    ]
    assert answer(uneven, "exec c from t") == [None, None, 300]
    assert answer(uneven, "(count t;count select from t where date=2024.01.03;rate*exec k from ref)") == [3, 0, [14]]


def test_an_unreadable_partition_fails_only_the_queries_that_need_it(uneven):
    (uneven / "2024.01.02/t/a").write_bytes(b"rubbish")
    assert answer(uneven, "exec a from t where date=last date") == [3]
    assert answer(uneven, "exec b from t") == [10, 20, 30]
    assert "2024.01.02/t/a: not a file that kdb+ saved" in fails("query", "--open", uneven, "exec a from t")


def test_a_wrong_path_is_explained(tmp_path):
    assert "holds no saved tables" in fails("query", "--open", tmp_path, "1")
    assert "No such file" in fails("query", "--open", tmp_path / "absent", "1")
    (tmp_path / "trades.csv").write_text("time,sym\n")
    assert "cannot open this as a saved object or as a log" in fails("query", "--open", tmp_path / "trades.csv", "1")


def test_the_log_of_a_running_stack_opens(stack):
    stack.publish("trade", trades((0, "A", 1.5, 1), (0, "B", 2.5, 2)))
    log = next((stack.data / "shard-0/log").glob("tick*[0-9]"))
    assert answer(log, "exec sym!c2*c3 from trade") == {"A": 1.5, "B": 5}


def test_what_kdb_saved_opens_with_its_known_figures(kdb_files):
    expected = json.loads((kdb_files / "expected.json").read_text())

    def total(table, column):
        return next(one["sum"] for one in expected["tables"][table]["columns"] if one["name"] == column)

    assert answer(kdb_files / "hdb/fsp", "(count trade;count quote;exec sum size from trade)") == [
        196_519,
        344_455,
        total("hdb/fsp/2015.01.07/trade", "size"),
    ]
    by_int = answer(kdb_files / "hdb/torq-int/2022.06.02", "select sum size by int from trade")
    assert by_int == [
        {"int": part, "size": total(f"hdb/torq-int/2022.06.02/{part}/trade", "size")} for part in (0, 5, 6, 7, 10, 11)
    ]
    assert answer(kdb_files / "hdb/air-grouped", "exec first Registration from flights where sym=`EN") == "IADJO"
    assert answer(kdb_files / "splayed/all-types/splayedTable", "count splayedTable") == 2000
    assert answer(kdb_files / "flat/kola-lz4-table", "kola_lz4_table`sym") == ["a", "b"]
    assert answer(kdb_files / "logs/torq-classic/testoldlog", "(count quote;sum trade`c3)") == [1965, 20118]
    assert "data/par1" in fails("query", "--open", kdb_files / "hdb/segmented/hdb2", "tables[]")
