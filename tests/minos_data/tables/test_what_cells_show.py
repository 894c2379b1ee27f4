import json

import pandas as pd
import pytest
import xlsxwriter

from minos_client import Client
from minos_core import QuestionSet, noul
from minos_core.testing import FakeProvider
from minos_data import Progress, TableError, evaluate_file
from tests.support.programs import public_data


class Notes(Progress, list):
    note = list.append


def run(source, output="out.jsonl", **options):
    path = public_data(f"inputs/{source}") if isinstance(source, str) else source
    evaluate_file(
        Client(FakeProvider(q=0.9)), QuestionSet({"q": noul("?")}), path, output, **options
    )
    if output.endswith("jsonl"):
        with open(output, encoding="utf-8") as file:
            return list(map(json.loads, file))
    return pd.read_parquet(output)


def test_formulas_with_no_result_are_not_sent(tmp_path):
    with pytest.raises(TableError, match="the cell C2 has a formula with no saved result"):
        run("uncalculated-formulas.xlsx", column="text")
    with xlsxwriter.Workbook(path := tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["text", "zero", "known"])
        sheet.write_row(1, 0, ["Help", "=A2"])
        sheet.write_formula(1, 2, "=1+1", None, 2)
    with pytest.raises(TableError, match="the cell B2"):
        run(path, all_columns=True)
    [row] = run(path, column="text", progress=(notes := Notes([None])))
    assert (row["zero"], row["known"], "B2" in str(notes)) == (None, 2, True)


def test_a_merged_cell_is_in_every_row_that_it_spans():
    rows = run("merged-cells.xlsx", all_columns=True)
    assert [row["product"] for row in rows] == ["Toaster", "Toaster", "Toaster", "Fan"]


def test_a_named_index_is_a_column():
    assert [row["case_id"] for row in run("range-index.parquet", column="text")] == [501, 502]
    assert list(run("range-index.parquet", "out.parquet", column="text")["case_id"]) == [501, 502]


def test_a_text_file_with_a_delimiter_is_a_table():
    rows = run("tab-table.txt", column="text", delimiter="\t")
    assert (rows[0]["id"], rows[0]["text"]) == ("1", "The site is down")


@pytest.mark.parametrize(
    ("source", "option"),
    [
        ("tab-table.txt", {"quoting": "none"}),
        ("tab-table.txt", {"header_rows": 2}),
        ("stars.csv", {"sheet": "1"}),
        ("nan.jsonl", {"delimiter": ";"}),
        ("merged-cells.xlsx", {"encoding": "cp1252"}),
        ("range-index.parquet", {"header_rows": 0}),
    ],
)
def test_no_option_is_ignored(source, option):
    with pytest.raises(TableError, match="does not apply"):
        run(source, column="text", **option)


def test_the_advice_on_encodings_names_utf_16():
    with pytest.raises(TableError, match="utf-16"):
        run("utf16.csv", column="text")
