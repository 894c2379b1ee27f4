"""A column that is only copied keeps its values, and what cannot be written costs no request."""

import csv
import random
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from python_calamine import load_workbook

from minos_client import Client
from minos_core import QuestionSet, choice, noul
from minos_data import TableError, evaluate_file, measure, plan
from tests.support.programs import public_data, python

URGENT = QuestionSet({"urgent": noul("Urgent?")})


@pytest.fixture
def run(hosted, tmp_path):
    def run(source, output="out.csv", questions=URGENT, **options):
        with Client() as client:
            evaluate_file(
                client, questions, source, tmp_path / output, **{"column": "text", **options}
            )
        if output.endswith(".csv"):
            with (tmp_path / output).open(encoding="utf-8", newline="") as file:
                return list(csv.DictReader(file))
        return tmp_path / output

    return run


def sent(server):
    return sorted(request.json["state"] for request in server.requests)


def _numbers(draw, count, bits):
    edges = [None, 0, -(2 ** (bits - 1)) + 1, 2 ** (bits - 1) - 1]
    values = [draw.choice([*edges, draw.getrandbits(bits - 1)]) for _ in range(count)]
    return pa.array(values, getattr(pa, f"int{bits}")())


def _column(draw, count, depth=0):
    def some(*values):
        return [draw.choice([None, *values]) for _ in range(count)]

    def lists(build):
        ends = sorted(draw.randrange(count + 1) for _ in range(count))
        return build(pa.array([0, *ends], pa.int32()), _column(draw, count, depth + 1))

    zone = draw.choice([None, "UTC", "Asia/Kolkata"])
    makers = [
        lambda: _numbers(draw, count, draw.choice([8, 16, 32, 64])),
        lambda: _numbers(draw, count, 64).view(pa.uint64()),
        lambda: _numbers(draw, count, 32).view(pa.date32()),
        lambda: _numbers(draw, count, 64).view(pa.timestamp(draw.choice(["ms", "us", "ns"]), zone)),
        lambda: _numbers(draw, count, 64).view(pa.duration(draw.choice(["s", "ns"]))),
        lambda: pa.array(some(1, 86_399_999_999_999), pa.time64("ns")),
        lambda: pa.array(
            some(0.1, float("inf"), 1e-300), draw.choice([pa.float32(), pa.float64()])
        ),
        lambda: pa.array(some(Decimal("1.10"), Decimal("9" * 40)), pa.decimal256(50, 2)),
        lambda: pa.array(some(b"\xff\0", b"ab"), draw.choice([pa.binary(), pa.binary(2)])),
        lambda: pa.array(some(b"text"), pa.binary()),
        lambda: pa.array(some("=1+1", "", "é"), draw.choice([pa.string(), pa.large_string()])),
        lambda: pa.array(some(True, False), pa.bool_()),
    ]
    if depth == 0:
        makers.append(lambda: pa.array(some("b", "a"), pa.string()).dictionary_encode())
        makers.append(lambda: pa.nulls(count))
    if depth < 2:
        keys = pa.array(map(str, range(count)))
        makers.append(lambda: lists(pa.ListArray.from_arrays))
        makers.append(lambda: lists(lambda ends, items: pa.MapArray.from_arrays(ends, keys, items)))
        makers.append(lambda: pa.StructArray.from_arrays([_column(draw, count, depth + 1)], ["x"]))
    return draw.choice(makers)()


@pytest.mark.parametrize("seed", range(4))
def test_parquet_comes_back_equal_through_the_command(hosted, tmp_path, seed):
    draw, count = random.Random(seed), 4200 if seed == 0 else 30
    columns = {f"c{number}": _column(draw, count) for number in range(10 if seed == 0 else 60)}
    table = pa.table({"text": [f"row {n % 7}" for n in range(count)], **columns})
    table = table.append_column(pa.field("id", pa.int64(), False, {"k": "v"}), [range(count)])
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=count // 3)
    (tmp_path / "q.toml").write_text('[urgent]\ntype = "noul"\ninstructions = "Urgent?"')
    arguments = ["run", "q.toml", "in.parquet", "-o", "out.parquet", "--column", "text"]
    sample = ["--sample", 9] if seed == 1 else []
    python("-m", "minos_cli", *arguments, *sample, cwd=tmp_path)
    given, written = (pq.read_table(tmp_path / name) for name in ("in.parquet", "out.parquet"))
    assert written.num_rows == (9 if seed == 1 else count)
    given = given.take(written["id"])
    for field in given.schema:
        assert written.schema.field(field.name).equals(field, check_metadata=True)
        plain = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        assert written[field.name].cast(plain) == given[field.name].cast(plain), field


def test_sparks_last_day_is_kept(run):
    source = public_data("inputs/spark-dates.parquet")
    assert run(source)[1]["valid_until"].startswith("9999-12-31")
    assert pq.read_table(run(source, "o.parquet"))["valid_until"][1].as_py().year == 9999


def test_impalas_nanoseconds_are_kept(run, tmp_path):
    table = pa.table({"text": ["a"], "at": pa.array([1_700_000_000_123_456_789], "timestamp[ns]")})
    pq.write_table(table, tmp_path / "in.parquet", use_deprecated_int96_timestamps=True)
    assert pq.read_table(run(tmp_path / "in.parquet", "o.parquet"))["at"] == table["at"]


