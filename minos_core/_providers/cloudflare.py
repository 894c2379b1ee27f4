"""Jev on Cloudflare, which wraps both the request and the reply."""

import os
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct

from minos_core._answers.response import Outcome
from minos_core._content.plain import encode
from minos_core._flow.effects import HttpResponse
from minos_core._providers.capabilities import Capabilities, override
from minos_core._providers.http import Profile
from minos_core._providers.replies import decode_or_none, json_body
from minos_core._providers.system_one import JEV_ON_TEXT, SystemOne
from minos_core._questions.question_set import QuestionSet

_ACCOUNT_VARIABLE = "CLOUDFLARE_ACCOUNT_ID"
_MAX_WRAPPERS = 2
# Cloudflare's own decision models take fewer questions, and images only in another form.
_OWN_MODELS = "@cf/"
_OWN_MODELS_LIMITS = {"max_questions": 64, "min_options": 2, "images": False}


class _Wrapper(Struct):
    result: Raw


class Cloudflare(SystemOne):
    """Jev on Cloudflare. The arguments not listed here are those of `SystemOne`.

    Args:
        account_id: The account that pays. By default `CLOUDFLARE_ACCOUNT_ID`.
        api_key: The account's API token. By default `CLOUDFLARE_API_TOKEN`.

    Raises:
        ValueError: There is no key or no account, or a setting is wrong.
    """

    _profile = Profile(
        name="cloudflare",
        base_url="https://api.cloudflare.com/client/v4",
        model="typesafe/jev",
        key_variable="CLOUDFLARE_API_TOKEN",
        capabilities=override(
            JEV_ON_TEXT,
            {"listing": False, "min_levels": 2, "images": True, "image_formats": {"png", "jpeg"}},
        ),
    )
    _state_field = "input"

    def __init__(
        self,
        *,
        account_id: str | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        model: str | None = None,
        path: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        capabilities: Capabilities | Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        if account_id is None:
            account_id = (os.environ if env is None else env).get(_ACCOUNT_VARIABLE)
        if model and model.startswith(_OWN_MODELS) and not isinstance(capabilities, Capabilities):
            capabilities = {**_OWN_MODELS_LIMITS, **(capabilities or {})}
        super().__init__(
            api_key=api_key,
            base_url=base_url,
            model=model,
            path=_path_for(account_id) if path is None else path,
            headers=headers,
            extra_body=extra_body,
            capabilities=capabilities,
            env=env,
        )

    def _encode_head(self, model: str | None) -> bytes:
        return super()._encode_head(model) + b'{"state":'

    def _encode_questions(self, questions: QuestionSet) -> bytes:
        # Its schema needs `instructions` in every question, and allows null.
        wire = {name: {"instructions": None, **each} for name, each in questions._wire().items()}
        return encode(wire) + b"}"  # which closes `input`

    def _raw_request(self, body: dict[str, Any]) -> bytes:
        outer = {name: body.pop(name) for name in ("model", *self._extra_body) if name in body}
        return encode({**outer, "input": body})

    def _read(self, questions: QuestionSet, reply: HttpResponse) -> Outcome | None:
        return super()._read(questions, self._unwrapped(reply))

    def _unwrapped(self, reply: HttpResponse) -> HttpResponse:
        """Replies have been seen inside two `result` objects, inside one, and unwrapped."""
        body = json_body(reply)
        for _ in range(_MAX_WRAPPERS):
            if (wrapper := decode_or_none(body, _Wrapper)) is not None:
                body = memoryview(wrapper.result)
        return HttpResponse(reply.status, reply.headers, body)

    def _advice_on_404(self) -> str:
        return "; check the account's id"


def _path_for(account_id: object) -> str:
    account = "" if account_id is None else str(account_id).strip()
    if not account:
        raise ValueError(f"no account: set {_ACCOUNT_VARIABLE}, or pass account_id")
    if not re.fullmatch(r"[A-Za-z0-9_-]+", account):
        raise ValueError("account_id may hold only letters, digits, hyphens and underscores")
    return f"/accounts/{account}/ai/run"
