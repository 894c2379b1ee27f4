import csv
import gzip
from datetime import date

import pytest
import xlsxwriter

from minos_data._tables.reading import open_table
from minos_data._tables.table import MAX_LINE, Layout
from minos_data._tables.writing import write_table, write_whole
from tests.support.programs import public_data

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


def test_a_title_with_a_date_at_its_end_is_not_taken_for_the_header(tmp_path):
    with pytest.raises(ValueError, match="a title or the header"):
        table_of(tmp_path, "Report,,,2026-01-01\n\nid,text,x,y\n1,a,b,c\n", wanted=())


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
        ("in.jsonl", '[\n{"text": "a"}\n]\n', "if the file is one array, name it .json"),
        ("in.docx", "", "must end in .csv"),
        ("in.xlsx", "", "cannot be read as an Excel workbook"),
        ("in.parquet", "id", "cannot be read as Parquet"),
        ("in.json", '{"rows": []}', "one array"),
        ("in.json", '[{"a": 1},\n{"a": }]', "line 2: not JSON"),
        ("in.csv.gz", gzip.compress(CLEAN.encode())[:-9], "ended before"),
    ],
    ids=range(12),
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
    with write_table(tmp_path / name, source, {"n": float}) as write:
        for text in formulas + others:
            write({"=head": text}, [-0.5])
    with (tmp_path / name).open(newline="") as file:
        written = list(csv.reader(file, delimiter="," if name == "out.csv" else "\t"))
    assert [row[0] for row in written] == ["'=head", *(f"'{text}" for text in formulas), *others]
    assert {row[1] for row in written[1:]} == {"-0.5"}


@pytest.mark.parametrize("name", ["plain-quotes-merge.tsv", "plain-quote-first.tsv"])
def test_a_tsv_without_quoting_loses_no_row(name):
    path = public_data(f"inputs/{name}")
    with pytest.raises(ValueError, match=r"line 3: .*quoting='none'"):
        open_table(path, Layout())
    lines = path.read_text().splitlines()[1:]
    assert cells(open_table(path, Layout(quoting="none"))) == [(*row.split("\t"),) for row in lines]


def test_headers_of_other_heights_a_fence_and_a_bom(tmp_path):
    survey = open_table(public_data("inputs/three-header-rows.csv"), Layout(header_rows=3))
    assert (survey.keys, cells(survey)[0]) == (
        ["ResponseId", "Q1", "Q2"],
        ("R_1", "Parcel lost", "Yes"),
    )
    bare = table_of(tmp_path, CLEAN.partition("\n")[2], header_rows=0)
    assert (bare.keys, cells(bare)) == (["1", "2"], ROWS)
    assert cells(table_of(tmp_path, "Hi, you\nBye\n", header_rows=0)) == [("Hi, you",), ("Bye",)]
    assert cells(table_of(tmp_path, f"```csv\n{CLEAN}```\n")) == ROWS
    assert cells(table_of(tmp_path, '```json\n{"text": "a"}\n```', "in.jsonl")) == [("a",)]
    assert cells(table_of(tmp_path, '{"text": "a"}\n{"text": "b"}', "in.json")) == [("a",), ("b",)]
    assert (
        open_table(public_data("inputs/excel-bom.csv"), Layout(encoding="utf-8")).keys[0] == "text"
    )


TYPED = [
    {"zip": "007", "id": 2**62 + 1, "n": 1, "ok": True, "text": "=1+1", "on": date(2026, 1, 2)},
    {"zip": "<r>x</r>", "id": 5, "n": 2.5, "ok": None, "text": " a\r\nb ", "on": None},
]


@pytest.mark.parametrize("name", ["out.parquet", "out.xlsx"])
def test_types_leading_zeros_and_long_ids_survive(tmp_path, name):
    write_whole(tmp_path / name, open_table(TYPED, Layout()))
    write_whole(tmp_path / f"again-{name}", open_table(tmp_path / name, Layout()))
    found = [row for _, row in open_table(tmp_path / f"again-{name}", Layout()).rows()]
    too_long_for_excel = {"id": str(2**62 + 1)} if name.endswith("xlsx") else {}
    assert found == [TYPED[0] | too_long_for_excel, TYPED[1]]


def test_a_sheet_is_chosen_and_its_title_skipped(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        book.add_worksheet("Notes")
        sheet = book.add_worksheet("May")
        for line, row in {
            0: ["Tickets for May"],
            3: ["id", "text"],
            4: [1, "a"],
            6: [2, "b"],
        }.items():
            sheet.write_row(line, 1, row)
    for wanted in ((), ("text",)):
        table = open_table(tmp_path / "in.xlsx", Layout(sheet="may"), wanted)
        assert list(table.rows()) == [(5, {"id": 1, "text": "a"}), (7, {"id": 2, "text": "b"})]
    bare = open_table(tmp_path / "in.xlsx", Layout(sheet="2", header_line=5, header_rows=0))
    assert (bare.keys, cells(bare)) == (["1", "2"], [(1, "a"), (2, "b")])
    for sheet, words in (("June", "it has 'Notes', 'May'"), (None, "no header and no rows")):
        with pytest.raises(ValueError, match=words):
            open_table(tmp_path / "in.xlsx", Layout(sheet=sheet))


def test_what_is_loaded_whole_is_refused_by_its_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr("minos_data._tables.json_rows.MAX_ARRAY_BYTES", 5000)
    monkeypatch.setattr("minos_data._tables.excel.MAX_UNPACKED_BYTES", 30_000)
    for name in ("big.json.gz", "big.xlsx"):
        write_whole(tmp_path / name, open_table([{"text": "a" * 30_000}], Layout()))
        with pytest.raises(ValueError, match="unpacked"):
            open_table(tmp_path / name, Layout())
    with pytest.raises(ValueError, match="Excel cannot hold"):
        write_whole(tmp_path / "long.xlsx", open_table([{"text": "a" * 40_000}], Layout()))
