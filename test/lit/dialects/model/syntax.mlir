// Every op prints as it was written, and parses again from both its own form and the generic one.
// RUN: %cases %s | %cases | FileCheck %s
// RUN: %cases %s -mlir-print-op-generic | %cases | FileCheck %s

// CHECK: module attributes {model.end_tokens = array<i32: 1, 7>, model.max_context = 4096 : i64, model.passes = ["absorb-mla"]} {
module attributes {model.end_tokens = array<i32: 1, 7>, model.max_context = 4096 : i64, model.passes = ["absorb-mla"]} {
}

// -----

// CHECK: module attributes {model.options = #model.options<target = cuda, arch = "sm_90", precision = fast, marlin_rule = pad, absorb = false, force_fallback = ["*.o_proj"]>} {
module attributes {model.options = #model.options<target = cuda, arch = "sm_90", precision = fast, marlin_rule = pad, absorb = false, force_fallback = ["*.o_proj"]>} {
}

// -----

// CHECK: model.weight @norm.weight : tensor<8xbf16>
model.weight @norm.weight : tensor<8xbf16>
// CHECK: model.weight @"experts.*.weight" : tensor<2x4x8xf16, #model.encoding<int4, group = 4>>
model.weight @"experts.*.weight" : tensor<2x4x8xf16, #model.encoding<int4, group = 4>>
// CHECK: model.choice "down_proj" k 192 n 64 group 64 -> fallback "K = 192 is not divisible by 128"
model.choice "down_proj" k 192 n 64 group 64 -> fallback "K = 192 is not divisible by 128"
// CHECK: model.choice "lm_head" k 8 n 4 -> dense "the weight is not quantised"
model.choice "lm_head" k 8 n 4 -> dense "the weight is not quantised"
// CHECK-LABEL: model.graph @weights {
model.graph @weights {
  %w = "test.value"() : () -> tensor<4x8xf32>
  // CHECK: model.weight.load @"experts.*.weight"
  %stack = model.weight.load @"experts.*.weight" : tensor<2x4x8xf16, #model.encoding<int4, group = 4>>
  // CHECK: model.weight.constant [1.000000e+00, 5.000000e-01]
  %constant = model.weight.constant [1.000000e+00, 5.000000e-01] : tensor<2xf32>
  // CHECK: model.weight.decode %{{[0-9]+}}
  %decoded = model.weight.decode %stack : tensor<2x4x8xf16, #model.encoding<int4, group = 4>> -> tensor<2x4x8xf32>
  // CHECK: model.weight.split rows %{{[0-9]+}}
  %by_rows = model.weight.split rows %w : tensor<4x8xf32> -> tensor<2x2x8xf32>
  // CHECK: model.weight.split columns %{{[0-9]+}}
  %by_columns = model.weight.split columns %w : tensor<4x8xf32> -> tensor<2x4x4xf32>
  // CHECK: model.weight.take_rows %{{[0-9]+}} from 1
  %taken = model.weight.take_rows %decoded from 1 : tensor<2x4x8xf32> -> tensor<2x3x8xf32>
  // CHECK: model.weight.transpose %{{[0-9]+}}
  %transposed = model.weight.transpose %taken : tensor<2x3x8xf32> -> tensor<2x8x3xf32>
  // CHECK: model.weight.pad %{{[0-9]+}}
  %padded = model.weight.pad %w : tensor<4x8xf32> -> tensor<6x8xf32>
  // CHECK: model.weight.join %{{[0-9]+}}, %{{[0-9]+}}
  %joined = model.weight.join %w, %padded : tensor<4x8xf32>, tensor<6x8xf32> -> tensor<10x8xf32>
  // CHECK: model.weight.interleave %{{[0-9]+}}, %{{[0-9]+}}
  %interleaved = model.weight.interleave %w, %w : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<8x8xf32>
  // CHECK: model.weight.stack %{{[0-9]+}}, %{{[0-9]+}}
  %stacked = model.weight.stack %decoded, %decoded : tensor<2x4x8xf32>, tensor<2x4x8xf32> -> tensor<4x4x8xf32>
  "test.use"() : () -> ()
}

// -----

