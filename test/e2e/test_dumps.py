"""The IR is the program: every dump parses, compiles on, and runs as it is written."""

import re

import pytest
from harness.devices import CPU
from harness.models import V2_LITE, V2_RAGGED, V3_MIXED
from harness.tools import COMPILE, OPT, contents_of, refuse, succeed


def dump_after(stage, checkpoint, *flags):
    path = checkpoint.parent / "dump.mlir"
    path.write_text(succeed(COMPILE, checkpoint, "--stop-after", stage, *flags).stdout)
    return path


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_every_dump_parses_and_compiles_on_to_the_same_artifact(request, tmp_path, target):
    flags = ("--target", "cpu") if target == "cpu" else ("--arch", "sm_80")
    if target == "cuda":
        request.getfixturevalue("nvrtc")
    checkpoint, dumps, output = V3_MIXED.write(tmp_path / "checkpoint"), tmp_path / "dumps", tmp_path / "artifact"
    succeed(COMPILE, checkpoint, *flags, "-o", output, "--dump-ir", dumps)
    direct = contents_of(output)

    stages = ["frontend", *succeed(COMPILE, checkpoint, *flags, "--print-pipeline").stdout.split()]
    names = [f"{index:02}-{stage}.mlir" for index, stage in enumerate(stages)]
    assert sorted(path.name for path in dumps.glob("*.mlir")) == names
    assert {path.suffix for path in dumps.iterdir()} >= ({".ll", ".s"} if target == "cpu" else {".cu", ".ptx"})
    for name in names:
        succeed(OPT, dumps / name, "-o", tmp_path / name)
        succeed(COMPILE, tmp_path / name, "--weights", checkpoint, "-o", output)
        assert [file for file, data in contents_of(output).items() if data != direct.get(file)] == [], name


def test_stop_after_prints_that_dump(checkpoint, tmp_path):
    dump = dump_after("select-kernels", checkpoint, "--target", "cuda", "--dump-ir", tmp_path / "dumps")
    assert max((tmp_path / "dumps").iterdir()).read_text() == dump.read_text()
    assert "model.marlin_linear" in dump.read_text()


def test_an_edited_graph_runs_as_edited(checkpoint, tmp_path):
    dump = dump_after("frontend", checkpoint, *CPU.flags)
    dump.write_text(dump.read_text().replace("model.rope adjacent", "model.rope halves"))
    edited = V2_LITE.with_config(rope_interleave=False)
    edited.check(CPU.compile(dump, tmp_path / "artifact", "--weights", checkpoint).logits(edited.prompt), CPU.roundoff)


def test_an_edited_plan_runs_as_edited(checkpoint, tmp_path):
    last_pass = succeed(COMPILE, "--print-pipeline", *CPU.flags).stdout.split()[-1]
    dump = dump_after(last_pass, checkpoint, *CPU.flags)
    dump.write_text(re.sub(r"\badjacent = true", "adjacent = false", dump.read_text()))
    edited = V2_LITE.with_config(rope_interleave=False)
    edited.check(CPU.compile(dump, tmp_path / "artifact", "--weights", checkpoint).logits(edited.prompt), CPU.roundoff)


def test_a_dump_gives_the_group_size_where_the_weights_have_no_config(tmp_path):
    checkpoint = V2_RAGGED.write(tmp_path / "checkpoint")
    dump = dump_after("frontend", checkpoint, *CPU.flags)
    (checkpoint / "config.json").unlink()
    artifact = CPU.compile(dump, tmp_path / "artifact", "--weights", checkpoint)
    V2_RAGGED.check(artifact.logits(V2_RAGGED.prompt), CPU.roundoff)


@pytest.mark.parametrize(
    "flag",
    [
        ("--target", "cpu"),
        ("--arch", "sm_90"),
        ("--precision", "exact"),
        ("--marlin-rule", "pad"),
        ("--no-absorb",),
        ("--cache-type", "fp8"),
        ("--force-fallback", "*"),
        ("--stop-after", "frontend"),
    ],
    ids=lambda flag: flag[0],
)
def test_a_flag_that_conflicts_with_a_dump_is_refused(checkpoint, tmp_path, flag):
    message = refuse(COMPILE, dump_after("fuse", checkpoint, "--arch", "sm_80"), *flag, "--report", tmp_path / "report")
    assert flag[0] in message
    assert "conflicts" in message


