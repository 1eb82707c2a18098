// RUN: %cases --shard %s | FileCheck %s

// CHECK-LABEL: @cuts_keep_the_marlin_rule
// CHECK: %[[UP:.*]] = model.weight.shard rows {{.*}} from [0, 768] take [768, 640] {{.*}} -> tensor<768x128xf32>
// CHECK: %[[DOWN:.*]] = model.weight.shard columns {{.*}} from [0, 768] take [768, 640] {{.*}} -> tensor<128x768xf16,
// CHECK: model.linear ["up"] %{{.*}}, %[[UP]]
// CHECK: %[[PART:.*]] = model.linear ["down"] %{{.*}}, %[[DOWN]]
// CHECK-NEXT: %[[SUM:.*]] = model.all_reduce %[[PART]]
// CHECK-NEXT: "test.use"(%[[SUM]])
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  model.graph @cuts_keep_the_marlin_rule {
    %x = "test.value"() : () -> tensor<?x128xf32>
    %up = "test.value"() : () -> tensor<1408x128xf32>
    %down = "test.value"() : () -> tensor<128x1408xf16, #model.encoding<int4, group = 64>>
    %g = model.linear ["up"] %x, %up : tensor<?x128xf32>, tensor<1408x128xf32> -> tensor<?x1408xf32>
    %h = model.swiglu %g, %g : tensor<?x1408xf32>, tensor<?x1408xf32> -> tensor<?x1408xf32>
    %y = model.linear ["down"] %h, %down : tensor<?x1408xf32>, tensor<128x1408xf16, #model.encoding<int4, group = 64>> -> tensor<?x128xf32>
    "test.use"(%y) : (tensor<?x128xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @the_cpu_needs_only_whole_groups
// CHECK: model.weight.shard columns {{.*}} take [704, 704]
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  model.graph @the_cpu_needs_only_whole_groups {
    %x = "test.value"() : () -> tensor<?x128xf32>
    %up = "test.value"() : () -> tensor<1408x128xf32>
    %down = "test.value"() : () -> tensor<128x1408xf16, #model.encoding<int4, group = 64>>
    %g = model.linear ["up"] %x, %up : tensor<?x128xf32>, tensor<1408x128xf32> -> tensor<?x1408xf32>
    %h = model.swiglu %g, %g : tensor<?x1408xf32>, tensor<?x1408xf32> -> tensor<?x1408xf32>
    %y = model.linear ["down"] %h, %down : tensor<?x1408xf32>, tensor<128x1408xf16, #model.encoding<int4, group = 64>> -> tensor<?x128xf32>
    "test.use"(%y) : (tensor<?x128xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @too_few_tiles_leave_groups
// CHECK: model.weight.shard columns {{.*}} from [0, 64, 128] take [64, 64, 32]
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 3>} {
  model.graph @too_few_tiles_leave_groups {
    %x = "test.value"() : () -> tensor<?x128xf32>
    %up = "test.value"() : () -> tensor<160x128xf32>
    %down = "test.value"() : () -> tensor<128x160xf16, #model.encoding<int4, group = 64>>
    %g = model.linear ["up"] %x, %up : tensor<?x128xf32>, tensor<160x128xf32> -> tensor<?x160xf32>
    %h = model.swiglu %g, %g : tensor<?x160xf32>, tensor<?x160xf32> -> tensor<?x160xf32>
    %y = model.linear ["down"] %h, %down : tensor<?x160xf32>, tensor<128x160xf16, #model.encoding<int4, group = 64>> -> tensor<?x128xf32>
    "test.use"(%y) : (tensor<?x128xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @the_only_group_is_cut_anywhere
// CHECK: model.weight.shard columns {{.*}} -> tensor<128x64xf16, #model.encoding<int4, group = 64>>
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  model.graph @the_only_group_is_cut_anywhere {
    %x = "test.value"() : () -> tensor<?x128xf32>
    %up = "test.value"() : () -> tensor<128x128xf32>
    %down = "test.value"() : () -> tensor<128x128xf16, #model.encoding<int4, group = 128>>
    %g = model.linear ["up"] %x, %up : tensor<?x128xf32>, tensor<128x128xf32> -> tensor<?x128xf32>
    %h = model.swiglu %g, %g : tensor<?x128xf32>, tensor<?x128xf32> -> tensor<?x128xf32>
    %y = model.linear ["down"] %h, %down : tensor<?x128xf32>, tensor<128x128xf16, #model.encoding<int4, group = 128>> -> tensor<?x128xf32>
    "test.use"(%y) : (tensor<?x128xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @one_rank_has_the_bias
// CHECK: %[[BIAS:.*]] = model.weight.shard rows {{.*}} from [0, 0] take [128, 0] : tensor<128xf32> -> tensor<128xf32>
// CHECK: model.linear ["down"] {{.*}} bias(%[[BIAS]] :
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  model.graph @one_rank_has_the_bias {
    %x = "test.value"() : () -> tensor<?x128xf32>
    %up = "test.value"() : () -> tensor<64x128xf32>
    %down = "test.value"() : () -> tensor<128x64xf32>
    %bias = "test.value"() : () -> tensor<128xf32>
    %g = model.linear ["up"] %x, %up : tensor<?x128xf32>, tensor<64x128xf32> -> tensor<?x64xf32>
    %h = model.swiglu %g, %g : tensor<?x64xf32>, tensor<?x64xf32> -> tensor<?x64xf32>
    %y = model.linear ["down"] %h, %down bias(%bias : tensor<128xf32>) : tensor<?x64xf32>, tensor<128x64xf32> -> tensor<?x128xf32>
    "test.use"(%y) : (tensor<?x128xf32>) -> ()
  }
}

// -----

// expected-error @below {{down takes 256 channels in groups of 128, and each rank needs one. The counts that work: 1, 2}}
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 3>} {
  model.graph @too_few_groups {
    %x = "test.value"() : () -> tensor<?x128xf32>
    %up = "test.value"() : () -> tensor<256x128xf32>
    %down = "test.value"() : () -> tensor<128x256xf16, #model.encoding<int4, group = 128>>
    %g = model.linear ["up"] %x, %up : tensor<?x128xf32>, tensor<256x128xf32> -> tensor<?x256xf32>
    %h = model.swiglu %g, %g : tensor<?x256xf32>, tensor<?x256xf32> -> tensor<?x256xf32>
    %y = model.linear ["down"] %h, %down : tensor<?x256xf32>, tensor<128x256xf16, #model.encoding<int4, group = 128>> -> tensor<?x128xf32>
    "test.use"(%y) : (tensor<?x128xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @ranks_share_a_cached_head
// CHECK: model.weight.shard rows {{.*}} from [0, 64, 96, 160] take [64, 32, 64, 32] : tensor<192x128xf32>
// CHECK: model.weight.shard rows {{.*}} from [0, 0, 64, 64] take [64, 64, 64, 64] : tensor<128x128xf32>
// CHECK: model.append @layer {{.*}} -> !model.history<heads = 1, width = 64>
// CHECK-NOT: model.append
// CHECK: model.all_reduce
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 4>} {
  model.cache @layer
  model.graph @ranks_share_a_cached_head {
    %x = "test.value"() : () -> tensor<?x128xf32>
    %wq = "test.value"() : () -> tensor<192x128xf32>
    %wkv = "test.value"() : () -> tensor<128x128xf32>
    %wo = "test.value"() : () -> tensor<128x192xf32>
    %q = model.linear ["q"] %x, %wq : tensor<?x128xf32>, tensor<192x128xf32> -> tensor<?x192xf32>
    %heads = model.reshape %q : tensor<?x192xf32> -> tensor<?x6x32xf32>
    %kv = model.linear ["kv"] %x, %wkv : tensor<?x128xf32>, tensor<128x128xf32> -> tensor<?x128xf32>
    %rows = model.reshape %kv : tensor<?x128xf32> -> tensor<?x2x64xf32>
    %history = model.append @layer %rows : tensor<?x2x64xf32> -> !model.history<heads = 2, width = 64>
    %a = model.attention %heads, %history scale 1.0 value_offset 32
        : tensor<?x6x32xf32>, !model.history<heads = 2, width = 64> -> tensor<?x6x32xf32>
    %joined = model.reshape %a : tensor<?x6x32xf32> -> tensor<?x192xf32>
    %y = model.linear ["o"] %joined, %wo : tensor<?x192xf32>, tensor<128x192xf32> -> tensor<?x128xf32>
    "test.use"(%y) : (tensor<?x128xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @a_head_narrower_than_a_group_is_gathered
// CHECK: %[[ROWS:.*]] = model.weight.shard rows {{.*}} take [64, 64] : tensor<128x64xf16,
// CHECK: %[[WHOLE:.*]] = model.all_gather %{{.*}} [32, 32]
// CHECK-NEXT: %[[PART:.*]] = model.linear ["o"] %[[WHOLE]], %[[ROWS]]
// CHECK-NEXT: model.all_gather %[[PART]] [64, 64]
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  model.cache @layer
  model.graph @a_head_narrower_than_a_group_is_gathered {
    %x = "test.value"() : () -> tensor<?x128xf32>
    %wq = "test.value"() : () -> tensor<64x128xf32>
    %wkv = "test.value"() : () -> tensor<128x128xf32>
    %wo = "test.value"() : () -> tensor<128x64xf16, #model.encoding<int4, group = 48>>
    %q = model.linear ["q"] %x, %wq : tensor<?x128xf32>, tensor<64x128xf32> -> tensor<?x64xf32>
    %heads = model.reshape %q : tensor<?x64xf32> -> tensor<?x2x32xf32>
    %kv = model.linear ["kv"] %x, %wkv : tensor<?x128xf32>, tensor<128x128xf32> -> tensor<?x128xf32>
    %rows = model.reshape %kv : tensor<?x128xf32> -> tensor<?x2x64xf32>
    %history = model.append @layer %rows : tensor<?x2x64xf32> -> !model.history<heads = 2, width = 64>
    %a = model.attention %heads, %history scale 1.0 value_offset 32
        : tensor<?x2x32xf32>, !model.history<heads = 2, width = 64> -> tensor<?x2x32xf32>
    %joined = model.reshape %a : tensor<?x2x32xf32> -> tensor<?x64xf32>
    %y = model.linear ["o"] %joined, %wo : tensor<?x64xf32>, tensor<128x64xf16, #model.encoding<int4, group = 48>> -> tensor<?x128xf32>
    "test.use"(%y) : (tensor<?x128xf32>) -> ()
  }
}

// -----

// expected-error @below {{--tp 3 is too many: o takes 2 heads}}
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 3>} {
  model.cache @layer
  model.graph @too_few_heads {
    %x = "test.value"() : () -> tensor<?x128xf32>
    %wq = "test.value"() : () -> tensor<64x128xf32>
    %wkv = "test.value"() : () -> tensor<128x128xf32>
    %wo = "test.value"() : () -> tensor<128x64xf32>
    %q = model.linear ["q"] %x, %wq : tensor<?x128xf32>, tensor<64x128xf32> -> tensor<?x64xf32>
    %heads = model.reshape %q : tensor<?x64xf32> -> tensor<?x2x32xf32>
    %kv = model.linear ["kv"] %x, %wkv : tensor<?x128xf32>, tensor<128x128xf32> -> tensor<?x128xf32>
    %rows = model.reshape %kv : tensor<?x128xf32> -> tensor<?x2x64xf32>
    %history = model.append @layer %rows : tensor<?x2x64xf32> -> !model.history<heads = 2, width = 64>
    %a = model.attention %heads, %history scale 1.0 value_offset 32
        : tensor<?x2x32xf32>, !model.history<heads = 2, width = 64> -> tensor<?x2x32xf32>
    %joined = model.reshape %a : tensor<?x2x32xf32> -> tensor<?x64xf32>
    %y = model.linear ["o"] %joined, %wo : tensor<?x64xf32>, tensor<128x64xf32> -> tensor<?x128xf32>
    "test.use"(%y) : (tensor<?x128xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @a_branch_that_mixes_its_channels_stays_whole
// CHECK-NOT: model.weight.shard
// CHECK-NOT: model.all_
// CHECK: "test.use"
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  model.graph @a_branch_that_mixes_its_channels_stays_whole {
    %x = "test.value"() : () -> tensor<?x64xf32>
    %gain = "test.value"() : () -> tensor<64xf32>
    %down = "test.value"() : () -> tensor<8x64xf32>
    %n = model.norm %x, %gain epsilon 1.0 : tensor<?x64xf32>, tensor<64xf32> -> tensor<?x64xf32>
    %h = model.swiglu %n, %n : tensor<?x64xf32>, tensor<?x64xf32> -> tensor<?x64xf32>
    // expected-warning @below {{down ends a branch whose model.norm cannot be cut}}
    %y = model.linear ["down"] %h, %down : tensor<?x64xf32>, tensor<8x64xf32> -> tensor<?x8xf32>
    "test.use"(%y) : (tensor<?x8xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @an_unknown_branch_is_reported_once
// CHECK: model.all_reduce
// CHECK-NOT: model.all_
// CHECK: model.linear ["second"] {{.*}} tensor<64x64xf32>
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, ranks = 2>} {
  model.graph @an_unknown_branch_is_reported_once {
    %x = "test.value"() : () -> tensor<?x64xf32>
    %w = "test.value"() : () -> tensor<64x64xf32>
    %g = model.linear ["up"] %x, %w : tensor<?x64xf32>, tensor<64x64xf32> -> tensor<?x64xf32>
    %h = model.swiglu %g, %g : tensor<?x64xf32>, tensor<?x64xf32> -> tensor<?x64xf32>
    %y = model.linear ["down"] %h, %w : tensor<?x64xf32>, tensor<64x64xf32> -> tensor<?x64xf32>
    %first = model.linear ["first"] %y, %w : tensor<?x64xf32>, tensor<64x64xf32> -> tensor<?x64xf32>
    // expected-warning @below {{second ends a branch that is neither attention nor a gated MLP}}
    %second = model.linear ["second"] %first, %w : tensor<?x64xf32>, tensor<64x64xf32> -> tensor<?x64xf32>
    "test.use"(%second) : (tensor<?x64xf32>) -> ()
  }
}
