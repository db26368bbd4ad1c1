"""Reading a page as a parser does, and as a real browser does."""

import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
VOID = {"meta", "img", "br"}
HOSTILE = "<img src=x onerror=document.title='run'>\"'&amp;{{7*7}}"


class Element(HTMLParser):
    def __init__(self, tag="", attributes=()):
        super().__init__()
        self.tag, self.attributes, self.children = tag, dict(attributes), []
        self._open = [self]

    def handle_starttag(self, tag, attributes):
        self._open[-1].children.append(child := Element(tag, attributes))
        if tag not in VOID:
            self._open.append(child)

    def handle_endtag(self, tag):
        assert self._open.pop().tag == tag

    def handle_data(self, data):
        self._open[-1].children.append(data)

    @property
    def text(self):
        parts = (child if isinstance(child, str) else child.text for child in self.children)
        return " ".join(" ".join(parts).split())

    def all(self, *tags):
        for child in self.children:
            if isinstance(child, Element):
                if not tags or child.tag in tags:
                    yield child
                yield from child.all(*tags)

    def part(self, name):
        return next(each for each in self.all() if each.attributes.get("id") == name)

    def rows(self):
        """The cells of the first table's body."""
        body = next(self.all("tbody"))
        return [[cell.text for cell in row.all("th", "td")] for row in body.all("tr")]


def parse(page):
    root = Element()
    root.feed(page)
    return root


def assert_self_contained(page):
    assert len(list(page.all("script"))) == 1
    for element in page.all():
        assert not any(name.startswith("on") for name in element.attributes)
        for name in {"src", "href"} & set(element.attributes):
            assert element.attributes[name].startswith(("data:image/png", "#"))


def in_browser(page, script, folder):
    """What the function body `script` returns, once the page has loaded."""
    browser = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not browser:
        pytest.skip("needs Chromium")
    probe = f"""<script>addEventListener("load", () => {{
        const answer = JSON.stringify((() => {{ {script} }})());
        document.documentElement.replaceChildren(answer);
    }})</script>"""
    path = folder / "probed.html"
    path.write_text(page.replace("</body>", f"{probe}</body>"))
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    flags = [*FLAGS, *["--no-sandbox"] * as_root, f"--user-data-dir={folder / 'profile'}"]
    command = [browser, *flags, "--dump-dom", path.as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    return json.loads(parse(shown.stdout).text)
