// Every op prints as it was written, and parses again from both its own form and the generic one.
// RUN: mlac-opt %s | mlac-opt | FileCheck %s
// RUN: mlac-opt %s -mlir-print-op-generic | mlac-opt | FileCheck %s

// CHECK: model.weight @w : tensor<64x64xf16, #model.encoding<int4, group = 32>>
model.weight @w : tensor<64x64xf16, #model.encoding<int4, group = 32>>
// CHECK: plan.weight @gain.packed plain {
plan.weight @gain.packed plain {
  // CHECK: model.weight.constant [1.000000e+00]
  %gain = model.weight.constant [1.000000e+00] : tensor<1xf32>
  // CHECK: plan.yield %{{[0-9]+}}
  plan.yield %gain : tensor<1xf32>
}
// CHECK: plan.weight @w.for_cuda fragments at 256 {
plan.weight @w.for_cuda fragments at 256 {
  // CHECK: model.weight.load @w
  %w = model.weight.load @w : tensor<64x64xf16, #model.encoding<int4, group = 32>>
  // CHECK: plan.yield %{{[0-9]+}}
  plan.yield %w : tensor<64x64xf16, #model.encoding<int4, group = 32>>
}
// CHECK: plan.weight @w.for_cpu strips at 4096 {
plan.weight @w.for_cpu strips at 4096 {
  // CHECK: model.weight.load @w
  %w = model.weight.load @w : tensor<64x64xf16, #model.encoding<int4, group = 32>>
  // CHECK: plan.yield %{{[0-9]+}}
  plan.yield %w : tensor<64x64xf16, #model.encoding<int4, group = 32>>
}

// CHECK: plan.kernel @flat = "sample" {input = #plan.rows<f16, stride = 12, head_stride = 4, align = 4>, width = 8 : i64}
plan.kernel @flat = "sample" {input = #plan.rows<f16, stride = 12, head_stride = 4, align = 4>, width = 8 : i64}
// CHECK: plan.kernel @nested = "norm" {epsilon = 5.000000e-01 : f32, grid = {heads = 1 : i64, lanes = 4 : i64, space = "tokens", threads = 128 : i64, width = 8 : i64}, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>, output = #plan.rows<bf16, stride = 8, head_stride = 0, align = 8, group = 1>}
plan.kernel @nested = "norm" {epsilon = 5.000000e-01 : f32, grid = {heads = 1 : i64, lanes = 4 : i64, space = "tokens", threads = 128 : i64, width = 8 : i64}, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>, output = #plan.rows<bf16, stride = 8, head_stride = 0, align = 8, group = 1>}

// CHECK-LABEL: plan.program @pointers max_tokens 1 max_context 1024 {
plan.program @pointers max_tokens 1 max_context 1024 {
  // CHECK: plan.buffer 64 bytes
  %unplaced = plan.buffer 64 bytes
  // CHECK: plan.buffer 64 bytes at 256
  %placed = plan.buffer 64 bytes at 256
  // CHECK: plan.offset %{{[0-9]+}} + 63
  %inside = plan.offset %placed + 63
  // CHECK: plan.cache "layer" 1152 bytes at 2304
  %cache = plan.cache "layer" 1152 bytes at 2304
  // CHECK: plan.cache "recent" 256 bytes at 0 group 1 every 4 window 128
  %recent = plan.cache "recent" 256 bytes at 0 group 1 every 4 window 128
  // CHECK: plan.result logits width 100
  %logits = plan.result logits width 100
  // CHECK: plan.result next_tokens width 1
  %choices = plan.result next_tokens width 1
  // CHECK: plan.address @w.for_cuda
  %weight = plan.address @w.for_cuda
}

// CHECK-LABEL: plan.program @launches max_tokens 16 short_chunks<rows = 16, tokens = 8, depth = 2> {
plan.program @launches max_tokens 16 short_chunks<rows = 16, tokens = 8, depth = 2> {
  // CHECK: plan.buffer 32 bytes
  %a = plan.buffer 32 bytes
  // CHECK: plan.buffer 48 bytes
  %b = plan.buffer 48 bytes
  // CHECK: plan.launch @nested ["a", "b"] blocks(tokens ceildiv 4, 256) reads(input = %{{[0-9]+}}, norm = %{{[0-9]+}}) writes(output = %{{[0-9]+}})
  plan.launch @nested ["a", "b"] blocks(tokens ceildiv 4, 256) reads(input = %a, norm = %a) writes(output = %b)
  // CHECK: plan.launch @flat [] blocks(sequences - decodes, outputs * 2, processors floordiv 3, decode_rows mod 5) reads(input = %{{[0-9]+}}) writes(output = %{{[0-9]+}})
  plan.launch @flat [] blocks(sequences - decodes, outputs * 2, processors floordiv 3, decode_rows mod 5) reads(input = %a) writes(output = %b)
  // CHECK: plan.launch @flat [] blocks(1) reads(input = %{{[0-9]+}}) writes(output = %{{[0-9]+}}) {picks = 2 : i64, routed_matrices = 8 : i64}
  plan.launch @flat [] blocks(1) reads(input = %a) writes(output = %b) {picks = 2 : i64, routed_matrices = 8 : i64}
  // CHECK: plan.together {
  plan.together {
    // CHECK: plan.launch @flat ["first"] blocks(tokens) reads(input = %{{[0-9]+}}) writes(output = %{{[0-9]+}})
    plan.launch @flat ["first"] blocks(tokens) reads(input = %a) writes(output = %b)
    // CHECK: plan.launch @flat ["second"] blocks(outputs) reads(input = %{{[0-9]+}}) writes(output = %{{[0-9]+}})
    plan.launch @flat ["second"] blocks(outputs) reads(input = %a) writes(output = %b)
  }
  // CHECK: plan.for_pieces of 8 pages {
  plan.for_pieces of 8 pages {
    // CHECK: plan.launch @flat [] blocks(piece_pages) reads(input = %{{[0-9]+}}) writes(output = %{{[0-9]+}})
    plan.launch @flat [] blocks(piece_pages) reads(input = %a) writes(output = %b)
  }
}
