"""The cache's key. Stored entries depend on these exact bytes; docs/formats.md states them."""

from hashlib import sha256

from minos_core._chain.inner import Inner
from minos_core._content.plain import encode
from minos_core._errors import ValidationError
from minos_core._flow.request import DecisionRequest, state_json


def cache_key(request: DecisionRequest, inner: Inner) -> bytes | ValidationError:
    """The key under which `Cache` keeps the answer that `inner` gives to `request`.

    It covers `inner.identity`, the questions, the model, the state, the images and the tenant.

    Returns:
        32 bytes, or a `ValidationError` if the state cannot be encoded as JSON.
    """
    state = state_json(request, inner.runtime.limits.max_depth)
    if not isinstance(state, bytes):
        return state
    memo = request.questions._memo
    questions = memo.get("digest")
    if questions is None:
        questions = memo["digest"] = sha256(encode(request.questions._wire())).digest()
    # No separators are needed: digests have a fixed length, and JSON values delimit themselves.
    digest = sha256(inner.identity + questions + encode(request.model or inner.metadata.model))
    digest.update(state)
    for image in request.images:
        digest.update(image._digest)
    digest.update(request.call.tenant)
    return digest.digest()
