"""bench/gpu_peer.py against stand-ins for the programs that it times, and bench/chart.py on its figures."""

import json
import os
import sys
from xml.etree import ElementTree

import pytest
from harness.tools import ROOT, refuse, succeed

PEER = (sys.executable, ROOT / "bench/gpu_peer.py")
CHART = (sys.executable, ROOT / "bench/chart.py")
SVG = "{http://www.w3.org/2000/svg}"

# Each stand-in's rates follow from its flags, so a wrong flag or a mixed-up case shows in the figures. The peer's
# first run of a case is slow, so a mean would show too.
PRELUDE = f"""#!{sys.executable} -IS
import json, sys
def flag(name): return sys.argv[sys.argv.index(name) + 1]
def numbers(name): return [int(word) for word in flag(name).split(",")]
"""
MLAC_RUN = """
assert "--bench" in sys.argv and "--json" in sys.argv and flag("--repeats") == "3"
(prompt,), (steps,), (depth,), (batch,) = map(numbers, ("--prompt-length", "--generate", "--depth", "--batch"))
rates = {"prefill_tokens_per_second": 4 * prompt, "decode_tokens_per_second": (2 * steps + depth) * batch}
print(json.dumps({"device": "Card 9", **rates}))
"""
PEER_SETTINGS = """
assert open(flag("-m")).read() == "GGUF" and (flag("-fa"), flag("-ub")) == ("1", "2048")
print("a banner")
"""
LLAMA_BENCH = """
assert flag("-o") == "jsonl"
for depth in numbers("-d"):
    for prompt, steps in [(n, 0) for n in numbers("-p") if n] + [(0, n) for n in numbers("-n") if n]:
        samples = [1] + [prompt + steps + 2 * depth] * (int(flag("-r")) - 1)
        sizes = {"n_prompt": prompt, "n_gen": steps, "n_depth": depth}
        print(json.dumps({"build_commit": "abc123", "gpu_info": "Card 9", **sizes, "samples_ts": samples}))
"""
BATCHED_BENCH = """
assert flag("--output-format") == "jsonl"
(depth,), (steps,), batches = map(numbers, ("-npp", "-ntg", "-npl"))
for index, batch in enumerate(batches):
    if batch * (depth + steps) <= int(flag("-c")):
        print(json.dumps({"pl": batch, "speed_pp": 7, "speed_tg": batch * steps if batch in batches[:index] else 1}))
"""
RATES = {
    "decode": (256, 128),
    "decode, 8,192 cached tokens": (8448, 16512),
    "decode, 32,768 cached tokens": (33024, 65664),
    "batch of 16": (20480, 2048),
    "batch of 64": (81920, 8192),
    "prompt of 512": (2048, 512),
    "prompt of 8,192": (32768, 8192),
}
FIGURES = {
    "card": "Card 9",
    "driver": "580.1",
    "peer_commit": "abc123",
    "cases": [{"name": name, "mlac": ours, "llama.cpp": theirs} for name, (ours, theirs) in RATES.items()],
}


def write_program(path, source):
    path.write_text(PRELUDE + source)
    path.chmod(0o755)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "it's a $folder"
    (folder / "artifact").mkdir(parents=True)
    (folder / "model.gguf").write_text("GGUF")
    write_program(folder / "nvidia-smi", "print('580.1')")
    write_program(folder / "mlac-run", MLAC_RUN)
    write_program(folder / "llama-bench", PEER_SETTINGS + LLAMA_BENCH)
    write_program(folder / "llama-batched-bench", PEER_SETTINGS + BATCHED_BENCH)
    return folder


def compare(run, folder, *flags, **expected):
    inputs = (folder / "artifact", folder / "llama-bench", folder / "model.gguf", "--mlac-run", folder / "mlac-run")
    env = {"PATH": f"{folder}:{os.environ['PATH']}"}
    return run(*PEER, *inputs, "-o", folder / "figures.json", *flags, env=env, **expected)


def figures_in(folder):
    return json.loads((folder / "figures.json").read_text())


def test_every_case_reaches_the_table_and_the_json(folder):
    table = compare(succeed, folder).stdout
    assert figures_in(folder).items() >= FIGURES.items()
    assert "| batch of 64 | 81,920 | 8,192 | 10.00 |\n" in table
    assert "| decode, 8,192 cached tokens | 8,448 | 16,512 | 0.51 |\n" in table
    assert "Card 9, driver 580.1; llama.cpp abc123" in table