def test_a_dump_of_another_checkpoint_is_refused(checkpoint, tmp_path):
    dump, other = dump_after("frontend", checkpoint, *CPU.flags), V2_RAGGED.write(tmp_path / "other")
    assert "model.embed_tokens.weight" in refuse(COMPILE, dump, "--weights", other, "-o", tmp_path / "artifact")


@pytest.mark.parametrize(
    ("written", "edited", "cause"),
    [("fallback_linear", "marlin_linear", "K = 192 is not divisible by 128"), ("model.add", "model.sum", "model.sum")],
)
def test_a_wrong_edit_is_refused_with_its_line(checkpoint, tmp_path, written, edited, cause):
    dump = dump_after("select-kernels", checkpoint, "--target", "cuda")
    text = dump.read_text()
    dump.write_text(text.replace(written, edited, 1))
    message = refuse(COMPILE, dump, "--report", tmp_path / "report")
    line = text[: text.index(written)].count("\n") + 1
    assert f"{dump}:{line}:" in message
    assert cause in message


@pytest.mark.parametrize("stage", ["frontend", "fuse", "merge-launches"])
def test_a_change_in_one_layer_changes_only_its_lines(checkpoint, stage):
    dump = dump_after("frontend", checkpoint, "--target", "cuda")
    before = succeed(COMPILE, dump, "--stop-after", stage).stdout
    assert "%layers_1_self_attn_q_proj" in before
    extra = r"%extra = model.add \2, \2 : \4\n\1 = model.add %extra, \3 : \4"
    text, count = re.subn(r"(%layers_0_add) = model.add (%\w+), (%\w+) : (.*)", extra, dump.read_text())
    assert count == 1
    dump.write_text(text)
    after = succeed(COMPILE, dump, "--stop-after", stage).stdout
    changed = set(before.splitlines()) ^ set(after.splitlines())
    assert changed
    assert [line for line in changed if not re.search(r"%layers_0_|plan\.kernel", line)] == []


@pytest.mark.parametrize("stage", ["frontend", "fuse", "plan-memory"])
def test_one_layer_is_the_dumps_own_lines(checkpoint, stage):
    flags = (checkpoint, "--target", "cuda", "--stop-after", stage, "--only-program", "prompt")
    whole, layer = succeed(COMPILE, *flags).stdout, succeed(COMPILE, *flags, "--only-layer", 1).stdout
    assert layer == succeed(COMPILE, *flags, "--only-layer", "model.layers.1").stdout
    lines = layer.splitlines()[1:]
    assert set(lines) <= set(whole.splitlines())
    assert {line for line in whole.splitlines() if line.lstrip().startswith("%layers_1_")} <= set(lines)
    assert "%layers_1_self_attn_o_proj" in layer
    assert "model.layers.0." not in layer
    assert len(re.findall(r"model\.graph|plan\.program", layer)) == 1
    for symbol in re.findall(r"plan.launch (@\w+)", layer):
        assert f"plan.kernel {symbol} = " in layer


def test_one_program_compiles_on(checkpoint, tmp_path):
    dump = dump_after("plan-memory", checkpoint, *CPU.flags, "--only-program", "prompt")
    assert re.findall(r"plan.program @(\w+)", dump.read_text()) == ["prompt"]
    artifact = CPU.compile(dump, tmp_path / "artifact", "--weights", checkpoint)
    V2_LITE.check(artifact.logits(V2_LITE.prompt), CPU.roundoff)


@pytest.mark.parametrize(("flag", "hint"), [("--only-layer", "model.layers.0 to"), ("--only-program", "token, prompt")])
def test_a_part_that_is_not_there_is_refused_with_those_that_are(checkpoint, flag, hint):
    assert hint in refuse(COMPILE, checkpoint, *CPU.flags, "--stop-after", "fuse", flag, "99")


def test_the_optimiser_counts_and_draws_ops(checkpoint):
    dump = dump_after("frontend", checkpoint, *CPU.flags)
    attentions = V2_LITE.config["num_hidden_layers"]
    assert re.search(rf"model\.attention +, {attentions}\n", succeed(OPT, dump, "--print-op-stats").stderr)
    graph = succeed(OPT, dump, "--view-op-graph").stderr
    assert graph.startswith("digraph")
    assert graph.count("model.attention") == attentions
