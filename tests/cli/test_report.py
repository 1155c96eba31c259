import csv
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np

import hdphmm as package

HEADINGS = ["Segmentation", "States", "Convergence", "Predictive checks", "Data and settings"]


class Page(HTMLParser):
    """The report's elements, and its pieces of text by the element that they follow."""

    def __init__(self):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(Path("out/report.html").read_text("utf-8"))

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, text):
        self.texts.append((self.elements[-1][0] if self.elements else "", text))

    def text_of(self, name):
        return [text for own, text in self.texts if own == name]


def test_the_report_is_whole_and_users_text_stays_text(fit, river, truth):
    name, symbols = '=<script>alert("$x^$")</script>', np.array(["=1+1", r"<i>$\nope$ &amp;"])
    file = "a&b $1_$.csv" if sys.platform == "win32" else "<i>a&b $1_$.csv"
    sites = np.repeat(["@<i>up", "=down\x1b[2J"], 60)
    river.rename(columns={"flow": name}).assign(sky=symbols[truth], **{"+site": sites}).to_csv(
        file, index=False
    )
    status, out, err = fit(file, "--columns", "2,sky", "--sequence", "+site", report=True)
    assert status == 0 and "lacks" not in err and "\x1b" not in out, err
    page = Page()
    assert page.text_of("h2") == HEADINGS and page.text_of("h1") == [f"Regimes of {file}"]
    assert not {"script", "i", "link", "iframe"} & {name for name, _ in page.elements}
    assert "@<i>up" in page.text_of("td") and any(name in text for text in page.text_of("th"))
    assert "2 regimes" in page.text_of("b") and "Not shown to have converged" in page.text_of("b")
    links = [value for _, own in page.elements for key, value in own.items() if key in ("src", "href")]
    assert sum(link.startswith("data:image/png") for link in links) == 4
    assert all(link.startswith(("data:", "#")) for link in links)
    cells = {
        cell
        for path in Path("out").glob("*.csv")
        for row in csv.reader(path.read_text("utf-8").splitlines())
        for cell in row
    }
    assert {"'+site", "'@<i>up"} <= cells and not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


def test_a_section_that_fails_says_so_and_the_rest_is_kept(fit, river, monkeypatch):
    def refuse(_):
        raise package.ModelError("There is too little <data>.")

    monkeypatch.setattr(package.Posterior, "check", refuse)
    status, out, err = fit("river.csv", report=True)
    assert status == 0 and "2 regimes" in out and "lacks its section 'Predictive checks'" in err
    assert Page().text_of("h2") == HEADINGS
    assert "This could not be made. There is too little <data>." in Page().text_of("p")


def test_two_rows_get_a_whole_report(fit):
    Path("two.csv").write_text("x\n1.5\n2.7\n")
    status, _, err = fit("two.csv", report=True)
    assert status == 0 and "lacks" not in err and "no end" in Page().text_of("td")
