from benchmarks.invented import invent
from pointflow.report.entries import Entry
from pointflow.runtime.tracking import names
from pointflow.runtime.tracking.outbox import Update


def test_a_class_keeps_its_key_in_a_run_that_left_another_unscored(tmp_path):
    entry = Entry.read(invent(tmp_path / "a", {0: 0.5}, ["beam", "door", "wall"]))
    del entry.results.seeds[0].per_class["beam"]
    scores = names.scores(Update(card=entry.card, status="FINISHED"), entry.results, "")
    keys = [each.key for each in scores if each.key.startswith("per_class/")]
    assert keys == ["per_class/01 door", "per_class/02 wall"]
