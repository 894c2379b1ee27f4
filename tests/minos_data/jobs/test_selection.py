import pytest

from minos_data._jobs.selection import Selection
from minos_data._tables.memory import DictsTable


@pytest.mark.parametrize("count", [1, 7, 64, 1000])
def test_a_smaller_sample_is_part_of_a_larger_and_both_come_from_all_over(count):
    table, earlier = DictsTable({"n": n} for n in range(count)), set()
    for size in sorted({0, 1, 5, count // 3, count // 2, count - 1} & set(range(count))):
        chosen = {row["n"] for row in Selection(table, "n", sample=size).cells()}
        assert (len(chosen), chosen >= earlier) == (size, True)
        assert size < 16 or {n * 4 // count for n in chosen} == {0, 1, 2, 3}
        earlier = chosen