// CHECK-LABEL: model.graph @rows max_tokens 16 max_context 1024 {
model.graph @rows max_tokens 16 max_context 1024 {
  %table = "test.value"() : () -> tensor<4x8xf16>
  %gain = "test.value"() : () -> tensor<8xf32>
  %turns = "test.value"() : () -> tensor<2xf32>
  // CHECK: model.embed %{{[0-9]+}}
  %x = model.embed %table : tensor<4x8xf16> -> tensor<?x8xf32>
  // CHECK: model.norm %{{[0-9]+}}, %{{[0-9]+}} epsilon 5.000000e-01
  %normed = model.norm %x, %gain epsilon 5.000000e-01 : tensor<?x8xf32>, tensor<8xf32> -> tensor<?x8xf16>
  // CHECK: model.add %{{[0-9]+}}, %{{[0-9]+}}
  %sum = model.add %x, %x : tensor<?x8xf32>
  // CHECK: model.swiglu %{{[0-9]+}}, %{{[0-9]+}}
  %gated = model.swiglu %x, %sum : tensor<?x8xf32>, tensor<?x8xf32> -> tensor<?x8xf32>
  // CHECK: model.convert %{{[0-9]+}}
  %narrow = model.convert %x : tensor<?x8xf32> -> tensor<?x8xbf16>
  // CHECK: model.pad %{{[0-9]+}}
  %wide = model.pad %x : tensor<?x8xf32> -> tensor<?x12xf32>
  // CHECK: model.reshape %{{[0-9]+}}
  %heads = model.reshape %x : tensor<?x8xf32> -> tensor<?x2x4xf32>
  // CHECK: model.slice %{{[0-9]+}} from 4
  %part = model.slice %x from 4 : tensor<?x8xf32> -> tensor<?x4xf32>
  // CHECK: model.concat %{{[0-9]+}}, %{{[0-9]+}}
  %joined = model.concat %heads, %part : tensor<?x2x4xf32>, tensor<?x4xf32> -> tensor<?x2x8xf32>
  // CHECK: model.rope adjacent %{{[0-9]+}}, %{{[0-9]+}} amplitude 1.000000e+00
  %neighbours = model.rope adjacent %heads, %turns amplitude 1.000000e+00 : tensor<?x2x4xf32>, tensor<2xf32> -> tensor<?x2x4xf32>
  // CHECK: model.rope halves %{{[0-9]+}}, %{{[0-9]+}} amplitude 1.500000e+00
  %halves = model.rope halves %part, %turns amplitude 1.500000e+00 : tensor<?x4xf32>, tensor<2xf32> -> tensor<?x4xf32>
  // CHECK: model.output_rows %{{[0-9]+}}
  %logits = model.output_rows %x : tensor<?x8xf32> -> tensor<?x8xf32>
  // CHECK: model.sample %{{[0-9]+}}
  %choices = model.sample %logits : tensor<?x8xf32>
  // CHECK: model.output %{{[0-9]+}}, %{{[0-9]+}}
  model.output %logits, %choices : tensor<?x8xf32>
}

// -----

// CHECK-LABEL: model.graph @attention {
model.cache @layer
model.graph @attention {
  %row = "test.value"() : () -> tensor<?x12xf32>
  %q = "test.value"() : () -> tensor<?x2x12xf32>
  %w = "test.value"() : () -> tensor<2x4x8xf32>
  // CHECK: model.append @layer %{{[0-9]+}} : tensor<?x12xf32> -> !model.history<heads = 1, width = 12>
  %history = model.append @layer %row : tensor<?x12xf32> -> !model.history<heads = 1, width = 12>
  // CHECK: model.attention %{{[0-9]+}}, %{{[0-9]+}} scale 2.500000e-01 value_offset 4 : tensor<?x2x12xf32>, !model.history<heads = 1, width = 12> -> tensor<?x2x8xf32>
  %merged = model.attention %q, %history scale 2.500000e-01 value_offset 4 : tensor<?x2x12xf32>, !model.history<heads = 1, width = 12> -> tensor<?x2x8xf32>
  // CHECK: model.attention %{{[0-9]+}}, %{{[0-9]+}} scale 2.500000e-01 value_offset 0 unmerged : tensor<?x2x12xf32>, !model.history<heads = 1, width = 12> -> tensor<?x2x8xf32>
  %splits = model.attention %q, %history scale 2.500000e-01 value_offset 0 unmerged : tensor<?x2x12xf32>, !model.history<heads = 1, width = 12> -> tensor<?x2x8xf32>
  // CHECK: model.linear ["heads"] %{{[0-9]+}}, %{{[0-9]+}}
  %values = model.linear ["heads"] %splits, %w : tensor<?x2x8xf32>, tensor<2x4x8xf32> -> tensor<?x2x4xf32>
  "test.use"() : () -> ()
}

