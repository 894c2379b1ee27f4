"""What Minos's other packages need of the core. It is not public, and may change."""

from minos_core._answers.response import sources_of
from minos_core._answers.tags import gather_tags
from minos_core._batch.packing.fit import can_pack, packed_tokens
from minos_core._batch.provider import TEST_STATE
from minos_core._batch.row import Answered
from minos_core._chain.preview import Preview
from minos_core._chain.traits import all_stages, max_depth_of, routes_of, traits_of, unwrapped
from minos_core._content.plain import encode_state
from minos_core._http.parser import ResponseParser
from minos_core._limiters.shared import SharedBucket
from minos_core._money.periods import span_at
from minos_core._pipeline.dry_run import DryRun
from minos_core._providers.failures import is_too_large
from minos_core._providers.registry import PROVIDERS
from minos_core._questions.kinds import mistaken_cutoff
from minos_core._questions.options import key_of
from minos_core._questions.question_set import as_sent, unchecked_set
from minos_core._questions.tag_nouls import noul_names
from minos_core._stages.budget import continue_budget
from minos_core._stages.cache.entry import dump_without_ids
from minos_core._stages.calibration.correction import Correction, distribution_of, wording_of
from minos_core._stages.calibration.stage import (
    corrections_for,
    for_any_questions,
    has_corrected,
    variant_of,
)
from minos_core._support.extras import needs_extra
from minos_core._support.fork import is_task_worker, now_and_after_fork

__all__ = [
    "PROVIDERS",
    "TEST_STATE",
    "Answered",
    "Correction",
    "DryRun",
    "Preview",
    "ResponseParser",
    "SharedBucket",
    "all_stages",
    "as_sent",
    "can_pack",
    "continue_budget",
    "corrections_for",
    "distribution_of",
    "dump_without_ids",
    "encode_state",
    "for_any_questions",
    "gather_tags",
    "has_corrected",
    "is_task_worker",
    "is_too_large",
    "key_of",
    "max_depth_of",
    "mistaken_cutoff",
    "needs_extra",
    "noul_names",
    "now_and_after_fork",
    "packed_tokens",
    "routes_of",
    "sources_of",
    "span_at",
    "traits_of",
    "unchecked_set",
    "unwrapped",
    "variant_of",
    "wording_of",
]
