"""Adds up the JUnit files of several test suites, and names the tests that were skipped or failed."""

import argparse
import os
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

# What CI cannot install: hardware, and files that are no part of the project.
EXCUSES = ("needs a GPU", "needs a CPU with", "needs x86_64", "needs the reference files beside the checkout")


@dataclass
class Tally:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped_by_reason: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add_suite(self, results: Path, exit_status: int) -> None:
        earlier_failures = len(self.failed)
        cases = read_cases(results)
        for case in cases:
            self.add_case(f"{results.stem}: {case.get('classname')} {case.get('name')}", case)
        # A suite that crashes or cannot start names no failed test, and must not pass for that.
        if not cases:
            self.failed.append(f"{results.stem}: no results (exit status {exit_status})")
        elif exit_status != 0 and len(self.failed) == earlier_failures:
            self.failed.append(f"{results.stem}: exit status {exit_status}")

    def add_case(self, name: str, case: ElementTree.Element) -> None:
        if case.find("failure") is not None or case.find("error") is not None:
            self.failed.append(name)
        elif (skip := case.find("skipped")) is not None:
            # GoogleTest puts the source line before the reason.
            reason = skip.get("message", "").strip().rpartition("\n")[2]
            self.skipped_by_reason[reason or "no reason given"].append(name)
        elif case.get("status") == "notrun":
            self.skipped_by_reason["disabled"].append(name)
        else:
            self.passed += 1

    def fail_needless_skips(self) -> None:
        for reason in [each for each in self.skipped_by_reason if not each.startswith(EXCUSES)]:
            self.failed += [f"{name} (CI may not skip it: {reason})" for name in self.skipped_by_reason.pop(reason)]

    def show(self) -> None:
        for reason, names in sorted(self.skipped_by_reason.items()):
            print(f"Skipped ({reason}):")
            for test, cases in Counter(name.partition("[")[0] for name in names).items():
                print(f"  {test}" + (f" ({cases} cases)" if cases > 1 else ""))
        if self.failed:
            print("Failed:", *self.failed, sep="\n  ")
        skipped = sum(map(len, self.skipped_by_reason.values()))
        print(f"{self.passed} passed, {len(self.failed)} failed, {skipped} skipped")


def read_cases(results: Path) -> list[ElementTree.Element]:
    try:
        return list(ElementTree.parse(results).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        return []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", nargs=2, action="append", required=True, metavar=("RESULTS.xml", "EXIT_STATUS"))
    tally = Tally()
    for results, exit_status in parser.parse_args().suite:
        tally.add_suite(Path(results), int(exit_status))
    if os.environ.get("CI") == "true":
        tally.fail_needless_skips()
    tally.show()
    return 1 if tally.failed else 0


if __name__ == "__main__":
    sys.exit(main())
