"""Checks, without allocating, whether the app has installed OpenTelemetry providers.

The public getters cost microseconds and hundreds of bytes, so this module, and no other, reads
the private variables behind them. If the app has not imported OpenTelemetry, it has installed
nothing. If OpenTelemetry renames a variable, Minos assumes that a provider is installed. That is
slower, but no signal is lost.
"""

import sys

_imported = sys.modules.get  # bound once: Python 3.11 would allocate the method on each call
_RENAMED = object()


def tracer_token() -> object:
    """None without a tracer provider; otherwise a value that changes when the provider does."""
    module = _imported("opentelemetry.trace")
    return None if module is None else getattr(module, "_TRACER_PROVIDER", _RENAMED)


def meter_token() -> object:
    """As `tracer_token`, for the meter provider."""
    module = _imported("opentelemetry.metrics._internal")
    return None if module is None else getattr(module, "_METER_PROVIDER", _RENAMED)


def is_listening() -> bool:
    if _imported("opentelemetry") is None:
        return False
    return tracer_token() is not None or meter_token() is not None
