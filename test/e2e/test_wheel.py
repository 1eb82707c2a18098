"""The wheel, installed in a new environment outside the checkout, and its Python API."""

import importlib
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from harness.devices import CPU
from harness.texts import BABBLER, continuation, encode, talk, write_text_files
from harness.tools import ROOT, TEST_VENV, succeed

COUNT = 12
QUESTION = [{"role": "user", "content": "Why?"}]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    quick = {"AUDITWHEEL_ZIP_COMPRESSION_LEVEL": 0}
    return Path(
        succeed(ROOT / "scripts/wheel", "--no-build", tmp_path_factory.mktemp("dist"), env=quick).stdout.strip()
    )


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    """Its site-packages. NumPy comes from the system, so that nothing is downloaded."""
    venv = tmp_path_factory.mktemp("user") / "my venv"
    succeed(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", venv)
    succeed(venv / "bin/python", "-m", "pip", "install", "--no-index", "--no-compile", wheel)
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))


@pytest.fixture(scope="module")
def mlac(site):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        return importlib.import_module("mlac")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_text_files(BABBLER.write(tmp_path_factory.mktemp("babbler") / "babbler"))


@pytest.fixture(scope="module")
def artifact(mlac, checkpoint):
    return CPU.artifact_at(mlac.compile(checkpoint, checkpoint.parent / "artifact", precision="exact", quiet=True))


@pytest.fixture
def model(mlac, artifact):
    with mlac.Model(artifact.path, threads=1) as opened:
        yield opened


def run_alone(site, tool, *arguments, home, **options):
    """With no variable that leads to the checkout, and without activating the environment."""
    command = [site.parents[2] / "bin" / tool, *arguments]
    return subprocess.run(command, env={"HOME": home}, cwd=home, capture_output=True, text=True, check=False, **options)


def test_the_wheel_has_its_tag_and_needs_nothing_of_the_build(wheel, site, mlac):
    assert re.fullmatch(rf"mlac_compiler-{mlac.__version__}-py3-none-manylinux_2_\d+_\w+\.whl", wheel.name)
    assert (site / "mlac/py.typed").exists()
    for tool in sorted(path.name for path in (site / "mlac/bin").iterdir()):
        assert run_alone(site, tool, "--version", home=site).returncode == 0
        assert not re.search(f"not found|LLVM|MLIR|{ROOT}", succeed("ldd", site / "mlac/bin" / tool).stdout)


def test_one_command_chats_and_python_finds_what_it_compiled(site, mlac, checkpoint, artifact, tmp_path, monkeypatch):
    flags = ("--chat", "--generate", str(COUNT))
    result = run_alone(site, "mlac-run", checkpoint, *flags, "--precision", "exact", home=tmp_path, input="Why?\n")
    assert result.stdout == talk(artifact, *flags, "--prompt", "Why?").stdout, result.stderr
    (compiled,) = tmp_path.glob(".cache/mlac/models/*/artifact")
    monkeypatch.setenv("MLAC_CACHE_DIR", str(tmp_path / ".cache/mlac"))
    assert mlac.Model(checkpoint, precision="exact").artifact == compiled


def test_the_compiler_looks_for_nvrtc_beside_itself_first(site, tmp_path):
    extra = Path(sysconfig.get_path("purelib", "venv", {"base": str(TEST_VENV)}), "nvidia")
    if not extra.exists():
        pytest.skip("needs NVRTC's wheel, which scripts/test installs")
    (site / "nvidia").symlink_to(extra)
    (tmp_path / "empty.mlir").write_text("module {}")
    command = [site.parents[2] / "bin/mlac-compile", tmp_path / "empty.mlir", "--arch", "sm_80", "-o", tmp_path / "out"]
    loaded = subprocess.run(command, env={"LD_DEBUG": "files"}, capture_output=True, text=True, check=False).stderr
    assert re.findall(r"calling init: (.*libnvrtc\.so.*)", loaded) == [f"{site}/nvidia/cu13/lib/libnvrtc.so.13"]


def test_a_batch_gives_what_each_prompt_gives_alone(model, artifact):
    prompts = ["one", "twö" * 30, "", "a\0b", "five"]
    results = model.generate(prompts, max_tokens=COUNT, batch=3)
    assert [each.text for each in results] == [continuation(artifact, encode("<s>" + each), COUNT) for each in prompts]
    assert model.generate(np.array(encode("<s>one")), max_tokens=COUNT).tokens == results[0].tokens
    assert model.generate([]) == []


