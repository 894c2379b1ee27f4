"""A failure as one line of text and an exit status."""

import shlex

from minos_cli._interrupts import INTERRUPTED
from minos_cli._options import HOW_TO_SPLIT
from minos_cli._terminal import CALL_FAILED, STOPPED, WRONG_INPUT, Stop
from minos_core import DecisionError, InvalidQuestionsError
from minos_core.authoring import fault_of
from minos_core.internal import is_too_large
from minos_data import TableError

EXPECTED_ERRORS = (Stop, ValueError, ModuleNotFoundError, DecisionError)


def describe_failure(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted", INTERRUPTED
    if isinstance(error, Stop):
        return error.args[0], error.args[1]
    if isinstance(error, TableError) and error.setting:
        flag = f"--{error.setting}".replace("_", "-").replace("--checkpoint", "--progress")
        example = shlex.quote(str(error.example))
        advice = f"with {flag}" if error.example is None else f"such as {flag} {example}"
        return f"{error.problem}, {advice}", WRONG_INPUT
    if not isinstance(error, DecisionError) or isinstance(error, InvalidQuestionsError):
        return str(error), WRONG_INPUT
    if error.code == "calibration_outdated":
        return f"stopped (calibration_outdated): {error.message}", STOPPED
    if fault_of(error).blame == "budget":
        return f"stopped: {error.message}", CALL_FAILED
    reference = f" [request {error.request_id}]" if error.request_id else ""
    advice = f"; to ask about it in parts, {HOW_TO_SPLIT}" if is_too_large(error) else ""
    return f"{error.kind}: {error}{reference}{advice}", CALL_FAILED
