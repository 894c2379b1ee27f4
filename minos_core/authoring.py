"""What the author of a provider, a stage, a limiter or a transport needs beyond `minos_core`."""

from minos_core._batch.depth import PackCheck
from minos_core._chain.attempts import Attempt
from minos_core._chain.traits import Traits, wraps_stage
from minos_core._flow.call import Call
from minos_core._flow.effects import finished
from minos_core._flow.faults import Fault, fault_of
from minos_core._flow.merging import merge_outcomes
from minos_core._flow.request import ServiceRequest
from minos_core._money.ledger import Claim, Ledger
from minos_core._pipeline.batch import Batch
from minos_core._pipeline.pipeline import ViewOptions
from minos_core._pipeline.recording.decision import Decision, Sink
from minos_core._pipeline.routing.route import Route
from minos_core._pipeline.tenants import TenantOptions
from minos_core._providers.failures import error_from_reply
from minos_core._questions.content import as_text
from minos_core._stages.cache.entry import dump_response, load_response
from minos_core._stages.cache.key import cache_key

__all__ = [
    "Attempt",
    "Batch",
    "Call",
    "Claim",
    "Decision",
    "Fault",
    "Ledger",
    "PackCheck",
    "Route",
    "ServiceRequest",
    "Sink",
    "TenantOptions",
    "Traits",
    "ViewOptions",
    "as_text",
    "cache_key",
    "dump_response",
    "error_from_reply",
    "fault_of",
    "finished",
    "load_response",
    "merge_outcomes",
    "wraps_stage",
]
