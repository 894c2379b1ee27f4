import csv

import pytest

from minos_data._tables.reading import open_table
from minos_data._tables.table import MAX_LINE, Layout
from minos_data._tables.writing import write_table

ROWS = [("1", "Café, twice"), ("2", 'Says "no";\nthen left')]
CLEAN = 'id,text\n1,"Café, twice"\n2,"Says ""no"";\nthen left"\n'
SEMICOLONS = 'id;text\n1;Café, twice\n2;"Says ""no"";\nthen left"\n'


def table_of(tmp_path, content, name="in.csv", wanted=("text",), **layout):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return open_table(path, Layout(**layout), wanted)


def cells(table):
    return [tuple(row.values()) for _, row in table.rows()]


@pytest.mark.parametrize("wanted", [(), ("text",)])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("text\n", "text\r\n").replace('"\n', '"\r\n'),
        CLEAN.replace("text\n", "text\r").replace('"\n', '"\r'),
        "\n" + CLEAN.replace("\n2", "\n\n,\n2") + ",\n\n",
        "Tickets for May\n\n" + CLEAN,
        "Tickets for May,\n,\n" + CLEAN,
        CLEAN.replace("id,text", "ID, Text ").replace(',"', ', "'),
        CLEAN.replace("text\n", "text,,\n").replace('"\n', '",,\n'),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace("id;", "id\t").replace("1;", "1\t").replace("2;", "2\t"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content, wanted):
    table = table_of(tmp_path, content, wanted=wanted)
    assert (cells(table), table.row_count) == (ROWS, 2)
    assert table.key_for("text") == table.keys[1]


def test_one_column_keeps_its_commas(tmp_path):
    assert cells(table_of(tmp_path, "text\nHello, world\nBye\n")) == [("Hello, world",), ("Bye",)]


def test_long_cells_short_rows_and_repeated_names(tmp_path):
    table = table_of(tmp_path, f"text,note,note\n{'x' * 500_000},a,b\nshort\n")
    assert cells(table) == [("x" * 500_000, "a", "b"), ("short", "", "")]
    with pytest.raises(ValueError, match="more than one column"):
        table.key_for("note")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    with pytest.raises(ValueError, match=r"line \d: .*encoding="):
        table_of(tmp_path, CLEAN.encode(encoding))
    assert cells(table_of(tmp_path, CLEAN.encode(encoding), encoding=encoding)) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("in.csv", "", "no header"),
        ("in.csv", CLEAN + "3,unquoted, comma\n", "line 5: 3 cells under a header of 2"),
        ("in.csv", CLEAN + '3,"never closed\n4,lost\n', "line 5: a quoted cell"),
        ("in.csv", "text\n" + "x" * (MAX_LINE + 1), "line 2: longer than"),
        ("in.jsonl", '{"text": "a"}\n[1]\n', "line 2: each line must be one JSON object"),
        ("in.xlsx", "", "must end in .csv"),
    ],
    ids=range(6),
)
def test_a_doubtful_file_names_the_cause_and_the_line(tmp_path, name, content, words):
    with pytest.raises(ValueError, match=words):
        table_of(tmp_path, content, name)


def test_json_lines_may_have_a_bom_blank_lines_and_uneven_keys(tmp_path):
    table = table_of(tmp_path, '\ufeff{"a": 1}\r\n\r\n{"text": "x\u2028y"}', "in.jsonl")
    assert (table.keys, cells(table)) == (["a", "text"], [(1,), ("x\u2028y",)])


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path, name):
    formulas, others = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =A1", "\tx"], ["-5", "+1.5e3", "a=b"]
    source = table_of(tmp_path, "=head\nx\n", wanted=())
    with write_table(tmp_path / name, source, ["n"]) as write:
        for text in formulas + others:
            write({"=head": text}, [-0.5])
    with (tmp_path / name).open(newline="") as file:
        written = list(csv.reader(file, delimiter="," if name == "out.csv" else "\t"))
    assert [row[0] for row in written] == ["'=head", *(f"'{text}" for text in formulas), *others]
    assert {row[1] for row in written[1:]} == {"-0.5"}
