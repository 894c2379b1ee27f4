"""A task for RQ or Celery. All the workers share one daily cap, and every call is recorded."""

from pathlib import Path

from minos_client import Client
from triage import Ticket

client = Client.from_config(Path(__file__).with_name("tasks.toml"))


def triage(text: str) -> dict:
    """With RQ, `queue.enqueue(triage, text)`. With Celery, `app.task(triage).delay(text)`."""
    return client.evaluate(Ticket, text).to_dict()