def test_a_date_that_python_lacks_is_copied_or_named(run, hosted):
    source = public_data("inputs/far-date.parquet")
    for output, column in (("o.csv", "text"), ("o.parquet", None), ("o.parquet", "ends")):
        with pytest.raises(TableError, match=r"column 'ends' cannot be read .*out of range"):
            run(source, output, column=column, all_columns=column is None)
    assert not hosted.requests
    assert pq.read_table(run(source, "o.parquet"))["ends"] == pq.read_table(source)["ends"]


def test_text_stored_as_bytes_is_read(run, hosted, tmp_path):
    assert run(public_data("inputs/binary-text.parquet"))[1]["text"] == "I cannot log in"
    pq.write_table(pa.table({"text": [b"caf\xe9", "café".encode()]}), tmp_path / "in.parquet")
    errors = [row["error"] for row in run(tmp_path / "in.parquet")]
    assert ("not UTF-8" in errors[0], errors[1]) == (True, "")
    assert sent(hosted) == ["I cannot log in", "The invoice is missing", "café"]


def test_damage_late_in_a_parquet_file_costs_no_request(run, hosted, tmp_path):
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"text": map(str, range(9000))}), path, row_group_size=3000)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(2).column(0).data_page_offset)
        file.write(b"\xff" * 64)
    with pytest.raises(TableError, match="cannot be read as Parquet"):
        run(path)
    assert not hosted.requests


def test_the_first_visible_sheet_is_read(run):
    assert [row["id"] for row in run(public_data("inputs/hidden-first-sheet.xlsx"))] == ["7", "8"]


@pytest.mark.parametrize("cover", [[], ["Support tickets, 2026"]])
def test_a_cover_sheet_is_refused_with_the_names_of_the_others(run, tmp_path, cover):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        book.add_worksheet("Cover").write_column(0, 0, cover)
        book.add_worksheet("Data").write_column(0, 0, ["text", "a"])
    with pytest.raises(TableError, match=r"also has 'Data'.*sheet='Data'"):
        run(tmp_path / "in.xlsx")


def test_error_cells_keep_their_text_and_their_row(run):
    rows = run(public_data("inputs/error-cells.xlsx"))
    assert [row["share"] for row in rows] == ["#DIV/0!", "#N/A", "0.5"]


def test_a_lookup_that_found_no_label_is_no_label(hosted):
    table = [{"text": "a", "want": "yes"}, {"text": "b", "want": "#N/A"}]
    with Client() as client:
        report = measure(client, URGENT, table, column="text", labels={"urgent": "want"})
    assert report.questions["urgent"].unlabelled == 1


def test_an_untidy_archive_is_read_and_another_file_is_refused(run, tmp_path):
    assert run(public_data("inputs/zip-times.xlsx"))
    with zipfile.ZipFile(tmp_path / "in.xlsx", "w") as archive:
        archive.writestr("notes.txt", "hello")
    with pytest.raises(TableError, match="save it again"):
        run(tmp_path / "in.xlsx")


def test_excels_own_types_come_back(run, tmp_path):
    cells = {
        "yyyy-mm-dd": [date(2026, 1, 2), date(9999, 12, 31)],
        "yyyy-mm-dd hh:mm:ss": [datetime(2026, 1, 2, 3, 4, 5), date(2026, 1, 3)],
        "hh:mm:ss": [time(12, 30), time(0, 0, 1)],
        "[h]:mm:ss": [timedelta(hours=30), timedelta(minutes=5)],
        "General": [True, False],
        "0.00": [0.1, 7],
    }
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["text", "a", "b"])
        for number, (style, values) in enumerate(cells.items(), 1):
            sheet.write(0, number, f"c{number}")
            sheet.write_column(1, number, values, book.add_format({"num_format": style}))
    rows = load_workbook(run(tmp_path / "in.xlsx", "o.xlsx")).get_sheet_by_index(0).to_python()
    assert [list(column) for column in zip(*rows[1:], strict=True)][1:7] == list(cells.values())
    cells["yyyy-mm-dd hh:mm:ss"][1] = datetime(2026, 1, 3)
    stored = pq.read_table(run(tmp_path / "in.xlsx", "o.parquet")).to_pydict()
    assert list(stored.values())[1:7] == list(cells.values())


@pytest.mark.parametrize(
    ("cell", "option", "output", "encoding", "problem"),
    [
        ("x" * 40_000, "b", "o.xlsx", "utf-8", "line 302: a cell has more than 32,767"),
        ("ł", "b", "o.csv", "cp1252", "line 302: cp1252 cannot hold the character 'ł'"),
        ("x", "zły", "o.csv", "cp1252", "the answers, cp1252 cannot hold"),
    ],
    ids=["long cell", "cell", "option"],
)
def test_what_the_output_cannot_hold_is_refused_first(
    run, hosted, tmp_path, cell, option, output, encoding, problem
):
    source, questions = tmp_path / "in.csv", QuestionSet({"q": choice("?", ["a", option])})
    lines = [f"{number},," for number in range(300)]
    source.write_text("\n".join(["text,note,want", *lines, f"last,{cell},a"]), encoding="utf-8")
    with pytest.raises(TableError, match=problem):
        run(source, output, questions, output_encoding=encoding)
    with Client() as client, pytest.raises(TableError, match=problem):
        plan(client, questions, source, output, column="text", output_encoding=encoding)
    if output == "o.xlsx":
        with Client() as client, pytest.raises(TableError, match=problem):
            measure(
                client,
                questions,
                source,
                labels={"q": "want"},
                column="text",
                mistakes=tmp_path / output,
            )
    assert not hosted.requests
