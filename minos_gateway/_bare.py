"""Serves one provider, such as a local model, with no settings. Requests reach it unchanged."""

import sys

import msgspec
from starlette.requests import Request

from minos_client import AsyncClient
from minos_core import DecisionError, Provider
from minos_gateway._access import check_host
from minos_gateway._api import Api, Headers, cancel_on_disconnect, listing
from minos_gateway._bodies import is_multipart, read_body
from minos_gateway._replies import HttpError

_MAX_BODY = 1024 * 1024
_DAY = 86_400


class BareProvider(Api):
    def __init__(self, provider: Provider) -> None:
        super().__init__(AsyncClient(provider, retries=None, timeout=_DAY))

    def check_address(self, headers: Headers) -> None:
        check_host(headers)

    def on_reply(self, request: Request, status: int) -> None:
        print(request.method, ascii(request.scope["path"])[1:-1], status, file=sys.stderr)

    async def list_models(self, request: Request, headers: Headers, request_id: str) -> object:
        check_host(headers)
        return listing(await self.client.list_models())

    async def decide(self, request: Request, headers: Headers, request_id: str) -> object:
        check_host(headers)
        if is_multipart(headers):
            raise HttpError(415, "the local model takes no images, so send JSON and not multipart")
        body = await read_body(request, headers, _MAX_BODY)
        try:
            call = self.client.evaluate_raw(msgspec.json.decode(body))
            return await cancel_on_disconnect(call, request)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise HttpError(422, str(error)) from None
        except DecisionError as error:
            code = error.code or "invalid_request"
            raise HttpError(error.status or 422, error.message, code) from None
