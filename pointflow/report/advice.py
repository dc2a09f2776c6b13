"""Which model of a leaderboard to use, and how far to trust that."""

from typing import NamedTuple

from pointflow.report.entries import Group
from pointflow.report.leaderboards import Leaderboard
from pointflow.report.wording import metric_name

_SMALL_GAP = 0.005  # counts as a tie, however well the seeds agree
_UNKNOWN_SPREAD = 0.01  # assumed of a single seed
_CLEAR_GAP = 0.05  # is no tie, however widely the seeds differ, and needs no caution about them
_USABLE = 0.7  # of the best score, for a faster model to be worth naming
_MUCH_FASTER = 1.5  # less could be the noise of a timing


class Advice(NamedTuple):
    choice: Group
    reason: str
    cautions: list[str]


def advise(board: Leaderboard) -> Advice:
    """The best score, unless a model that ties with it is much faster."""
    best, *others = board.groups
    metric = metric_name(board.headline)

    def ties(other: Group) -> bool:
        spread = max(_spread(each, board.headline) for each in (best, other))
        return best.score - other.score <= min(max(_SMALL_GAP, spread), _CLEAR_GAP)

    def gap(other: Group) -> str:
        return f"{100 * (best.score - other.score):.1f} points"

    faster = {each: gain for each in others if (gain := _gain(each, best)) >= _MUCH_FASTER}
    if tied := list(filter(ties, faster)):
        choice = max(tied, key=faster.__getitem__)
        reason = (
            f"It is {faster[choice]:.1f} times as fast as {best.label}, "
            f"whose lead of {gap(choice)} in {metric} is too small to rely on."
        )
        return Advice(choice, reason, _cautions(board, choice, best))
    if not others:
        return Advice(best, "It is the only model for this problem so far.", [])
    second = others[0]
    reason = f"It has the highest {metric}, {gap(second)} above {second.label}"
    reason += ", which is close to a tie." if ties(second) else "."
    if quick := next((each for each in faster if each.score >= _USABLE * best.score), None):
        reason += f" For speed, {quick.label} is {faster[quick]:.1f} times as fast"
        reason += f" and {gap(quick)} lower."
    return Advice(best, reason, _cautions(board, best, second))


def _spread(group: Group, metric: str) -> float:
    """A single training may have a deviation too, but only that of its repeated tests."""
    return max(group.deviation.get(metric, 0), _UNKNOWN_SPREAD if group.repetitions == 1 else 0)


def _gain(group: Group, over: Group) -> float:
    """In speed, or 0 where the two were not timed on the same hardware."""
    ours, theirs = group.costs, over.costs
    if ours and theirs and ours.hardware == theirs.hardware:
        return ours.inference_per_s / theirs.inference_per_s
    return 0


def _cautions(board: Leaderboard, one: Group, other: Group) -> list[str]:
    unsure = abs(one.score - other.score) < _CLEAR_GAP and 1 in (one.repetitions, other.repetitions)
    cautions = {
        "With one seed, a small gap may be chance: train more seeds to tell.": unsure,
        "Not all rows were scored by the same protocol.": len(board.protocols) > 1,
        "Not all rows were timed on the same hardware.": len(board.hardware["Timed on"]) > 1,
    }
    return [text for text, applies in cautions.items() if applies]
