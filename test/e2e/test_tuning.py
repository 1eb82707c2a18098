"""Tuning files, and --tune."""

import json
import shutil

import pytest
from harness.devices import GPU, Artifact
from harness.models import V2_LITE
from harness.programs import sites_of, write_tuning
from harness.tools import COMPILE, ROOT, V2_LITE_CONFIG, refuse, succeed

TINY = ROOT / "examples/tiny-v2-awq.json"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def plan_of(model, *flags, env=None):
    return succeed(COMPILE, model, "--arch", "sm_90", "--stop-after", "lower-to-plan", *flags, env=env)


def kernels_of(result):
    return [line for line in result.stdout.splitlines() if "plan.kernel" in line]


def list_sites(model, folder):
    (folder / "model.mlir").write_text(succeed(COMPILE, model, "--arch", "sm_90", "--stop-after", "frontend").stdout)
    return sites_of(folder / "model.mlir")


@pytest.fixture
def tuning(tmp_path):
    """A file that gives each site of the tiny model its last variant."""
    variants = {site: variants[-1] for site, variants in list_sites(TINY, tmp_path).items()}
    return write_tuning(tmp_path / "tuning.json", "sm_90", variants)


def test_later_compiles_use_the_users_tuning(tuning, tmp_path):
    untuned, tuned = kernels_of(plan_of(TINY)), kernels_of(plan_of(TINY, "--tuning", tuning))
    assert tuned != untuned
    shutil.copy(tuning, tmp_path / "tuning-sm_90.json")
    env = {"MLAC_CACHE_DIR": tmp_path}
    assert kernels_of(plan_of(TINY, env=env)) == tuned
    assert kernels_of(plan_of(TINY, "--tuning", "none", env=env)) == untuned
    assert "tuning-sm_90.json" in succeed(COMPILE, TINY, "--arch", "sm_90", "--cache-memory", "1GiB", env=env).stdout


def test_a_dump_keeps_its_tuning(tuning, tmp_path):
    dump = tmp_path / "dump.mlir"
    dump.write_text(succeed(COMPILE, TINY, "--arch", "sm_90", "--tuning", tuning, "--stop-after", "fuse").stdout)
    assert kernels_of(plan_of(dump)) == kernels_of(plan_of(TINY, "--tuning", tuning))


def test_an_unknown_variant_is_ignored_with_one_warning(tmp_path):
    site = next(iter(list_sites(TINY, tmp_path)))
    result = plan_of(TINY, "--tuning", write_tuning(tmp_path / "old.json", "sm_90", {site: "}; asm(", "other": "x"}))
    assert kernels_of(result) == kernels_of(plan_of(TINY))
    assert result.stderr.count(f'is not a variant of "{site}"') == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "other"}, "is not a tuning file"),
        ({"version": 2}, "has the version 2"),
        ({"arch": "sm_80"}, "has a tuning for sm_80, and this compile is for sm_90"),
        ({"sites": []}, "is damaged"),
        ({"sites": {"a site": {"variant": 1}}}, 'is damaged at the site "a site"'),
    ],
)
def test_a_bad_file_is_refused(tuning, change, cause):
    tuning.write_text(json.dumps({**json.loads(tuning.read_text()), **change}))
    message = refuse(COMPILE, TINY, "--arch", "sm_90", "--tuning", tuning, "--cache-memory", "1GiB")
    assert f"{tuning} {cause}" in message
    assert "--tuning none" in message


def test_tuning_needs_a_gpu_and_leaves_the_file_alone(tuning):
    before = tuning.read_text()
    assert "--tune times kernels on a GPU" in refuse(
        COMPILE, TINY, "--arch", "sm_90", "--tune", "--tuning", tuning, env=NO_GPU
    )
    assert tuning.read_text() == before
    assert "--target cuda" in refuse(COMPILE, TINY, "--target", "cpu", "--tune", status=2)


def test_the_shipped_tuning_names_real_variants_and_is_used(tmp_path):
    shipped = json.loads((ROOT / "driver/tuning/h100.json").read_text())["sites"]
    sites = list_sites(V2_LITE_CONFIG, tmp_path)
    known = {site: shipped[site]["variant"] for site in sites if site in shipped}
    assert [site for site, variant in known.items() if variant not in sites[site]] == []
    by_rules = write_tuning(tmp_path / "rules.json", "sm_90", {site: sites[site][0] for site in known})
    assert kernels_of(plan_of(V2_LITE_CONFIG)) != kernels_of(plan_of(V2_LITE_CONFIG, "--tuning", by_rules))


@pytest.mark.gpu
def test_tune_finds_a_faulty_variant_and_keeps_winners_that_are_right(checkpoint, tmp_path):
    GPU.require()
    # One tile of decoding attention, which is never the first variant, loses the values of its first keys.
    line = "addValues(weights, shared.stages[i]);"
    source = (ROOT / "codegen/cuda/kernels/attention/mma_attention.cuh").read_text()
    assert line in source
    faulty = source.replace(line, f"if (S.tile.columnWarps != 8 || S.tile.keys != 32 || key > 0) {line}")
    (tmp_path / "mma_attention.cuh").write_text(faulty)

    file, artifact = tmp_path / "tuning.json", Artifact(tmp_path / "artifact")
    result = succeed(COMPILE, checkpoint, "-o", artifact.path, "--tune", "--tuning", file, "--kernel-dir", tmp_path)
    named = [warning for warning in result.stderr.splitlines() if "wrong results" in warning]
    assert named
    assert [warning for warning in named if "x8 keys=32" not in warning] == []
    sites = json.loads(file.read_text())["sites"].values()
    assert all(min(site["microseconds"][site["variant"]]) > 0 for site in sites)
    V2_LITE.check(artifact.logits(V2_LITE.prompt, "--prefill", 60), GPU.roundoff)
