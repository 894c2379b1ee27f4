"""The sans-IO core of Minos: questions, answers, errors, effects, providers and stages."""

from minos_core._answers.response import DecisionResponse, Outcome, Source
from minos_core._answers.typed import Questions
from minos_core._batch.ranking import Ranked
from minos_core._chain.inner import Inner, Stage
from minos_core._content.image import Image
from minos_core._errors import (
    DecisionError,
    DecisionTimeoutError,
    DisposedError,
    ErrorKind,
    Failure,
    HttpError,
    InvalidQuestionsError,
    InvalidResponseError,
    NetworkError,
    OverloadedError,
    RateLimitedError,
    RefusedError,
    ServerError,
    UnauthorizedError,
    UnsupportedError,
    ValidationError,
)
from minos_core._flow.clock import Clock
from minos_core._flow.effects import (
    Effect,
    Flow,
    HttpResponse,
    Invoke,
    Send,
    Signal,
    Sleep,
    Spawn,
    Wait,
)
from minos_core._flow.faults import is_transient
from minos_core._flow.request import DecisionRequest
from minos_core._flow.runtime import Metadata, Runtime
from minos_core._flow.tasks import Task, gather
from minos_core._http.connection import HttpConnection
from minos_core._http.reader import ReplyReader
from minos_core._limiters.adaptive.limiter import Adaptive
from minos_core._limiters.concurrency import ConcurrencyLimit
from minos_core._limiters.queue import Limiter
from minos_core._limiters.rates import FixedWindow, SlidingWindow, TokenBucket
from minos_core._money.prices import Price
from minos_core._pipeline.pipeline import Pipeline
from minos_core._pipeline.recording.record import Record
from minos_core._pipeline.recording.shadow import Shadow
from minos_core._pipeline.routing.escalate import Escalate
from minos_core._pipeline.routing.fallback import Fallback
from minos_core._providers.base import Model, Provider
from minos_core._providers.capabilities import Capabilities
from minos_core._providers.chat.provider import Chat
from minos_core._providers.cloudflare import Cloudflare
from minos_core._providers.openai import OpenAI
from minos_core._providers.system_one import OpenRouter, SystemOne, TypeSafe, VllmSemanticRouter
from minos_core._providers.vercel import Vercel
from minos_core._questions.content import Criterion
from minos_core._questions.kinds import Box, Choice, Noul, Score, Tags
from minos_core._questions.question import Question, box, choice, noul, score, tags
from minos_core._questions.question_set import QuestionSet, QuestionWarning
from minos_core._stages.breaker import CircuitBreaker
from minos_core._stages.budget import Budget
from minos_core._stages.cache.stage import Cache
from minos_core._stages.cache.store import Store
from minos_core._stages.calibration.stage import Calibration
from minos_core._stages.hedge import Hedge
from minos_core._stages.logging import Logging
from minos_core._stages.long_texts.stage import SplitLong
from minos_core._stages.rate_limit import RateLimit
from minos_core._stages.retries import Retries
from minos_core._stages.rounds import Rounds
from minos_core._stages.standard import standard_stages
from minos_core._stages.telemetry.stage import Telemetry
from minos_core._support.settings import Limits
from minos_core._support.version import __version__
from minos_core._usage import Usage

__all__ = [
    "Adaptive",
    "Box",
    "Budget",
    "Cache",
    "Calibration",
    "Capabilities",
    "Chat",
    "Choice",
    "CircuitBreaker",
    "Clock",
    "Cloudflare",
    "ConcurrencyLimit",
    "Criterion",
    "DecisionError",
    "DecisionRequest",
    "DecisionResponse",
    "DecisionTimeoutError",
    "DisposedError",
    "Effect",
    "ErrorKind",
    "Escalate",
    "Failure",
    "Fallback",
    "FixedWindow",
    "Flow",
    "Hedge",
    "HttpConnection",
    "HttpError",
    "HttpResponse",
    "Image",
    "Inner",
    "InvalidQuestionsError",
    "InvalidResponseError",
    "Invoke",
    "Limiter",
    "Limits",
    "Logging",
    "Metadata",
    "Model",
    "NetworkError",
    "Noul",
    "OpenAI",
    "OpenRouter",
    "Outcome",
    "OverloadedError",
    "Pipeline",
    "Price",
    "Provider",
    "Question",
    "QuestionSet",
    "QuestionWarning",
    "Questions",
    "Ranked",
    "RateLimit",
    "RateLimitedError",
    "Record",
    "RefusedError",
    "ReplyReader",
    "Retries",
    "Rounds",
    "Runtime",
    "Score",
    "Send",
    "ServerError",
    "Shadow",
    "Signal",
    "Sleep",
    "SlidingWindow",
    "Source",
    "Spawn",
    "SplitLong",
    "Stage",
    "Store",
    "SystemOne",
    "Tags",
    "Task",
    "Telemetry",
    "TokenBucket",
    "TypeSafe",
    "UnauthorizedError",
    "UnsupportedError",
    "Usage",
    "ValidationError",
    "Vercel",
    "VllmSemanticRouter",
    "Wait",
    "__version__",
    "box",
    "choice",
    "gather",
    "is_transient",
    "noul",
    "score",
    "standard_stages",
    "tags",
]
