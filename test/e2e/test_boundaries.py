"""Which folder may include which. All share one include path, so the compiler would allow anything."""

import re
from pathlib import Path

import pytest
from harness.tools import ROOT

LLVM = ["llvm/", "llvm-c/", "mlir/", "mlir-c/"]
HTTP = ["boost/beast", "boost/asio", "curl/"]
COMPILER = ["dialects/", "frontends/", "passes/", "codegen/", "driver/"]
# The compiler writes what these describe.
PLAN_TERMS = ["runtime/artifact/Formula.h", "runtime/artifact/Work.h"]
# Beside its own headers and support's.
MAY_INCLUDE = {
    "support/": [],
    "abi/": [],
    "text/": [],
    "runtime/": ["abi/", "text/"],
    "server/": ["text/", "runtime/artifact/", "runtime/engine/", "runtime/schedule/", "boost/beast", "boost/asio"],
    "dialects/": ["abi/", *PLAN_TERMS, *LLVM],
    "frontends/": ["dialects/model/", "text/tokenizer/", *LLVM],
    "passes/": ["abi/", "dialects/", *PLAN_TERMS, *LLVM],
    "codegen/": ["abi/", "dialects/", "frontends/checkpoint/", "runtime/artifact/", "runtime/devices/", *LLVM],
    "driver/": ["abi/", "text/", "runtime/", "curl/", *COMPILER, *LLVM],
    "tools/": ["abi/", "text/", "runtime/", "server/", "driver/", "CLI/"],
    "tools/opt/": ["dialects/", "passes/", *LLVM],
}
GOVERNED = (*MAY_INCLUDE, "test/", "bench/", "CLI/", *LLVM, *HTTP)
OUTSIDE_THE_PRODUCT = {"bench", "examples", "test"}
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def may_include(source, header):
    folders = [folder for folder in MAY_INCLUDE if source.startswith(folder)]
    allowed = ("support/", *folders, *(prefix for folder in folders for prefix in MAY_INCLUDE[folder]))
    return ".." not in Path(header).parts and (header.startswith(allowed) or not header.startswith(GOVERNED))


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_only_what_it_may(folder):
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".cpp", ".h", ".cuh", ".td")]
    assert sources
    includes = [
        (str(path.relative_to(ROOT)), header) for path in sources for header in INCLUDE.findall(path.read_text())
    ]
    assert [f"{source} includes {header}" for source, header in includes if not may_include(source, header)] == []


def test_each_folder_that_is_built_has_a_rule():
    built = re.findall(r"add_subdirectory\((\w+)\)", (ROOT / "CMakeLists.txt").read_text())
    assert {f"{name}/" for name in built if name not in OUTSIDE_THE_PRODUCT} <= MAY_INCLUDE.keys()


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("runtime/engine/Engine.cpp", "llvm/ADT/StringRef.h"),
        ("runtime/engine/Engine.cpp", "dialects/plan/Plan.h"),
        ("runtime/engine/Engine.cpp", "../../server/Metrics.h"),
        ("text/chat/ModelText.h", "runtime/devices/Device.h"),
        ("server/Metrics.h", "runtime/devices/Device.h"),
        ("frontends/Frontend.cpp", "abi/Targets.h"),
        ("driver/Compile.cpp", "CLI/CLI.hpp"),
        ("tools/run/main.cpp", "mlir/IR/BuiltinOps.h"),
    ],
)
def test_the_rules_refuse_a_crossing(source, header):
    assert not may_include(source, header)
