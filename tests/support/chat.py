"""A scripted chat server's replies."""

import json
import math
import re

from tests.support.server import http


def prompt_of(request):
    content = request.json["messages"][-1]["content"]
    return content if isinstance(content, str) else content[0]["text"]


def options_of(request):
    return dict(re.findall(r"^([A-Z])\. (.*)$", prompt_of(request).split("Data:")[0], re.M))


def completion(text="A", alternatives=None, **more):
    choice = {"message": {"role": "assistant", "content": text}, "logprobs": None, **more}
    if alternatives is not None:
        top = [
            {"token": t, "logprob": math.log(p) if p else -9999} for t, p in alternatives.items()
        ]
        choice["logprobs"] = {"content": [{"token": text, "top_logprobs": top}]}
    usage = {"prompt_tokens": 50, "completion_tokens": 1}
    return http({"id": "c1", "model": "smol", "choices": [choice], "usage": usage})


def chat(request, wanted="", has_logprobs=True):
    """Gives 0.8 to the first option whose text matches `wanted`, and 0.2 to another."""
    options = options_of(request)
    best = next(letter for letter, text in options.items() if re.search(wanted, text))
    shares = {best: 0.8, next(letter for letter in options if letter != best): 0.2}
    if request.json.get("logprobs"):
        return completion(best, shares if has_logprobs else None)
    return completion(f"Here it is:\n```json\n{json.dumps(shares)}\n```")


def complaint(message, status=400):
    return http({"error": {"message": message, "type": "invalid_request_error"}}, status)
