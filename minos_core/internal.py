"""What Minos's other packages need of the core. It is not public, and may change."""

from minos_core._batch.packing.fit import packed_tokens
from minos_core._http.parser import ResponseParser
from minos_core._limiters.shared import SharedBucket
from minos_core._pipeline.dry_run import DryRun
from minos_core._providers.registry import PROVIDERS
from minos_core._questions.options import key_of
from minos_core._support.extras import needs_extra
from minos_core._support.fork import now_and_after_fork

__all__ = [
    "PROVIDERS",
    "DryRun",
    "ResponseParser",
    "SharedBucket",
    "key_of",
    "needs_extra",
    "now_and_after_fork",
    "packed_tokens",
]
