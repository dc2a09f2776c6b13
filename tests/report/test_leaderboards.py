from types import SimpleNamespace

from pointflow.report.leaderboards import Entry, leaderboards


def entry(name, classes, accuracy):
    settings = {"dataset": "d", "task": "classification"}
    card = SimpleNamespace(name=name, settings=settings, facts={"classes": classes})
    return Entry(None, card, SimpleNamespace(headline="accuracy", mean={"accuracy": accuracy}))


def test_a_model_of_fewer_classes_is_not_ranked_among_the_others():
    entries = [entry("weak", "abc", 0.5), entry("easy", "ab", 0.9), entry("strong", "abc", 0.7)]
    ranked = [[each.card.name for each in board.entries] for board in leaderboards(entries)]
    assert ranked == [["strong", "weak"], ["easy"]]
