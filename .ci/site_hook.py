"""Puts the files that the manual links to, outside docs/, on the site too."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
_OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)\)")


def on_files(files, config):
    pages = (page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    for name in {name for text in pages for name in _OUTSIDE.findall(text)}:
        # As .txt, so that a browser shows it.
        files.append(File.generated(config, f"{name}.txt", abs_src_path=str(ROOT / name)))


def on_page_markdown(markdown, **more):
    return _OUTSIDE.sub(r"](\1.txt)", markdown)
