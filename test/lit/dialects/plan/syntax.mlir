// Every op prints as it was written, and parses again from both its own form and the generic one.
// RUN: mlac-opt %s | mlac-opt | FileCheck %s
// RUN: mlac-opt %s -mlir-print-op-generic | mlac-opt | FileCheck %s

// CHECK: model.weight @w : tensor<64x64xf16, #model.int4<group = 32>>
model.weight @w : tensor<64x64xf16, #model.int4<group = 32>>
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
  %w = model.weight.load @w : tensor<64x64xf16, #model.int4<group = 32>>
  // CHECK: plan.yield %{{[0-9]+}}
  plan.yield %w : tensor<64x64xf16, #model.int4<group = 32>>
}
// CHECK: plan.weight @w.for_cpu strips at 4096 {
plan.weight @w.for_cpu strips at 4096 {
  // CHECK: model.weight.load @w
  %w = model.weight.load @w : tensor<64x64xf16, #model.int4<group = 32>>
  // CHECK: plan.yield %{{[0-9]+}}
  plan.yield %w : tensor<64x64xf16, #model.int4<group = 32>>
}

// CHECK: plan.kernel @scalars = "norm" threads 128 {element = bf16, epsilon = 5.000000e-01 : f32, gated = true, width = 8 : i64}
plan.kernel @scalars = "norm" threads 128 {element = bf16, epsilon = 5.000000e-01 : f32, gated = true, width = 8 : i64}
// CHECK: plan.kernel @nested = "matmul" threads 128 {weights = {group = 32 : i64, kind = "marlin_weights"}}
plan.kernel @nested = "matmul" threads 128 {weights = {group = 32 : i64, kind = "marlin_weights"}}
// CHECK: plan.kernel @rows = "copy" threads 1 {input = #plan.rows<f16, stride = 12, head_stride = 4, align = 4>, output = #plan.rows<bf16, stride = 8, head_stride = 0, align = 8, cached = true>}
plan.kernel @rows = "copy" threads 1 {input = #plan.rows<f16, stride = 12, head_stride = 4, align = 4>, output = #plan.rows<bf16, stride = 8, head_stride = 0, align = 8, cached = true>}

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
  // CHECK: plan.result logits width 100
  %logits = plan.result logits width 100
  // CHECK: plan.result next_tokens width 1
  %choices = plan.result next_tokens width 1
  // CHECK: plan.address @w.for_cuda
  %weight = plan.address @w.for_cuda
}

// CHECK-LABEL: plan.program @launches max_tokens 16 {
plan.program @launches max_tokens 16 {
  // CHECK: plan.buffer 32 bytes
  %a = plan.buffer 32 bytes
  // CHECK: plan.buffer 48 bytes
  %b = plan.buffer 48 bytes
  // CHECK: plan.launch @scalars ["a", "b"] blocks(tokens ceildiv 4, 256) reads(input = %{{[0-9]+}}, norm = %{{[0-9]+}}) writes(output = %{{[0-9]+}})
  plan.launch @scalars ["a", "b"] blocks(tokens ceildiv 4, 256) reads(input = %a, norm = %a) writes(output = %b)
  // CHECK: plan.launch @rows [] blocks(sequences - decodes, outputs * 2, processors floordiv 3, tokens mod 5) reads() writes()
  plan.launch @rows [] blocks(sequences - decodes, outputs * 2, processors floordiv 3, tokens mod 5) reads() writes()
  // CHECK: plan.launch @nested [] blocks(1) reads(weights = %{{[0-9]+}}) writes(output = %{{[0-9]+}}) {picks = 2 : i64, routed_matrices = 8 : i64}
  plan.launch @nested [] blocks(1) reads(weights = %a) writes(output = %b) {picks = 2 : i64, routed_matrices = 8 : i64}
  // CHECK: plan.together {
  plan.together {
    // CHECK: plan.launch @scalars ["first"] blocks(tokens) reads(input = %{{[0-9]+}}) writes(output = %{{[0-9]+}})
    plan.launch @scalars ["first"] blocks(tokens) reads(input = %a) writes(output = %b)
    // CHECK: plan.launch @nested ["second"] blocks(outputs) reads(input = %{{[0-9]+}}) writes(output = %{{[0-9]+}})
    plan.launch @nested ["second"] blocks(outputs) reads(input = %a) writes(output = %b)
  }
}
