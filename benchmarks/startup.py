"""What this package adds to the start of `xdsl-opt` on a file that does not use it, in CPU time."""

import resource
import statistics
import subprocess
import sys

RUNS = 21
MAX_SHARE = 0.1

_XDSL_OPT = "from xdsl.tools.xdsl_opt import main; main()"
_HIDE = """
import importlib.metadata as metadata
original = metadata.entry_points
metadata.entry_points = lambda **query: [e for e in original(**query) if e.name != "ap_dialects"]
"""


def seconds(code: str) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start = used()
    subprocess.run(
        [sys.executable, "-c", code], input=b"module {}", capture_output=True, check=True
    )
    return used() - start


def main() -> None:
    pairs = [(seconds(_HIDE + _XDSL_OPT), seconds(_XDSL_OPT)) for _ in range(RUNS)]
    without, installed = map(statistics.median, zip(*pairs, strict=True))
    share = installed / without - 1
    print(f"without {without * 1000:.0f} ms, with {installed * 1000:.0f} ms: {share:+.1%}")
    if share > MAX_SHARE:
        sys.exit(f"the limit is {MAX_SHARE:.0%}")


if __name__ == "__main__":
    main()
