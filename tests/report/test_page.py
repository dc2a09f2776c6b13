import re

import numpy as np
import pytest

from benchmarks.invented import invent, invented_exhibits
from pointflow.report import page
from pointflow.report.charts import charts
from pointflow.report.entries import Entry
from pointflow.report.exhibits import exhibits
from pointflow.report.leaderboards import leaderboards
from pointflow.report.summaries import summary_markdown
from pointflow.tasks.figures import Confusion
from tests.browser import drag, opened, pixels

NAMES = ["</script>", "<script>alert(1)", "<b>=1+1</b>", "$x$", "<!--", "&amp;", "%{x}", "2020"]


def test_a_page_takes_the_best_rows_exhibits_until_it_is_full(tmp_path, monkeypatch):
    large, entries = invented_exhibits(["a", "b"], 10_000), []  # 0.24 MB each
    for number in range(12):
        dataset = {"dataset": "other"} if number == 0 else {}
        folder = invent(tmp_path / f"e{number}", {0: number / 20}, shown=large, **dataset)
        entries.append(Entry.read(folder))
    monkeypatch.setattr(page, "plotting_library", str)
    monkeypatch.setattr(page, "PAGE_BYTES", 1_200_000)
    html = page.render_page(leaderboards(entries))
    assert 900_000 < len(html) < 1_200_000
    shown = [number for number in range(12) if f">e{number}</option>" in html]
    assert shown == [0, 9, 10, 11] and html.count("<tr data-experiment") == 12


def test_charts_and_classes_show_each_rows_own_scores(tmp_path):
    folders = invent(tmp_path / "a", {0: 0.25}, speed=900), invent(tmp_path / "b", {0: 0.81})
    [board] = leaderboards(map(Entry.read, folders))
    dots = [(row["name"], row["x"], row["y"]) for row in charts(board)[0]["rows"]]
    assert dots == [("b", 100, 0.81), ("a", 900, 0.25)]
    table = page.render_page([board]).partition('class="classes"')[2].partition("</table>")[0]
    # The classes' invented scores are the row's to the powers of 2 and 1.5.
    assert re.findall(r">([\d.]+)</td>", table) == ["65.6", "72.9", "6.2", "12.5"]


def test_a_large_confusion_matrix_keeps_its_most_confused_classes_with_truth_in_rows():
    counts = np.eye(50, dtype=int)
    counts[48, 49] = 7
    [chart] = exhibits([Confusion("", list(map(str, range(50))), counts)], []).figures
    assert len(chart["classes"]) == 40 and chart["classes"][-2:] == ["48", "49"]
    assert [row[-2:] for row in chart["counts"][-2:]] == [[1, 7], [0, 1]]
    assert chart["totals"][-2:] == [8, 1]


def test_exhibits_that_another_evaluation_left_are_not_shown(tmp_path):
    folder = invent(tmp_path / "a", {0: 0.5}, shown=invented_exhibits(["own", "b"], 9))
    assert '"name": "own"' in page.render_page(leaderboards([Entry.read(folder)]))
    invented_exhibits(["stale", "b"], 9).write(folder)
    html = page.render_page(leaderboards([Entry.read(folder)]))
    assert '"name": "stale"' not in html and html.count('"kind": "svg"') == 3


def test_a_published_score_shows_only_with_a_result_of_its_benchmark(tmp_path):
    entry = Entry.read(invent(tmp_path / "a", {0: 0.5}))
    for benchmark in (None, "S3DIS Area 5, every point, no voting"):
        entry.results.benchmark = benchmark
        for write in (page.render_page, summary_markdown):
            text = write(leaderboards([entry]))
            assert ("POSTECH-CVLab" in text) == bool(benchmark) and "Lai et al" not in text


@pytest.mark.slow
def test_the_report_works_offline_and_without_webgl_and_names_stay_text(tmp_path):
    new = invent(tmp_path / "<i>new", {0: 0.8, 1: 0.9}, NAMES, shown=invented_exhibits(NAMES, 500))
    old = invent(tmp_path / "old", {0: 0.5}, NAMES, speed=900, train={"lr": 0.5})
    html = page.render_page(leaderboards(map(Entry.read, [old, new])))
    (tmp_path / "index.html").write_bytes(html.encode())

    with opened(tmp_path / "index.html") as shown:
        shown.wait_for_selector("body[data-ready]")
        texts = lambda selector: shown.locator(selector).all_text_contents()  # noqa: E731
        assert texts(".advice strong") == ["Use <i>new."]
        assert texts("[data-metric=miou]") == ["85.0 ± 7.1", "50.0"]
        assert texts(".classes thead th")[1:] == texts(".own figure:first-child .xtick") == NAMES
        assert texts(".samples b") == NAMES[:4] and texts(".legend span")[:8] == NAMES
        assert shown.locator(".plot:has(.main-svg)").count() == 6

        truth, predicted, errors = shown.locator(".turnable").all()
        before = pixels(errors)
        assert len({pixels(truth), pixels(predicted), before}) == 3
        drag(truth)
        assert pixels(errors) != before
        truth.dblclick()
        assert pixels(errors) == before

        shown.get_by_role("button", name="inference").click()
        assert texts("[data-metric=inference_per_s]") == ["900", "100"]
        shown.set_viewport_size({"width": 380, "height": 700})
        shown.wait_for_function("() => document.documentElement.scrollWidth <= 380")
        shown.select_option("select", label="old")  # which has only its drawn figures
        assert shown.locator(".own img").count() == 3 and shown.locator(".worst").is_hidden()
