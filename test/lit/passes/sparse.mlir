// RUN: %cases --split-programs %s | FileCheck %s --check-prefix=SPLIT
// RUN: %cases --split-programs --fuse --lower-to-plan %s | FileCheck %s --check-prefix=PLAN

// Up to 2,048 tokens every row is chosen, so those steps get graphs without the selection.
// SPLIT-LABEL: model.graph @token_early max_tokens 1 max_context 512
// SPLIT-NOT: selected(
// SPLIT: model.graph @token_dense max_tokens 1 max_context 2048
// SPLIT-NOT: selected(
// SPLIT: model.graph @token max_tokens 1 {
// SPLIT: selected(
// SPLIT: model.graph @few_dense max_tokens 16 max_context 2048
// SPLIT-NOT: selected(
// SPLIT: model.graph @few max_tokens 16 {

// A dense program still caches the indexer's keys. No buffer grows with the context.
// PLAN-LABEL: plan.program @token_dense
// PLAN: plan.cache "keys"
// PLAN-NOT: @index_scores
// PLAN: @decode_attention
// PLAN-LABEL: plan.program @token max_tokens
// PLAN-NOT: plan.buffer {{([0-9]{9})}}
// PLAN: @index_scores
// PLAN: @index_merge
// PLAN: @sparse_attention
// PLAN: @merge_tokens
module attributes {model.max_context = 1073741824 : i64} {
  model.cache @keys
  model.cache @layer
  model.weight @table : tensor<64x64xbf16>
  model.graph @forward {
    %table = model.weight.load @table : tensor<64x64xbf16>
    %x = model.embed %table : tensor<64x64xbf16> -> tensor<?x64xbf16>
    %q = model.reshape %x : tensor<?x64xbf16> -> tensor<?x1x64xbf16>
    %w = model.slice %x from 0 : tensor<?x64xbf16> -> tensor<?x1xbf16>
    %keys = model.append @keys %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
    %rows = model.append @layer %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
    %best = model.select %q, %w, %keys
        : tensor<?x1x64xbf16>, tensor<?x1xbf16>, !model.history<heads = 1, width = 64> -> !model.selection<2048>
    %o = model.attention %q, %rows selected(%best : !model.selection<2048>) scale 1.0 value_offset 0
        : tensor<?x1x64xbf16>, !model.history<heads = 1, width = 64> -> tensor<?x1x64xf32>
    %flat = model.reshape %o : tensor<?x1x64xf32> -> tensor<?x64xf32>
    %logits = model.output_rows %flat : tensor<?x64xf32> -> tensor<?x64xf32>
    %next = model.sample %logits : tensor<?x64xf32>
    model.output %logits, %next : tensor<?x64xf32>
  }
}
