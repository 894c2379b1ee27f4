import threading
import time
from concurrent.futures import ThreadPoolExecutor

from opentelemetry import metrics

from minos_core._telemetry.instruments import current_instruments


def test_threads_that_start_together_make_the_instruments_once(otel, monkeypatch):
    together, get_meter, asked = threading.Barrier(8, timeout=20), metrics.get_meter, []

    def slowly(*arguments):
        asked.append(arguments)
        time.sleep(0.05)
        return get_meter(*arguments)

    def first_call(_):
        together.wait()
        return current_instruments()

    monkeypatch.setattr(metrics, "get_meter", slowly)
    with ThreadPoolExecutor(8) as pool:
        made = set(pool.map(first_call, range(8)))
    assert (len(asked), made) == (1, {current_instruments()})
