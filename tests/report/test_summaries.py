import csv
import io

import pytest
from markdown_it import MarkdownIt
from markupsafe import escape

from benchmarks.invented import invent
from pointflow.report import summaries
from pointflow.report.entries import Entry
from pointflow.report.leaderboards import leaderboards
from pointflow.stages.display import show_table


def boards_of(folder, classes=("a", "b")):
    return leaderboards([Entry.read(invent(folder, {0: 0.25, 1: 0.75}, classes))])


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", " =a", "\tb"])
def test_no_class_name_is_a_formula(tmp_path, name):
    boards = boards_of(tmp_path / "a", [name, 'x,"y"\n=z'])
    [summary], classes = rows(summaries.summary_csv(boards)), rows(summaries.classes_csv(boards))
    assert summary["weakest_class"] == f"'{name}"
    assert [each["class"] for each in classes] == [f"'{name}", 'x,"y"\n=z']
    assert (summary["miou"], summary["generated_data"]) == ("0.5", "True")
    assert float(summary["miou_deviation"]) == pytest.approx(0.125**0.5)
    assert float(classes[0]["value"]) == (0.25**2 + 0.75**2) / 2


@pytest.mark.parametrize("name", ["<script>", "a|b", "*a* `b` \\", "![a](b)", "&lt;", "$x$"])
def test_names_stay_text_in_markdown(tmp_path, name):
    text = summaries.summary_markdown(boards_of(tmp_path / "_a_", [name, "b"]))
    html = MarkdownIt().enable("table").render(text)
    assert f"<td>{escape(name)}</td>" in html and "<td>_a_</td>" in html
    assert "$x$" not in text and "(generated data)" in html


@pytest.mark.parametrize("width", [40, 60, 80, 200])
def test_the_table_fits_the_terminal(tmp_path, capsys, width):
    [board] = boards_of(tmp_path / ("long" * 20))
    header, cells = summaries.terminal_table(board, width)
    show_table("", header, cells)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= width and "50.0 ± 35.4" in lines[-1]
    assert ("peak memory" in header) == (width == 200)
