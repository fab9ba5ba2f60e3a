"""The report of a study whose names are hostile, in a real browser."""

import csv
import shutil

import pandas as pd
import pytest
from helpers import make_study, run
from PIL import Image
from playwright.sync_api import sync_playwright

from histotailor.slides import Slide
from histotailor.spreadsheet import read_csv, write_csv
from histotailor.study import paths

CLASSES = ["<script>alert(1)</script>", "=1+1", "$\\frac{$", "NA"]


def images(phantom, folder, labels):
    with Slide(phantom / "slides/synthetic-000.tif") as slide:
        for number in range(len(labels)):
            Image.fromarray(slide.read(150 + number % 11 * 55, 150 + number // 11 * 55, 128, 32)).save(
                folder / f"<img src=x>{number}.png"
            )
    rows = pd.DataFrame(
        {"path": [f"<img src=x>{number}.png" for number in range(len(labels))], "label": labels}
    )
    return rows.assign(patient=[f"@p{number % 13}" for number in rows.index])


@pytest.fixture(scope="module")
def study(phantom, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    table = images(phantom, folder, CLASSES * 26)
    table.assign(site="</table>+x", **{"=scanner": ["-old", "<b>new"] * 52}).to_csv(
        folder / "labels.csv", index=False
    )
    make_study(folder, "cohort.labels=labels.csv", "protocols=[linear]", "budgets=[100%, 30]")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run()
        run("report")
    return folder


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_asks_for_nothing_runs_nothing_and_shows_names_as_text(study):
    requests, events = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page = browser.new_context(offline=True).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "dialog", "pageerror"):
            page.on(event, lambda what: events.append(what))
        page.goto((study / paths.REPORT).as_uri())
        text, first = page.inner_text("body"), page.inner_text("h2")
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        scripts = page.locator("script").count()
        overflows = page.evaluate("document.documentElement.scrollWidth > innerWidth")
    assert [url for url in requests if not url.startswith("data:")] == [(study / paths.REPORT).as_uri()]
    assert (events, scripts, overflows) == ([], 0, False)
    assert len(widths) > 20 and min(widths) > 0
    assert "best" in first
    for name in (*CLASSES, "<img src=x>", "</table>+x", "=scanner: <b>new", "resized to 32 pixels"):
        assert name in text


def test_figures_are_saved_for_a_paper(study):
    names = {file.name for file in (study / paths.FIGURES).iterdir()}
    assert names >= {f"{name}.{kind}" for name in ("labels", "boxes", "confusion") for kind in ("svg", "pdf")}


def test_no_cell_of_any_table_is_a_formula(study):
    cells = [
        cell
        for file in study.glob("data/**/*.csv")
        for row in csv.reader(file.read_text().splitlines())
        for cell in row
    ]
    assert {"'=1+1", "'=scanner", "'-old", "'@p1"} <= set(cells)
    for cell in cells:
        if cell.startswith(("=", "+", "-", "@")):
            float(cell)


def test_a_table_reads_back_as_it_was_written(tmp_path):
    table = pd.DataFrame({"class": ["=1", "'=1", "'a", "NA", "007", "None"], "f1": -0.1})
    write_csv(table, tmp_path / "table.csv")
    pd.testing.assert_frame_equal(read_csv(tmp_path / "table.csv"), table)
