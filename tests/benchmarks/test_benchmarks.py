import pytest

from tests.support.programs import need, python

pytest.importorskip("memray", reason="the benchmarks need Linux")

from benchmarks import allocations


@pytest.mark.slow
def test_every_timed_part_runs(tmp_path):
    need("nginx")
    parts = [
        "packing",
        "records",
        "hedging",
        "ledger",
        "calls",
        "layers",
        "startup",
        "in_memory",
        "gateway",
        "growth",
        "memory",
        "files",
    ]
    printed = python("-m", "benchmarks", *parts, "--quick", "--chart", tmp_path / "c.png").stdout
    assert printed.count("\n## ") == 20
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_jobs_run_beside_both_peers(tmp_path):
    printed = python("-m", "benchmarks", "jobs", "--quick", "--chart", tmp_path / "j.png").stdout
    assert printed.count("%, 0% |") == 4
    assert (tmp_path / "j.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_parts_for_files_and_labels_run_beside_their_peers():
    parts = "file_to_file", "front_ends", "calibration", "shares"
    assert python("-m", "benchmarks", *parts, "--quick").stdout.count("\n## ") == 7


def test_the_meter_sees_a_wasted_buffer():
    def wasteful():
        bytes(10_000)
        bytes(10_000)

    found = allocations.measure(wasteful)
    assert found == {
        "peak": pytest.approx(10_000, abs=200),
        "total": pytest.approx(20_000, abs=200),
    }


@pytest.mark.parametrize("kind", ["peak", "total"])
@pytest.mark.parametrize("name", allocations.BUDGETS)
def test_each_gate_fails_one_byte_past_its_budget(name, kind):
    measured = {scenario: {"peak": 100, "total": 100} for scenario in allocations.SCENARIOS}
    measured[name][kind] = allocations.allowed(name, kind, measured)
    assert [line for line in allocations.overruns(measured) if line.startswith(name)] == []
    measured[name][kind] += 1
    (line,) = allocations.overruns(measured)
    assert line.startswith(f"{name}: {kind} ")
