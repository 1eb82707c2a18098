"""Run with: lit -v test/lit -Dbuild=BUILD_FOLDER -Dllvm_bin=FOLDER_OF_FILECHECK

Most cases take their operands from "test.value" and keep their results alive with "test.use".
Both are unregistered ops, which spare each case an embedding and an output head.
"""

import os
from pathlib import Path

import lit.formats

# lit runs this file with these two names defined.
config = globals()["config"]
lit_config = globals()["lit_config"]

build = Path(lit_config.params.get("build", "build")).resolve()
if not (build / "bin" / "mlac-opt").exists():
    lit_config.fatal(f"{build} has no bin/mlac-opt; build it, or give -Dbuild=FOLDER")
tools = [str(build / "bin")]
if "llvm_bin" in lit_config.params:
    tools.append(str(Path(lit_config.params["llvm_bin"]).resolve()))

config.name = "mlac"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = str(build / "test" / "lit")
config.environment["PATH"] = os.pathsep.join([*tools, config.environment["PATH"]])
# A mistyped path can look like a model's name, and no test may reach the hub.
config.environment.update(HF_HUB_OFFLINE="1", HF_HOME=str(build / "test" / "hub-home"))
# A diagnostic that no case expects fails the test, warnings included.
config.substitutions.append(("%cases", "mlac-opt -split-input-file -verify-diagnostics -allow-unregistered-dialect"))
