import json
import os
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

from support.needs import needs
from support.reports import HOSTILE, plan_of

from schedopt.report.account import printable
from schedopt.report.page import notebook_html, page_html
from schedopt.report.panel import before_and_after

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,900",
    "--dump-dom",
]


class Parsed(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(source.encode().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text.append(data)


def test_the_page_treats_names_as_text():
    plan = plan_of(HOSTILE)
    page = Parsed(page_html(HOSTILE[0], before_and_after(plan, *HOSTILE[1:3]), 1000, [plan]))
    assert (page.tags.count("script"), page.tags.count("img"), page.tags.count("svg")) == (1, 0, 2)
    assert {f"because of {printable(name)}" for name in HOSTILE} < set(page.text)


def test_a_notebook_gets_the_account_the_chart_and_the_schedule_with_no_script():
    plan = plan_of(HOSTILE)
    fragment = Parsed(notebook_html(plan))
    assert {"script", "img", "html", "body"}.isdisjoint(fragment.tags)
    assert {"before: 12.0 MiB", "after: 5.0 MiB (2.4x less)", str(plan.schedule)} < set(fragment.text)


@needs("chromium")
def test_a_page_of_500_funcs_works_in_a_browser(tmp_path):
    plan = plan_of([*HOSTILE, *(f"stage_{index}" for index in range(len(HOSTILE), 500))])
    probe = Path(__file__).with_name("probe.js").read_text(encoding="utf-8")
    page = tmp_path / "page.html"
    page.write_text(page_html("big", before_and_after(plan), None, [plan]) + f"<script>{probe}</script>", "utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *FLAGS, *as_root, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    document = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout
    seen = json.loads(unquote(re.search("<body>(.*)</body>", document, re.DOTALL)[1]))

    assert (seen["labels"], seen["overlaps"]) == (1000, 0)
    assert seen["lowestLabel"] >= 10
    assert seen["overflow"] <= 0
    # A band and a bar light up in each of the two schedules.
    assert seen["hovered"] == dict.fromkeys([*map(printable, HOSTILE), "stage_8", "stage_9"], 4)
    assert seen["found"] == ["stage_499"]
    assert seen["copied"] == str(plan.schedule)
    assert seen["title"] == "big · schedopt"
    assert seen["fetched"] == 0
    assert [link for link in seen["outside"] if not link.startswith(("#", "data:"))] == []