def test_batches_need_their_own_program(folder):
    moved = (folder / "llama-batched-bench").rename(folder / "elsewhere")
    assert "the batches are left out" in compare(succeed, folder).stderr
    assert figures_in(folder)["cases"] == [case for case in FIGURES["cases"] if "batch" not in case["name"]]
    compare(succeed, folder, "--batched-bench", moved)
    assert figures_in(folder)["cases"] == FIGURES["cases"]


@pytest.mark.parametrize(
    ("program", "source", "cause"),
    [
        ("llama-bench", "sys.exit('out of memory')", "llama-bench failed with status 1\nout of memory"),
        ("llama-bench", "print('| a table |')", "llama-bench printed no results"),
        ("llama-bench", "print('{\"n_prompt\": ')", "llama-bench printed a line that is not JSON"),
        ("llama-bench", LLAMA_BENCH.replace("n_depth", "depth"), "lacks the field 'n_depth'"),
        ("llama-bench", LLAMA_BENCH.replace("Card 9", ""), "mlac ran on Card 9, and llama.cpp on no GPU"),
        ("llama-batched-bench", BATCHED_BENCH.replace('int(flag("-c"))', "20000"), 'no rate for "batch of 64"'),
        ("mlac-run", MLAC_RUN.replace("Card 9", "CPU (2 threads)"), "mlac ran on CPU (2 threads)"),
        ("mlac-run", "sys.exit('the artifact is damaged')", "the artifact is damaged"),
    ],
    ids=["fails", "no_json", "cut_short", "old", "peer_on_cpu", "skips_a_batch", "mlac_on_cpu", "mlac_fails"],
)
def test_a_failure_is_named_and_keeps_earlier_figures(folder, program, source, cause):
    write_program(folder / program, source)
    (folder / "figures.json").write_text("[1]")
    assert cause in compare(refuse, folder)
    assert figures_in(folder) == [1]


@pytest.mark.parametrize("flag", ["--output", "--batched-bench", "--mlac-run"])
def test_a_wrong_path_is_refused_before_measuring(folder, flag):
    assert "absent/file is not a" in compare(refuse, folder, flag, folder / "absent/file", status=2)


def chart(run, folder, figures):
    (folder / "figures.json").write_text(json.dumps(figures))
    return run(*CHART, folder / "figures.json", "-o", folder / "chart.svg")


def test_the_chart_has_bars_in_proportion_and_text_as_text(tmp_path):
    card = '<b>"R&D" \u00e9</b>'
    chart(succeed, tmp_path, {**FIGURES, "card": card})
    svg = ElementTree.parse(tmp_path / "chart.svg").getroot()
    texts = [each.text for each in svg.iter(f"{SVG}text")]
    assert {f"Tokens a second on {card}", *RATES, "81,920", "0.51\u00d7"} <= set(texts)
    bars = list(svg.iter(f"{SVG}rect"))[-2 * len(RATES) :]
    widths = [float(each.get("width")) for each in bars]
    drawn = [ours / theirs for ours, theirs in zip(widths[::2], widths[1::2], strict=True)]
    assert drawn == pytest.approx([ours / theirs for ours, theirs in RATES.values()], rel=0.01)
    assert float(bars[0].get("x")) + max(widths) < float(svg.get("width"))


def test_the_ratio_is_over_the_faster_peer(tmp_path):
    chart(succeed, tmp_path, {**FIGURES, "cases": [{"name": "decode", "mlac": 6, "vLLM": 8, "llama.cpp": 3}]})
    texts = {each.text for each in ElementTree.parse(tmp_path / "chart.svg").iter(f"{SVG}text")}
    assert {"0.75\u00d7", "vLLM", "llama.cpp"} <= texts


@pytest.mark.parametrize(
    ("figures", "cause"),
    [
        ({}, "lacks the key 'cases'"),
        ({**FIGURES, "cases": []}, "no cases"),
        ({**FIGURES, "cases": [{"name": "decode", "mlac": 1, "llama.cpp": 0}]}, "rate 0 for llama.cpp"),
        ({**FIGURES, "cases": [{"name": "decode", "mlac": 1}]}, "has no peer"),
    ],
)
def test_figures_that_cannot_be_drawn(tmp_path, figures, cause):
    assert cause in chart(refuse, tmp_path, figures)
    assert not (tmp_path / "chart.svg").exists()