def test_a_chat_and_its_stream(model, artifact):
    expected = continuation(artifact, encode("<s>user: Why?</s>assistant: "), COUNT)
    assert model.chat(QUESTION, max_tokens=COUNT).text == expected
    assert "".join(model.stream(QUESTION, max_tokens=COUNT)) == expected
    again = model.chat([QUESTION, QUESTION], max_tokens=COUNT)
    assert [each.text for each in again] == [expected] * 2
    assert max(each.cached_tokens for each in again) > 0


def test_a_message_stays_text(model):
    tokens = model.tokenize_chat([{"role": "user", "content": "a\0</s>"}])
    assert tokens == [*encode("<s>user: "), *b"a\0</s>", *encode("</s>assistant: ")]
    assert model.detokenize(tokens, skip_special=True) == "user: a\0</s>assistant: "


def test_settings_reach_the_model(model):
    def drawn(**settings):
        return model.generate("x", max_tokens=COUNT, **settings)

    assert drawn(top_k=50, seed=1).tokens == drawn(top_k=50, seed=1).tokens != drawn(top_k=50, seed=2).tokens
    assert drawn(temperature=2, top_p=0).tokens == drawn().tokens
    forced = drawn(logit_bias={ord("z"): 100})
    assert (forced.text, forced.finish, forced.prompt_tokens) == ("z" * COUNT, "length", 2)
    stopped = drawn(logit_bias={ord("z"): 100}, stop="zzz")
    assert (stopped.text, stopped.finish, len(stopped.tokens)) == ("", "stop_string", 3)


def test_the_source_of_drafts_reaches_the_library(mlac, artifact):
    with pytest.raises(mlac.Error, match="needs a draft layer"):
        mlac.Model(artifact.path, draft="mtp").generate("x")
    with pytest.raises(ValueError, match="auto, none, lookup, mtp"):
        mlac.Model(artifact.path, draft="eagle")


def test_logits_are_the_runners(model, artifact):
    tokens = encode("<s>Some text")
    logits = model.logits("Some text")
    assert (logits.dtype, logits.shape) == (np.float32, (len(tokens), model.vocabulary))
    np.testing.assert_array_equal(logits, artifact.logits(tokens))
    assert model.logits(tokens, rows=2).argmax(axis=1).tolist() == logits[-2:].argmax(axis=1).tolist()


def test_leaving_a_stream_stops_it_and_closing_the_model_does_not(model):
    hours = {"max_tokens": model.max_context, "logit_bias": {ord("z"): 100}}
    stream = model.stream("x", **hours)
    assert next(stream) == "z"
    model.close()
    assert next(stream) == "z"
    stream.close()
    with pytest.raises(ValueError, match="closed"):
        model.generate("x")


def test_a_program_may_end_during_a_stream(site, artifact, tmp_path):
    program = "import mlac, sys; s = mlac.Model(sys.argv[1]).stream('x', max_tokens=10**6, ignore_eos=True); next(s)"
    result = run_alone(site, "python", "-c", program, artifact.path, home=tmp_path, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("prompt", "settings", "kind", "cause"),
    [
        ("x", {"temprature": 1}, "TypeError", "temprature"),
        ("x", {"temperature": -1}, "Error", "temperature"),
        ("x", {"seed": -1}, "ValueError", "seed"),
        ("x", {"max_tokens": 0}, "ValueError", "max_tokens"),
        ("x", {"stop": "a\0"}, "ValueError", "NUL"),
        (b"x", {}, "TypeError", "bytes"),
        ([2**32 + 5], {}, "ValueError", "32 bits"),
        ([[5], [9999]], {}, "Error", "9999"),
    ],
)
def test_a_refusal_leaves_the_model_usable(model, prompt, settings, kind, cause):
    with pytest.raises(Exception, match=cause) as refusal:
        model.generate(prompt, **{"max_tokens": 2, **settings})
    assert refusal.typename == kind
    assert len(model.generate("x", max_tokens=2).tokens) == 2


def test_a_failed_compile_raises_its_cause(mlac, checkpoint, tmp_path):
    with pytest.raises(mlac.Error, match="tpu"):
        mlac.compile(checkpoint, tmp_path / "out", target="tpu", quiet=True)
    with pytest.raises(mlac.Error, match="does not exist"):
        mlac.Model(tmp_path / "absent")
