"""The logger, and the id and level of every event that Minos writes."""

import logging
from functools import cache
from logging import DEBUG, ERROR, INFO, WARNING

logger = logging.getLogger("minos")
logger.addHandler(logging.NullHandler())
is_logged = logger.isEnabledFor  # bound once: Python 3.11 would allocate the method on each call

_EVENTS = {
    "EvaluationSucceeded": (1001, DEBUG),
    "EvaluationFailed": (1002, WARNING),
    "AttemptRetrying": (1003, WARNING),
    "ModelsListed": (1004, DEBUG),
    "ModelsListFailed": (1005, WARNING),
    "UnexpectedException": (1006, ERROR),
    "CacheReadFailed": (1007, WARNING),
    "CacheWriteFailed": (1008, WARNING),
    "SharedLimiterFailed": (1100, WARNING),
    "FallingBack": (1101, WARNING),
    "EscalationFailed": (1102, WARNING),
    "WaitingForProvider": (1103, WARNING),
    "CircuitOpened": (1104, WARNING),
    "CircuitClosed": (1105, INFO),
    "CostUnknown": (1106, WARNING),
    "RecordsDropped": (1107, WARNING),
    "RecordWriteFailed": (1108, WARNING),
    "LedgerFailed": (1109, WARNING),
    "PackingChosen": (1110, INFO),
}


def emit(
    name: str,
    exception: BaseException | None = None,
    tenant: str | None = None,
    /,
    **fields: object,
) -> None:
    event_id, level = _EVENTS[name]
    if is_logged(level):
        if tenant is not None:
            fields["minos.tenant"] = tenant
        template, values = _template(name, *fields), tuple(fields.values())
        fields["event_id"], fields["event_name"] = event_id, name
        logger.log(level, template, *values, exc_info=exception, extra=fields)


@cache
def _template(name: str, *fields: str) -> str:
    return " ".join([name, *(f"{field}=%s" for field in fields)])


def unexpected_exception(operation: str, error: BaseException) -> None:
    emit("UnexpectedException", error, operation=operation)
