"""What the author of a provider, a stage, a limiter or a transport needs beyond `minos_core`."""

from minos_core._answers.merging import merge_outcomes
from minos_core._batch.batch import Batch
from minos_core._batch.depth import PackCheck
from minos_core._batch.pacer import Pacer
from minos_core._call import Call
from minos_core._chain.attempts import Attempt
from minos_core._chain.traits import Traits, wraps_stage
from minos_core._dry_run import DryRun
from minos_core._effects import finished
from minos_core._extras import needs_extra
from minos_core._faults import Fault, affects_every_call, fault_of
from minos_core._fork import now_and_after_fork
from minos_core._http.parser import ResponseParser
from minos_core._limiters.shared import SharedBucket
from minos_core._money.ledger import Claim, Ledger
from minos_core._pipeline import ViewOptions
from minos_core._providers.failures import error_from_reply
from minos_core._questions.content import as_text
from minos_core._questions.options import key_of
from minos_core._recording.decision import Decision, Sink
from minos_core._request import ServiceRequest
from minos_core._routing.route import Route
from minos_core._stages.cache.entry import dump_response, load_response
from minos_core._stages.cache.key import cache_key
from minos_core._tenants import TenantOptions

__all__ = [
    "Attempt",
    "Batch",
    "Call",
    "Claim",
    "Decision",
    "DryRun",
    "Fault",
    "Ledger",
    "Pacer",
    "PackCheck",
    "ResponseParser",
    "Route",
    "ServiceRequest",
    "SharedBucket",
    "Sink",
    "TenantOptions",
    "Traits",
    "ViewOptions",
    "affects_every_call",
    "as_text",
    "cache_key",
    "dump_response",
    "error_from_reply",
    "fault_of",
    "finished",
    "key_of",
    "load_response",
    "merge_outcomes",
    "needs_extra",
    "now_and_after_fork",
    "wraps_stage",
]
