import pytest

from benchmarks.servers import Verdict
from minos_client import SqliteLedger
from minos_core import Budget, Price, standard_stages
from minos_core.internal import continue_budget
from tests.support.simulation import World


@pytest.mark.parametrize("has_ledger", [False, True])
@pytest.mark.parametrize("cap", [0.001, 1, 2])
def test_a_budget_goes_on_under_a_new_cap(has_ledger, cap):
    world, store = World(lambda *sent: Verdict(200, 0.1)), has_ledger and SqliteLedger("a.db")
    old, new = (Budget(most, price=Price(10, 0), store=store or None) for most in (1, cap))
    world.batch(3, stages=standard_stages(budget=old))
    world.run()
    spent = old.spent
    continue_budget(new, old)
    assert new.spent == spent > 0.001
    batch = world.batch(3, stages=standard_stages(budget=new))
    world.run()
    assert new.spent == pytest.approx(spent * (1 if cap < spent else 2))
    assert (batch.raised is not None or bool(batch.lost)) == (cap < spent)
