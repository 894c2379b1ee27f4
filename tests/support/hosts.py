"""Replies in the shapes of Jev's other hosts."""

import dataclasses
import json

from tests.support.server import echo, http


def cloudflare(request):
    inner = dataclasses.replace(request, body=json.dumps(request.json["input"]).encode())
    answered = json.loads(echo(inner).partition(b"\r\n\r\n")[2])
    return http({"result": {"state": "Completed", "result": answered}, "success": True})
