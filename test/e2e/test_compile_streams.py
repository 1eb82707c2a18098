"""What mlac-compile reads and writes beside files: pipes, bytecode, and weights on the hub."""

import json
import os
import subprocess
from dataclasses import replace

import pytest
from harness.devices import CPU
from harness.hub import NAME, running_hub
from harness.models import V2_LITE
from harness.tools import COMPILE, OPT, contents_of, environment, refuse, succeed


def pipe(data, *command, status=0):
    result = subprocess.run(list(map(str, command)), input=data, capture_output=True, env=environment(), check=False)
    assert result.returncode == status, result.stderr
    return result


def test_a_config_comes_from_a_pipe_and_the_report_goes_to_one(checkpoint, tmp_path):
    result = pipe((checkpoint / "config.json").read_bytes(), COMPILE, "-", *CPU.flags, "--report", "-")
    succeed(COMPILE, checkpoint / "config.json", *CPU.flags, "--report", tmp_path / "report.json")
    assert json.loads(result.stdout) == json.loads((tmp_path / "report.json").read_text())
    assert b"Weights   " in result.stderr


@pytest.mark.parametrize("form", [(), ("--emit-bytecode",)], ids=["text", "bytecode"])
def test_a_dump_passes_through_pipes(checkpoint, form):
    dump = pipe(b"", COMPILE, checkpoint, *CPU.flags, "--stop-after", "frontend", *form).stdout
    absorbed = pipe(dump, OPT, "--absorb-mla", *form).stdout
    fused = pipe(absorbed, COMPILE, "-", "--stop-after", "fuse").stdout
    assert fused.decode() == succeed(COMPILE, checkpoint, *CPU.flags, "--stop-after", "fuse").stdout


@pytest.mark.parametrize("data", [b"", b"\0\xff", b"{", b"module {", b"ML\xefR", b"ML\xefR\x0d" + bytes(range(200))])
def test_nonsense_on_standard_input_is_refused(data):
    assert b"stdin" in pipe(data, COMPILE, "-", *CPU.flags, "--report", "-", status=1).stderr


def test_bytecode_compiles_on_and_prints_as_the_text_does(checkpoint, tmp_path):
    succeed(COMPILE, checkpoint, *CPU.flags, "--dump-ir", tmp_path / "text")
    succeed(COMPILE, checkpoint, *CPU.flags, "--dump-ir", tmp_path / "code", "--emit-bytecode")
    texts, codes = sorted((tmp_path / "text").iterdir()), sorted((tmp_path / "code").iterdir())
    assert [path.name + "bc" for path in texts] == [path.name for path in codes]
    for text, code in zip(texts, codes, strict=True):
        assert code.read_bytes().startswith(b"ML\xefR")
        assert succeed(OPT, code).stdout.strip() == text.read_text().strip()
    nameless = codes[1].rename(tmp_path / "nameless")
    assert succeed(COMPILE, nameless, "--stop-after", "plan-memory", "-o", "-").stdout == texts[-1].read_text()


def test_all_dumps_go_to_standard_output(checkpoint, tmp_path):
    succeed(COMPILE, checkpoint, *CPU.flags, "--dump-ir", tmp_path / "dumps")
    expected = [f"// {path.name}\n{path.read_text()}" for path in sorted((tmp_path / "dumps").iterdir())]
    assert succeed(COMPILE, checkpoint, *CPU.flags, "--dump-ir", "-").stdout.split("// -----\n") == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("checkpoint -o -", "folder"),
        ("checkpoint --report - --explain -", "only one"),
        ("- --explain page --profile -", "only one"),
        ("checkpoint -o out --profile trace", "--explain"),
        ("checkpoint --explain page --stop-after fuse", "--stop-after"),
        ("checkpoint -o out --only-layer 1", "--dump-ir"),
        ("checkpoint --stop-after fuse --only-layer 1 --emit-bytecode", "whole module"),
    ],
)
def test_wrong_usage(checkpoint, monkeypatch, arguments, cause):
    monkeypatch.chdir(checkpoint.parent)
    assert cause in refuse(COMPILE, *arguments.split(), status=2)
    assert os.listdir() == ["checkpoint"]


@pytest.mark.parametrize("kind", ["config", "dump"])
def test_weights_come_from_the_hub_unless_they_cannot_serve(tmp_path, kind):
    def source_of(model):
        folder = model.write(tmp_path / f"layers-{model.config['num_hidden_layers']}")
        if kind == "dump":
            (folder / kind).write_text(succeed(COMPILE, folder, *CPU.flags, "--stop-after", "fuse").stdout)
        return folder / "config.json" if kind == "config" else folder / kind

    source = source_of(V2_LITE)
    deeper = source_of(V2_LITE.with_config(num_hidden_layers=V2_LITE.config["num_hidden_layers"] + 1))
    files = contents_of(replace(V2_LITE, shards=2).write(tmp_path / "published"))
    flags = (*CPU.flags, "--weights", NAME, "--revision", "other", "-o", tmp_path / "artifact")
    with running_hub() as hub:
        hub.publish(files, branch="other")
        env = {"HF_HOME": tmp_path / "home", "HF_ENDPOINT": hub.address, "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        assert "model.layers." in refuse(COMPILE, deeper, *flags, env=env)
        assert not any(hub.downloads(name) for name in files if name.endswith(".safetensors"))
        succeed(COMPILE, source, *flags, env=env)
    V2_LITE.check(CPU.artifact_at(tmp_path / "artifact").logits(V2_LITE.prompt), CPU.roundoff)