// -----

// CHECK-LABEL: model.graph @experts {
model.graph @experts {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %bias = "test.value"() : () -> tensor<8xf32>
  %w = "test.value"() : () -> tensor<8x8x8xf32>
  // CHECK: model.route softmax %{{[0-9]+}} scale 1.000000e+00 : tensor<?x8xf32> -> !model.routing<2 of 8>
  %greedy = model.route softmax %x scale 1.000000e+00 : tensor<?x8xf32> -> !model.routing<2 of 8>
  // CHECK: model.route sigmoid %{{[0-9]+}} bias(%{{[0-9]+}} : tensor<8xf32>) normalise scale 2.500000e+00 {group_top = 2 : i64, groups = 4 : i64, kept_groups = 2 : i64} : tensor<?x8xf32> -> !model.routing<2 of 8, shared 1>
  %grouped = model.route sigmoid %x bias(%bias : tensor<8xf32>) normalise scale 2.500000e+00 {group_top = 2 : i64, groups = 4 : i64, kept_groups = 2 : i64} : tensor<?x8xf32> -> !model.routing<2 of 8, shared 1>
  // CHECK: model.linear ["up"] %{{[0-9]+}}, %{{[0-9]+}} experts(%{{[0-9]+}} : !model.routing<2 of 8>)
  %slots = model.linear ["up"] %x, %w experts(%greedy : !model.routing<2 of 8>) : tensor<?x8xf32>, tensor<8x8x8xf32> -> tensor<?x2x8xf32>
  // CHECK: model.linear ["down"] %{{[0-9]+}}, %{{[0-9]+}} experts(%{{[0-9]+}} : !model.routing<2 of 8>) combined
  %fused = model.linear ["down"] %slots, %w experts(%greedy : !model.routing<2 of 8>) combined : tensor<?x2x8xf32>, tensor<8x8x8xf32> -> tensor<?x8xf32>
  // CHECK: model.combine %{{[0-9]+}}, %{{[0-9]+}} residual(%{{[0-9]+}} : tensor<?x8xf32>)
  %sum = model.combine %slots, %greedy residual(%x : tensor<?x8xf32>) : tensor<?x2x8xf32>, !model.routing<2 of 8> -> tensor<?x8xf32>
  "test.use"() : () -> ()
}

// -----

// CHECK-LABEL: model.graph @linears {
model.graph @linears {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %dense = "test.value"() : () -> tensor<256x128xf16>
  %gain = "test.value"() : () -> tensor<128xf32>
  %bias = "test.value"() : () -> tensor<256xf32>
  %w = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 64>>
  // CHECK: model.linear ["gate"] %{{[0-9]+}}, %{{[0-9]+}} precise
  %router = model.linear ["gate"] %x, %dense precise : tensor<?x128xf32>, tensor<256x128xf16> -> tensor<?x256xf32>
  // CHECK: model.linear ["gate_proj", "up_proj"] %{{[0-9]+}}, %{{[0-9]+}} norm(%{{[0-9]+}} : tensor<128xf32>) bias(%{{[0-9]+}} : tensor<256xf32>) gated residual(%{{[0-9]+}} : tensor<?x128xf32>) {epsilon = 5.000000e-01 : f32}
  %fused = model.linear ["gate_proj", "up_proj"] %x, %dense norm(%gain : tensor<128xf32>) bias(%bias : tensor<256xf32>) gated residual(%x : tensor<?x128xf32>) {epsilon = 5.000000e-01 : f32} : tensor<?x128xf32>, tensor<256x128xf16> -> tensor<?x128xf32>
  // CHECK: model.marlin_linear ["a"] %{{[0-9]+}}, %{{[0-9]+}}
  %marlin = model.marlin_linear ["a"] %x, %w : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  // CHECK: model.tiled_linear ["b"] %{{[0-9]+}}, %{{[0-9]+}}
  %tiled = model.tiled_linear ["b"] %x, %w : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  // CHECK: model.fallback_linear ["c"] %{{[0-9]+}}, %{{[0-9]+}} {reason = "to compare"}
  %fallback = model.fallback_linear ["c"] %x, %w {reason = "to compare"} : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  "test.use"() : () -> ()
}

// -----

// CHECK: model.cache @all
model.cache @all
// CHECK: model.cache @recent window 128
model.cache @recent window 128
// CHECK: model.cache @compressed every 4 encoding<fp8, group = 64>
model.cache @compressed every 4 encoding<fp8, group = 64>
