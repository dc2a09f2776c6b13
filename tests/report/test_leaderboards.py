import pytest

from benchmarks.invented import invent
from pointflow.report.advice import advise
from pointflow.report.entries import Entry
from pointflow.report.leaderboards import leaderboards


@pytest.fixture
def add(tmp_path):
    return lambda name, *arguments, **more: Entry.read(invent(tmp_path / name, *arguments, **more))


def ranked(*entries):
    return [[group.name for group in board.groups] for board in leaderboards(entries)]


def test_only_models_of_the_same_classes_and_data_are_ranked_together(add):
    weak, strong = add("weak", {0: 0.5}, "abc"), add("strong", {0: 0.7}, "abc")
    stale = add("stale", {0: 0.8}, "abc")
    stale.card.provenance["data_hash"] = "1234abcd5678"
    entries = [weak, add("easy", {0: 0.9}, "ab"), strong, stale]
    assert ranked(*entries) == [["strong", "weak"], ["easy"], ["stale"]]
    assert leaderboards(entries)[2].title.endswith("3 classes, data 1234abcd")


def test_scores_of_different_test_samples_are_not_ranked_together(add):
    folds = add("folds", {0: 0.9, 1: 0.8}, cross_validate=True)
    zero_shot = [add(name, {0: 0.5}, "abcd") for name in ("two unseen", "one unseen")]
    for entry, seen in zip(zero_shot, (2, 3), strict=True):
        entry.card.facts["seen"] = seen
    entries = [folds, add("area", {0: 0.6}), *zero_shot]
    assert ranked(*entries) == [["folds"], ["area"], ["two unseen"], ["one unseen"]]
    problems = [board.problem.partition("classes")[2] for board in leaderboards(entries)]
    assert problems == [", cross-validated", "", ", unseen: c, d", ", unseen: d"]


def test_experiments_that_differ_only_in_seed_share_a_row(add):
    [board] = leaderboards([add("a", {0: 0.5, 1: 0.6}, speed=100), add("b", {7: 1.0}, speed=200)])
    [group] = board.groups
    assert group.name == "a + b" and len(group.runs) == 3
    # Of the three seeds, and not of the two experiments: the deviation is the root of 0.07.
    assert board.scores[0].cells[0].text == "70.0 ± 26.5"
    assert group.costs.inference_per_s == 150
    assert group.curve("validation/miou")[50] == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("seed", "settings"), [(0, {}), (1, {"train": {"lr": 0.5}}), (1, {"evaluate": {"votes": 3}})]
)
def test_a_repeated_seed_or_another_setting_has_its_own_row(add, seed, settings):
    assert ranked(add("a", {0: 0.6}), add("b", {seed: 0.5}, **settings)) == [["a", "b"]]


@pytest.mark.parametrize("other", ["code", "word vectors", "old protocol", "no training"])
def test_what_differs_outside_the_settings_is_not_grouped(add, other):
    epochs = 0 if other == "no training" else 1
    a, b = (add(name, {n: 1 - n / 2}, train={"epochs": epochs}) for n, name in enumerate("ab"))
    if other == "code":
        b.card.provenance["source_hash"] = "edited"
    if other == "word vectors":
        b.card.facts["files"] = {"words.vec": "edited"}
    if other == "old protocol":
        a.results.settings, b.results.settings, b.results.protocol = {}, {}, "4 votes"
    assert ranked(a, b) == [["a", "b"]]


def test_a_row_pools_repeated_tests_but_not_the_speeds_of_other_hardware(add):
    a, b = add("a", {0: 0.5}), add("b", {1: 0.7}, speed=9000)
    for entry, scores in ((a, [0.4, 0.6]), (b, [0.5, 0.9])):
        entry.results.seeds[0].evaluations = [{"miou": each} for each in scores]
        entry.results.deviation = {"miou": 1}
    b.results.costs.hardware = "a GPU"
    [board] = leaderboards([a, b])
    assert board.scores[0].cells[0].text == "60.0 ± 21.6 (best 90.0)"  # the root of 0.14 / 3
    assert board.groups[0].costs.inference_per_s == 100


