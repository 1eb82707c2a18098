"""Records what transformers makes of SmolLM2 in float32, for test_smollm2.py. Needs torch and transformers."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWER_TOKENS, WINDOW = 64, 2048
# A system message or None, and the user's messages.
CHATS = [
    (None, ["What is the capital of France?"]),
    (None, ["Write a Python function that reverses a string."]),
    (None, ["Say hello in Japanese (こんにちは), and add an emoji 😀."]),
    ("You are a pirate. Answer briefly.", ["Why is the sea salty?"]),
    (None, ["My name is Ada, and I have 3 cats.", "How many cats do I have?", "Suggest a name for one of them."]),
]


def converse(model: Any, tokenizer: Any, system: str | None, questions: list[str]) -> dict[str, object]:
    messages = [{"role": "system", "content": system}] if system else []
    turns = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        prompt = inputs["input_ids"][0].tolist()
        ids = model.generate(**inputs, do_sample=False, max_new_tokens=ANSWER_TOKENS)[0, len(prompt) :].tolist()
        answer = tokenizer.decode(ids, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
        turns.append({"question": question, "answer": answer, "prompt_ids": prompt, "answer_ids": ids})
    return {"system": system, "turns": turns, "perplexity": perplexity(model, prompt + ids)}


def perplexity(model: Any, ids: list[int]) -> float:
    windows = [window for window in torch.tensor([ids]).split(WINDOW, dim=1) if window.numel() > 1]
    with torch.no_grad():
        surprise = sum(float(model(window, labels=window).loss) * (window.numel() - 1) for window in windows)
    return math.exp(surprise / sum(window.numel() - 1 for window in windows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--perplexity", type=Path, metavar="FILE", help="print this text's, and record nothing")
    text = parser.parse_args().perplexity
    # AutoTokenizer would put GPT-2's pre-tokenizer in place of that of tokenizer.json, which also splits at digits.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    if text:
        ids = tokenizer.encode(text.read_bytes().decode("utf-8-sig"))
        print(f"{perplexity(model, ids):.4f} on {len(ids)} tokens")
        return
    chats = ",\n".join(json.dumps(converse(model, tokenizer, *chat), ensure_ascii=False) for chat in CHATS)
    Path(__file__).with_name("smollm2.json").write_text(
        f'{{"model": "{MODEL}", "answer_tokens": {ANSWER_TOKENS}, "chats": [\n{chats}\n]}}\n', "utf-8"
    )


if __name__ == "__main__":
    main()
