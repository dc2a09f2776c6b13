"""Runs the named benchmarks, or all of them."""

import argparse
import importlib

# Each is a module with a TITLE, a TARGET and a function `contests()`, or else with a `run(case)`.
BENCHMARKS = (
    "knn",
    "ball_query",
    "fps",
    "training",
    "ingest",
    "loader",
    "boxes",
    "detection3d",
    "deformable_attention",
    "deformable_detr",
    "predict",
    "compare",
    "scaling",
    "gpu",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--case", default="", help="only the cases whose name contains this")
    parser.add_argument("--without", default="", metavar="PEER", help="leave out this peer")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name!r}; choose from {', '.join(BENCHMARKS)}")

    # These imports take seconds, so they wait until the arguments are known to be good.
    from benchmarks import report
    from benchmarks.timing import hold, product_rate

    report.machine()
    for name in arguments.names or BENCHMARKS:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        if hasattr(benchmark, "run"):
            benchmark.run(arguments.case)
            continue
        print(f"\n{benchmark.TITLE}. Target: {benchmark.TARGET}x the best peer.")
        for contest in benchmark.contests():
            if arguments.case in contest.name:
                contest.peers = [peer for peer in contest.peers if peer.name != arguments.without]
                report.contest(contest.name, results := hold(contest), benchmark.TARGET)
                if contest.flops:
                    report.share(contest.flops() / results[0].seconds, product_rate(contest.device))


if __name__ == "__main__":
    main()
