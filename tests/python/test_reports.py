import html.parser
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import twinrun
from support import graph, mlp, node, run, saved, scaled, with_weight, write

HOSTILE = "</title><script>document.write('ran')</script><img src=x onerror=alert(1)>\"'`|]]>&\x01"


class Page(html.parser.HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(content)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def chain(length, wrong=None, name="add"):
    nodes = [
        node("Add", [f"v{k}", "other" if k == wrong else "step"], [f"v{k + 1}"], f"{name}{k}") for k in range(length)
    ]
    constants = {"step": np.float32(0.25), "other": np.float32(0.5)}
    return graph([*nodes, node("Identity", [f"v{length}"], [name])], {"v0": [4, 8]}, [name], constants)


def hostile_files():
    run(
        "check",
        saved(chain(6, name=HOSTILE), "<b>.onnx"),
        saved(chain(6, 3, HOSTILE), "b.onnx"),
        "--html",
        "r.html",
        "--junit",
        "r.xml",
        "--markdown",
        "r.md",
        status=1,
    )


def test_page_leads_with_the_cause_and_has_every_figure():
    twinrun.check(mlp(), with_weight(mlp(), "w2", scaled(1.01)), html="r.html")
    page = Page(Path("r.html").read_text())
    body = page.text.rpartition("}")[2].strip()
    assert re.match('differs: ModelProto.*output "y" is off.*Gemm "gemm2"', body)
    assert page.tags.count("svg") == 4
    assert page.tags.count("circle") == 1
    assert "the inputs are random" in page.text
    assert not {"script", "link", "img"} & set(page.tags)
    assert "src" not in page.attributes


@pytest.mark.sanitize
def test_names_stay_text_in_every_form():
    hostile_files()
    page = Page(Path("r.html").read_text())
    assert not {"script", "img"} & set(page.tags)
    assert HOSTILE[:-1] in page.text
    assert HOSTILE[:-1] in ElementTree.parse("r.xml").find(".//failure").get("message")
    assert all(line.startswith("    ") for line in Path("r.md").read_text().splitlines() if "<script>" in line)


def test_inconclusive_is_an_error_in_junit():
    twinrun.check(lambda x: None, lambda x: None, np.ones(2), junit="r.xml")
    assert ElementTree.parse("r.xml").getroot()[0].get("errors") == "1"


def test_notebook_gets_the_page_in_a_frame():
    page = Page(twinrun.check(chain(3, name=HOSTILE), chain(3, 1, HOSTILE))._repr_html_())
    assert page.tags == ["iframe"]
    assert {"sandbox", "srcdoc"} <= page.attributes


def test_page_stays_small_at_five_thousand_nodes():
    report = twinrun.check(chain(5000), chain(5000, 3210), html="r.html")
    assert len(report.findings[0].levels) >= 5000
    assert len(Page(Path("r.html").read_text()).tags) < 1000


@pytest.mark.slow
def test_in_a_browser():
    browser = shutil.which("chromium")
    assert browser, "this test needs Chromium on PATH"
    hostile_files()
    run(
        "suite",
        write("s.toml", 'model = [{ reference = "<b>.onnx", targets = ["b.onnx", "onnxruntime"] }]'),
        "--html",
        "s.html",
        status=1,
    )
    for name in ("r", "s"):
        offline = [
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--disable-background-networking",
            "--disable-component-update",
        ]
        command = [
            browser,
            "--headless",
            "--no-sandbox",
            *offline,
            "--user-data-dir=profile",
            "--dump-dom",
            f"--screenshot={name}.png",
        ]
        page = Page(
            subprocess.run(
                [*command, Path(f"{name}.html").resolve().as_uri()],
                capture_output=True,
                text=True,
                check=True,
                timeout=120,
            ).stdout
        )
        assert not {"script", "img"} & set(page.tags)
        assert HOSTILE[:-1] in page.text
        assert page.tags.count("svg") == 4
        assert Path(f"{name}.png").stat().st_size > 10_000
