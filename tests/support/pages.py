"""The examples on a page of the manual."""

import re


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    return re.findall(r"\bminos (.*)", "".join(blocks(page, "sh")).replace("\\\n", ""))
