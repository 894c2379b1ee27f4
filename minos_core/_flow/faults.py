"""Classifies errors. Every retry, routing and batch policy uses this one table."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct, structs

from minos_core import _errors as errors
from minos_core._errors import DecisionError

# Minos's own codes.
BUDGET_EXCEEDED = "budget_exceeded"
NO_PRICE = "no_price"
NO_STORE = "no_store"  # a budget with no store was copied into another process
LEDGER_DAMAGED = "ledger_damaged"
LEDGER_UNREACHABLE = "ledger_unreachable"
CALIBRATION_OUTDATED = "calibration_outdated"
CIRCUIT_OPEN = "circuit_open"
CONNECT_FAILED = "connect_failed"  # so the request cannot have reached the provider
MODERATED = "moderated"
NOT_PACKED = "not_packed"  # a trial of packing that was not sent, because it cannot be packed
NOT_SENT = "not_sent"  # a timeout that the provider had no part in
PROVIDER_DOWN = "provider_down"
# Providers' codes for a wrong setup. Waiting does not help, and every state would fail.
MODEL_CODES = ("model_not_found", "model_required", "model_unavailable", CALIBRATION_OUTDATED)
_SETUP_CODES = (*MODEL_CODES, "insufficient_quota", "billing_error")
_SETUP_STATUSES = (301, 302, 307, 308, 402, 404, 405)


class Fault(Struct, frozen=True, gc=False):
    """What an error means.

    Attributes:
        blame: Whose fault it is.
            `request`: this state or these questions, so other rows may succeed.
            `provider`: it failed, or could not be reached.
            `rate_limit`: there were too many requests.
            `setup`: the key, the account, the model or the address, so every call would fail.
            `budget`: a `Budget` blocked the attempt.
            `client`: Minos sent nothing, because a circuit was open or the time ran out.
            `closed`: the client is closed.
        should_retry: Whether the same request may well succeed later.
        should_slow_down: Whether it was throttled, so that sending less often would help.
    """

    blame: Literal["request", "provider", "rate_limit", "setup", "budget", "client", "closed"]
    should_retry: bool = False
    should_slow_down: bool = False


def _code(*codes: str) -> Callable[[DecisionError], bool]:
    return lambda error: error.code in codes


def _kind(*kinds: type[DecisionError]) -> Callable[[DecisionError], bool]:
    return lambda error: isinstance(error, kinds)


def _has_setup_type(error: DecisionError) -> bool:
    """OpenAI's errors have a type as well as a code. Sometimes only the type shows the cause."""
    inner = error.detail.get("error") if isinstance(error.detail, dict) else None
    return isinstance(inner, dict) and inner.get("type") in _SETUP_CODES


def _names_an_unknown_model(error: DecisionError) -> bool:
    """TypeSafe has no code for an unknown model, so look at the message."""
    return error.code == "api_usage_error" and "model" in error.message.lower()


_SETUP, _REQUEST = Fault("setup"), Fault("request")
# The first rule that matches wins. The server's advice on retrying cannot override these:
_FIXED_RULES = (
    (_kind(errors.DisposedError), Fault("closed")),
    (_code(BUDGET_EXCEEDED, NO_PRICE, NO_STORE, LEDGER_DAMAGED), Fault("budget")),
    (_code(LEDGER_UNREACHABLE), Fault("budget", should_retry=True)),
    (_code(*_SETUP_CODES), _SETUP),
    (_has_setup_type, _SETUP),
)
# The server's advice on retrying overrides these:
_DEFAULT_RULES = (
    (_code(CIRCUIT_OPEN, NOT_SENT), Fault("client", should_retry=True)),
    (_kind(errors.RateLimitedError), Fault("rate_limit", should_retry=True, should_slow_down=True)),
    (_kind(errors.OverloadedError), Fault("provider", should_retry=True, should_slow_down=True)),
    (
        _kind(errors.ServerError, errors.NetworkError, errors.DecisionTimeoutError),
        Fault("provider", should_retry=True),
    ),
    (lambda error: error.status == 408, Fault("provider", should_retry=True)),
    (_code(MODERATED), _REQUEST),
    (
        _kind(errors.UnauthorizedError, errors.UnsupportedError, errors.InvalidQuestionsError),
        _SETUP,
    ),
    (lambda error: error.status in _SETUP_STATUSES, _SETUP),
    (_names_an_unknown_model, _SETUP),
)


def fault_of(error: DecisionError) -> Fault:
    """What `error` means: whose fault it is, whether to retry, and whether to slow down."""
    for matches, fault in _FIXED_RULES:
        if matches(error):
            return fault
    for matches, fault in _DEFAULT_RULES:
        if matches(error):
            return _with_advice(fault, error)
    return _with_advice(_REQUEST, error)


def _with_advice(fault: Fault, error: DecisionError) -> Fault:
    if error.should_retry is None or error.should_retry == fault.should_retry:
        return fault
    if error.should_retry:
        return Fault("request", should_retry=True)
    blame = "setup" if error.status in _SETUP_STATUSES else fault.blame
    return structs.replace(fault, blame=blame, should_retry=False, should_slow_down=False)


def is_transient(error: DecisionError) -> bool:
    """Whether the same request may well succeed later: what `Retries` retries by default.

    True for 408, 429, 5xx, network faults and timeouts, unless the server says that trying again
    is useless, or the quota or the budget is spent.
    """
    return fault_of(error).should_retry
