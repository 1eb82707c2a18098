// RUN: mlac-opt -split-input-file -verify-diagnostics --quantise-weights %s | FileCheck %s

model.weight @table : tensor<8x96xf32>
model.weight @up : tensor<192x96xbf16>
model.weight @mix : tensor<134x192xf32, #model.encoding<fp8, group = 128>>
model.weight @down : tensor<72x134xf16>
model.weight @out : tensor<8x72xf16>
model.weight @router : tensor<8x8xf16>
model.weight @head : tensor<8x8xf16>

// CHECK-LABEL: model.graph @groups
model.graph @groups {
  %table = model.weight.load @table : tensor<8x96xf32>
  %x = model.embed %table : tensor<8x96xf32> -> tensor<?x96xf32>

  // CHECK: %[[UP:.*]] = model.weight.quantise {{.*}} -> tensor<192x96xbf16, #model.encoding<int4, group = 32>>
  // CHECK: model.linear ["up"] %{{.*}}, %[[UP]]
  %up = model.weight.load @up : tensor<192x96xbf16>
  %a = model.linear ["up"] %x, %up : tensor<?x96xf32>, tensor<192x96xbf16> -> tensor<?x192xf32>

  // CHECK: model.weight.quantise {{.*}} #model.encoding<fp8, group = 128>> -> tensor<134x192xbf16, #model.encoding<int4, group = 64>>
  %mix = model.weight.load @mix : tensor<134x192xf32, #model.encoding<fp8, group = 128>>
  %b = model.linear ["mix"] %a, %mix : tensor<?x192xf32>, tensor<134x192xf32, #model.encoding<fp8, group = 128>> -> tensor<?x134xf32>

  // CHECK: model.weight.quantise {{.*}} -> tensor<72x134xbf16, #model.encoding<int4, group = 67>>
  %down = model.weight.load @down : tensor<72x134xf16>
  %c = model.linear ["down"] %b, %down : tensor<?x134xf32>, tensor<72x134xf16> -> tensor<?x72xf32>

  // CHECK: model.weight.quantise {{.*}} -> tensor<8x72xbf16, #model.encoding<int4, group = 18>>
  %out = model.weight.load @out : tensor<8x72xf16>
  %d = model.linear ["out"] %c, %out : tensor<?x72xf32>, tensor<8x72xf16> -> tensor<?x8xf32>

  // A router and the head stay as they are.
  // CHECK-NOT: model.weight.quantise
  // CHECK: model.output %
  %router = model.weight.load @router : tensor<8x8xf16>
  %e = model.linear ["router"] %d, %router precise : tensor<?x8xf32>, tensor<8x8xf16> -> tensor<?x8xf32>
  %head = model.weight.load @head : tensor<8x8xf16>
  %logits = model.linear ["head"] %e, %head : tensor<?x8xf32>, tensor<8x8xf16> -> tensor<?x8xf32>
  %next = model.sample %logits : tensor<?x8xf32>
  model.output %logits, %next : tensor<?x8xf32>
}

// -----

// expected-warning @below {{--quantize changes nothing}}
module {
  model.weight @unused : tensor<64x64xf16, #model.encoding<int4, group = 32>>
}
