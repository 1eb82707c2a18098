"""The cheapest input that makes the compiler generate code, for tests that care only how it does so."""

from pathlib import Path

# It has already been split into programs, so there is just this one.
MODULE = """
module attributes {model.max_context = 8 : i64, model.passes = ["split-programs"]} {
  model.weight @table.weight : tensor<8x8xf32>
  model.graph @token max_tokens 1 {
    %table = model.weight.load @table.weight : tensor<8x8xf32>
    %rows = model.embed %table : tensor<8x8xf32> -> tensor<?x8xf32>
    %logits = model.output_rows %rows : tensor<?x8xf32> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
}
"""


def write_module(folder: Path) -> Path:
    path = folder / "tiny.mlir"
    path.write_text(MODULE)
    return path
