// The ops of sharding print as they were written, and their verifiers refuse what would not run.
// RUN: %cases %s | %cases | FileCheck %s

// CHECK: absorb = true, ranks = 2>
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  // CHECK: model.choice "down" k 128 n 8 group 32 shares [128, 64] -> fallback "why"
  model.choice "down" k 128 n 8 group 32 shares [128, 64] -> fallback "why"
  %w = "test.value"() : () -> tensor<8x192xf16, #model.encoding<int4, group = 32>>
  // CHECK: model.weight.shard columns %{{.*}} from [0, 64] take [64, 32] sections 2 :
  %part = model.weight.shard columns %w from [0, 64] take [64, 32] sections 2
      : tensor<8x192xf16, #model.encoding<int4, group = 32>> -> tensor<8x128xf16, #model.encoding<int4, group = 32>>
  %x = "test.value"() : () -> tensor<?x8xf32>
  // CHECK: model.all_reduce %{{.*}} : tensor<?x8xf32>
  %sum = model.all_reduce %x : tensor<?x8xf32>
  // CHECK: model.all_gather %{{.*}} [8, 5] : tensor<?x8xf32> -> tensor<?x13xf32>
  %whole = model.all_gather %x [8, 5] : tensor<?x8xf32> -> tensor<?x13xf32>
  plan.program @p max_tokens 1 {
    %rows = plan.buffer 64 bytes
    // CHECK: plan.all_reduce %{{.*}} rows(tokens) stride 32
    plan.all_reduce %rows rows(tokens) stride 32
    // CHECK: plan.all_gather %{{.*}} rows(outputs * 2) stride 32 parts [16, 12]
    plan.all_gather %rows rows(outputs * 2) stride 32 parts [16, 12]
  }
}

// -----

module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  %x = "test.value"() : () -> tensor<128x128xf16, #model.encoding<int4, group = 64>>
  // expected-error @below {{cannot cut through a group of 64}}
  %y = model.weight.shard columns %x from [0, 96] take [96, 32] : tensor<128x128xf16, #model.encoding<int4, group = 64>> -> tensor<128x96xf16, #model.encoding<int4, group = 64>>
}

// -----

module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  %x = "test.value"() : () -> tensor<8xf32>
  // expected-error @below {{takes 5 from 4 of 8}}
  %y = model.weight.shard rows %x from [0, 4] take [4, 5] : tensor<8xf32> -> tensor<5xf32>
}

// -----

module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  %x = "test.value"() : () -> tensor<8xf32>
  // expected-error @below {{needs a share for each of 2 ranks}}
  %y = model.weight.shard rows %x from [0] take [8] : tensor<8xf32> -> tensor<8xf32>
}

// -----

module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  %x = "test.value"() : () -> tensor<8xf32>
  // expected-error @below {{gives 'tensor<5xf32>', not 'tensor<3xf32>'}}
  %y = model.weight.shard rows %x from [0, 3] take [3, 5] : tensor<8xf32> -> tensor<3xf32>
}

// -----

module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  %x = "test.value"() : () -> tensor<?x8xbf16>
  // expected-error @below {{sums f32, not 'bf16'}}
  %y = model.all_reduce %x : tensor<?x8xbf16>
}

// -----

module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  %x = "test.value"() : () -> tensor<?x8xf32>
  // expected-error @below {{needs a size for each of 2 ranks, from 1 up to a largest of 8}}
  %y = model.all_gather %x [8, 9] : tensor<?x8xf32> -> tensor<?x17xf32>
}

// -----

module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  plan.program @p max_tokens 1 {
    %rows = plan.buffer 64 bytes
    // expected-error @below {{needs a part for each of 2 ranks, which together fit a row of 32}}
    plan.all_gather %rows rows(tokens) stride 32 parts [16, 20]
  }
}