def test_followups_are_grouped_if_their_parents_are(add):
    parents = add("a", {0: 0.1}), add("b", {1: 0.1}), add("c", {2: 0.0}, train={"lr": 0.5})
    tuned = [
        add(f"{name}2", {seed: 0.9 - seed / 9}, **{"from": name}) for seed, name in enumerate("abc")
    ]
    assert ranked(*parents, *tuned) == [["a2 + b2", "c2", "a + b", "c"]]


def test_runs_that_started_from_different_weights_are_not_grouped(add):
    parent = add("parent", {0: 0.1})
    for origin in ({"from": "parent"}, {"start_from": "elsewhere/model"}):
        tuned = [add(name, {seed: 0.9 - seed / 9}, **origin) for seed, name in enumerate("abc")]
        for entry, start in zip(tuned, [parent.card.digest] * 2 + ["earlier"], strict=True):
            entry.card.provenance["parent_hash"] = start
        assert ranked(parent, *tuned) == [["a + b", "c", "parent"]]


def test_only_the_settings_that_differ_are_listed(add):
    momentum = {"norm_momentum": {"start": 0.5}}
    [board] = leaderboards([add("a", {0: 0.6}), add("b", {1: 0.5}, train=momentum | {"lr": 0.5})])
    assert board.differences["train.lr"] == ["0.003", "0.5"]
    assert board.differences["train.norm_momentum.start"] == ["null", "0.5"]
    assert all(key.startswith(("train.lr", "train.norm")) for key in board.differences)


@pytest.mark.parametrize(
    ("scores", "speed", "hardware", "choice"),
    [
        ({0: 0.795}, 300, "none", "quick"),
        ({0: 0.795}, 120, "none", "best"),
        ({0: 0.795}, 300, "a GPU", "best"),
        ({0: 0.77}, 300, "none", "best"),
        ({0: 0.74, 1: 0.80}, 300, "none", "quick"),
        ({0: 0.20, 1: 0.80}, 300, "none", "best"),  # a seed that diverged makes no tie
    ],
)
def test_a_faster_model_is_advised_only_if_it_ties(add, scores, speed, hardware, choice):
    quick = add("quick", scores, speed=speed, train={"lr": 0.5})
    quick.results.costs.hardware = hardware
    [board] = leaderboards([add("best", {0: 0.8}), quick])
    assert advise(board).choice.name == choice


def test_the_advice_names_the_best_usable_faster_model_and_warns_of_other_protocols(add):
    best, poor = add("best", {0: 0.8}), add("poor", {0: 0.3}, speed=900)
    assert "For speed" not in advise(leaderboards([best, poor])[0]).reason
    quick = add("quick", {0: 0.6}, speed=250)
    quick.results.protocol = "another"
    _, reason, cautions = advise(leaderboards([best, poor, quick])[0])
    assert reason.endswith("For speed, quick is 2.5 times as fast and 20.0 points lower.")
    assert cautions == ["Not all rows were scored by the same protocol."]


def test_repeated_tests_of_one_training_do_not_pass_for_seeds(add):
    best, quick = add("best", {0: 0.8}), add("quick", {0: 0.792}, speed=300, train={"lr": 0.5})
    best.results.deviation = quick.results.deviation = {"miou": 0.001}
    advice = advise(leaderboards([best, quick])[0])
    assert advice.choice.name == "quick" and advice.cautions[0].startswith("With one seed")


def test_results_from_before_costs_were_recorded_still_compare(add):
    old = add("old", {0: 0.9})
    kept = {"format_version", "headline", "protocol", "seeds", "mean", "deviation"}
    (old.folder / "results.json").write_text(old.results.model_dump_json(include=kept))
    old = Entry.read(old.folder)
    [board] = leaderboards([old, add("new", {1: 0.5})])
    assert [cell.text for cell in board.costs[0].cells] == ["", "100"]
    assert advise(board).choice.name == "old"
