"""The page of --explain, in a real browser."""

import json
import re
from contextlib import contextmanager

import pytest
from harness.browser import chromium, visit
from harness.devices import CPU
from harness.hub import NAME, running_hub
from harness.models import V2_LITE
from harness.tools import COMPILE, V2_LITE_CONFIG, contents_of, refuse, succeed
from harness.v4 import V4

V3 = json.loads(V2_LITE_CONFIG.read_text()) | {
    "model_type": "deepseek_v3",
    "architectures": ["DeepseekV3ForCausalLM"],
    "vocab_size": 129280,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "q_lora_rank": 1536,
    "num_hidden_layers": 61,
    "first_k_dense_replace": 3,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def explain(browser, tmp_path):
    @contextmanager
    def open_page(*arguments):
        succeed(COMPILE, *arguments, "--explain", tmp_path / "page.html")
        with visit(browser, (tmp_path / "page.html").as_uri()) as page:
            yield page

    return open_page


@pytest.fixture(scope="module")
def traced(compiled, tmp_path_factory):
    """A trace, and the figures that the same run has printed."""
    path = tmp_path_factory.mktemp("traced") / "trace.json"
    sizes = ("--repeats", 1, "--prompt-length", 0, "--generate", 1)
    return path, json.loads(compiled(CPU, V2_LITE).run("--trace", path, "--json", *sizes).stdout)


def cells(page, table, text):
    return page.locator(f"#{table} tr", has_text=text).locator("td").all_inner_texts()


def go_to(page, stage):
    page.locator("#stages button", has_text=stage).click()


def node(page, text):
    return page.locator("#graph .node", has_text=text)


def test_the_users_that_fit_are_those_of_the_report(explain, tmp_path):
    flags = ("--gpu-memory", "24GiB", "--report", tmp_path / "report.json")
    with explain(V2_LITE_CONFIG, *flags) as page:
        tokens = json.loads((tmp_path / "report.json").read_text())["gpu_cache_tokens"]
        assert page.inner_text("h1") == "deepseek-v2-lite-awq"
        assert "15.7 billion" in page.inner_text("#facts")
        for context in (163840, 8192):
            page.select_option("#context", f"{context:,} tokens")
            assert cells(page, "devices", "--gpu-memory")[2] == str(tokens // context)
        page.fill("#users", str(tokens // 8192))
        assert cells(page, "devices", "--gpu-memory")[4] == "It fits"
        page.fill("#users", str(tokens // 8192 + 1))
        assert "--context 4096" in cells(page, "devices", "--gpu-memory")[4]
        # 4-bit weights have nothing to gain from --quantize.
        variants = ["as compiled", "--cache-type fp8", "--offload experts"]
        assert page.locator("#variant option").all_inner_texts() == variants

        # A decode step reads 1.72 GB of weights, and the cache.
        rate = float(cells(page, "devices", "H100")[3].strip("≤ ").replace(",", ""))
        assert rate == pytest.approx(3350e9 / (1.72e9 + 8192 * 31104), rel=0.01)

        page.locator("#kinds button", has_text="Layer 0").click()
        node(page, "mlp.down_proj").click()
        assert "K = 10944 is not divisible by 128" in page.inner_text("#details")
        assert "%layers_0_mlp_down_proj = model.fallback_linear" in page.inner_text("#details")
        colour = "node => getComputedStyle(node.querySelector('rect')).stroke"
        colours = [node(page, name).first.evaluate(colour) for name in ("down_proj", "kv_b_proj", "o_proj", "up_proj")]
        assert len(set(colours[:3])) == 3
        assert colours[2] == colours[3]
        assert cells(page, "linears", "o_proj")[0] == "model.layers.{0-26}.self_attn.o_proj"


def test_a_remedy_makes_v3_fit_and_its_page_is_small(explain, tmp_path):
    (tmp_path / "v3.json").write_text(json.dumps(V3))
    with explain(tmp_path / "v3.json") as page:
        assert (tmp_path / "page.html").stat().st_size < 2_000_000
        assert "671 billion" in page.inner_text("#facts")
        row = page.locator("#devices tr", has_text="H200")
        assert row.locator("button").all_inner_texts() == ["--tp 8", "--quantize int4 --tp 4", "--offload experts"]
        row.locator("button").nth(1).click()
        name, _, users, _, advice = cells(page, "devices", "H200")
        assert (name.split()[0], advice) == ("4", "It fits")
        assert int(users) > 0
        page.fill("#users", "64")
        page.locator("#devices tr", has_text="L40S").locator("button", has_text="--tp 16 --context").click()
        assert cells(page, "devices", "L40S")[4] == "It fits"
        page.select_option("#variant", "--offload experts")
        assert "GiB of routed experts, and its bandwidth sets the speed" in page.inner_text("#fit-note")


def test_a_layer_steps_through_every_pass(explain, checkpoint):
    with explain(checkpoint, "--tp", 2) as page:
        stages = ["frontend", *succeed(COMPILE, "--target", "cuda", "--tp", 2, "--print-pipeline").stdout.split()]
        assert [label.split()[0] for label in page.locator("#stages button").all_inner_texts()] == stages
        go_to(page, "frontend")
        assert (node(page, "kv_b_proj").count(), node(page, "all_reduce").count()) == (1, 0)
        page.keyboard.press("ArrowDown")
        assert node(page, "all_reduce").locator("circle").count() == 2, "shard's ops are marked as new"
        go_to(page, "absorb-mla")
        assert node(page, "kv_b_proj").count() == 2

        for program in page.locator("#programs button").all():
            program.click()
            for stage in stages:
                go_to(page, stage)
                boxes = page.locator("#graph .node rect").evaluate_all("all => all.map(r => r.getBoundingClientRect())")
                assert len(boxes) > 5
                assert page.locator("#graph .edge").count() >= len(boxes) - 1, f"{stage} is not connected"
                for index, box in enumerate(boxes):
                    assert not any(
                        box["left"] < other["right"] and other["left"] < box["right"]
                        for other in boxes[:index]
                        if box["top"] < other["bottom"] and other["top"] < box["bottom"]
                    ), f"two ops overlap after {stage}"


def test_v4_has_a_graph_for_each_kind_of_layer_with_all_of_its_ops(explain, tmp_path):
    checkpoint = V4.write(tmp_path / "checkpoint")
    dump = succeed(COMPILE, checkpoint, "--target", "cuda", "--stop-after", "frontend").stdout
    with explain(checkpoint) as page:
        go_to(page, "frontend")
        drawn = 0
        assert page.locator("#kinds button").count() == V4.config["num_hidden_layers"]
        for kind in page.locator("#kinds button").all():
            kind.click()
            source, first = page.locator("#graph .node").all_text_contents()[:2]
            assert (source.split()[0], first.split()[0]) == ("from", "reshape"), "a layer starts at the residual stream"
            assert node(page, "mix_streams").count() == 2
            drawn += page.locator("#graph .node text", has_text=re.compile("^append")).count()
        assert drawn == dump.count("= model.append") > V4.config["num_hidden_layers"]


def test_a_profile_links_each_kernel_to_its_ir(explain, checkpoint, traced):
    trace, figures = traced
    kernels = figures["decode_kernels"]
    dump = succeed(COMPILE, checkpoint, *CPU.flags, "--stop-after", "plan-memory").stdout
    with explain(checkpoint, *CPU.flags, "--profile", trace) as page:
        assert page.locator("#timeline rect").count() == sum(kernel["launches"] for kernel in kernels)
        assert page.locator("#roofline circle").count() == sum(kernel["operations"] > 0 for kernel in kernels)
        slowest = max(kernels, key=lambda kernel: kernel["microseconds"] * kernel["launches"])
        assert page.locator("#timed button").first.inner_text() == slowest["kernel"]
        for kernel in kernels:
            page.locator(f"#timeline [data-kernel='{kernel['kernel']}']").first.dispatch_event("click")
            declaration, launch = page.locator("#kernel-ir pre").all_inner_texts()
            assert declaration.startswith(f"plan.kernel {kernel['kernel']} = ")
            assert launch.startswith(f"plan.launch {kernel['kernel']} [")
            assert declaration in dump
            assert launch in dump


def test_names_stay_text(explain, checkpoint, tmp_path):
    markup = "</script><!--<script><img src=x onerror=alert(1)>&amp;"
    dump = succeed(COMPILE, checkpoint, "--target", "cuda", "--stop-after", "frontend").stdout
    # These layers also lose their "model.", as some checkpoints' do.
    dump = re.sub(r"@(model\.layers[\w.]*)", r'@"\1"', dump).replace('"model.layers', '"layers')
    path = tmp_path / "<img src=x onerror=alert(2)>.mlir"
    path.write_text(dump.replace("self_attn.o_proj", markup + "\\FF").replace("layers.1.", "<b>bold</b>.1."))
    with explain(path) as page:
        assert page.inner_text("h1") == path.stem
        assert f"layers.0.{markup}\ufffd" in page.inner_text("#linears")
        page.locator("#kinds button").nth(1).click()
        assert "<b>bold</b>.1" in page.inner_text("#details")
        node(page, "</script>").click()
        assert markup in page.inner_text("#details")
        assert page.locator("img, b:text-is('bold')").count() == 0


def test_a_late_dump_shows_what_is_left(explain, checkpoint, tmp_path):
    dump = tmp_path / "dump.mlir"
    dump.write_text(succeed(COMPILE, checkpoint, "--target", "cuda", "--stop-after", "merge-launches").stdout)
    with explain(dump) as page:
        assert page.locator("#stages button").count() == 2
        assert "past the frontend" in page.inner_text("#fit-note")
        assert cells(page, "devices", "H100")[4] == "It fits"


def test_the_page_changes_nothing_of_the_artifact(checkpoint, tmp_path):
    succeed(COMPILE, checkpoint, *CPU.flags, "-o", tmp_path / "plain")
    page = succeed(COMPILE, checkpoint, *CPU.flags, "-o", tmp_path / "explained", "--explain", "-").stdout
    assert page.startswith("<!doctype html>")
    assert page.endswith("</html>\n")
    assert contents_of(tmp_path / "plain") == contents_of(tmp_path / "explained")


def test_a_page_alone_downloads_no_weights(checkpoint, tmp_path):
    with running_hub() as hub:
        hub.publish(contents_of(checkpoint))
        env = {"HF_HOME": tmp_path / "home", "HF_ENDPOINT": hub.address, "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        assert f"Model     {NAME}: " in succeed(COMPILE, NAME, "--explain", tmp_path / "page.html", env=env).stdout
        assert hub.downloads("model.safetensors") == []


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:100], "trace.json"),
        (lambda _: '{"decode_kernels": []}', "mlac-run --trace"),
        (lambda _: '{"traceEvents": []}', "no launch"),
        (lambda text: text.replace('"dur":', '"dur":-'), "dur cannot be"),
        (lambda text: text.replace('"bytes":', '"bytes":"many","was":'), "another type"),
        (lambda text: text.replace('"@embed"', '"@other"'), "@other"),
    ],
)
def test_a_wrong_trace_is_refused_and_the_old_page_stays(checkpoint, traced, tmp_path, damage, cause):
    trace, page = tmp_path / "trace.json", tmp_path / "page.html"
    trace.write_text(damage(traced[0].read_text()))
    page.write_text("old")
    assert cause in refuse(COMPILE, checkpoint, *CPU.flags, "--explain", page, "--profile", trace)
    assert page.read_text() == "old"


def test_the_page_replaces_no_input(checkpoint, traced):
    for path in (checkpoint / "config.json", traced[0]):
        assert "would replace" in refuse(COMPILE, checkpoint, *CPU.flags, "--profile", traced[0], "--explain", path)
