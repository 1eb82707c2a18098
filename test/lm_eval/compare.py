#!/usr/bin/env python3
"""Runs this folder's two small tasks through a server and through transformers in float32, and compares each sample.

It needs lm_eval[api,hf] in the Python that runs it. The tasks' items are model-written.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
METRICS = {"mlac_choices": "acc", "mlac_questions": "exact_match"}
# Float32 sums in another order move a logprob by about 1e-5, and weights or a cache in 16 bits by about 1e-2.
TOLERANCE = 1e-3

Samples = dict[str, list[dict[str, Any]]]


def evaluate(*model: str) -> Samples:
    with tempfile.TemporaryDirectory() as output:
        tasks = ["--include_path", str(HERE), "--tasks", ",".join(METRICS), "--log_samples", "--output_path", output]
        subprocess.run([sys.executable, "-m", "lm_eval", *model, *tasks], cwd=HERE, stdout=sys.stderr, check=True)
        files = {task: next(Path(output).rglob(f"samples_{task}_*.jsonl")) for task in METRICS}
        return {task: [json.loads(line) for line in file.read_bytes().splitlines()] for task, file in files.items()}


def paired_responses(served: Samples, reference: Samples, task: str) -> list[tuple[Any, Any]]:
    ours, theirs = ([each for sample in run[task] for each in sample["filtered_resps"]] for run in (served, reference))
    return list(zip(ours, theirs, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="of mlac-serve with an exact artifact, such as http://127.0.0.1:8000")
    parser.add_argument("checkpoint", help="the same model: a name on the hub, or a folder's absolute path")
    arguments = parser.parse_args()
    remote = f"model=mlac,base_url={arguments.url}/v1/completions,tokenizer_backend=remote,num_concurrent=4"
    served = evaluate("--model", "local-completions", "--model_args", remote)
    local = f"pretrained={arguments.checkpoint},dtype=float32"
    reference = evaluate("--model", "hf", "--model_args", local, "--device", "cpu")

    same_scores = True
    for task, metric in METRICS.items():
        ours, theirs = ([sample[metric] for sample in run[task]] for run in (served, reference))
        print(f"{task}: {sum(ours):.0f} of {len(ours)} right through the server, {sum(theirs):.0f} in transformers")
        same_scores &= ours == theirs
    scores, texts = (paired_responses(served, reference, task) for task in METRICS)
    gap = max(abs(float(ours[0]) - float(theirs[0])) for ours, theirs in scores)
    flags = sum(ours[1] != theirs[1] for ours, theirs in scores)
    different = sum(ours != theirs for ours, theirs in texts)
    print(f"{len(scores)} log-likelihoods: the largest difference is {gap:.2g}, and {flags} greedy flags differ")
    print(f"{len(texts)} generated texts: {different} differ")
    return 0 if same_scores and gap <= TOLERANCE and flags == different == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
