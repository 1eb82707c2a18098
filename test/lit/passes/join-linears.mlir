// RUN: %cases --join-linears %s | FileCheck %s

// CHECK-LABEL: @gate_and_up_are_interleaved
// CHECK: %[[GATE:.*]] = "test.value"() : () -> tensor<4x8xf32>
// CHECK: %[[UP:.*]] = "test.value"() : () -> tensor<4x8xf32>
// CHECK-NEXT: %[[W:.*]] = model.weight.interleave %[[GATE]], %[[UP]] :
// CHECK-NEXT: %[[Y:.*]] = model.linear ["gate", "up"] %{{.*}}, %[[W]] gated {{.*}} -> tensor<?x4xf32>
// CHECK-NEXT: "test.use"(%[[Y]])
model.graph @gate_and_up_are_interleaved {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %gate_weight = "test.value"() : () -> tensor<4x8xf32>
  %up_weight = "test.value"() : () -> tensor<4x8xf32>
  %gate = model.linear ["gate"] %x, %gate_weight : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  %up = model.linear ["up"] %x, %up_weight : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  %y = model.swiglu %gate, %up : tensor<?x4xf32>, tensor<?x4xf32> -> tensor<?x4xf32>
  "test.use"(%y) : (tensor<?x4xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_gate_with_another_user_keeps_its_swiglu
// CHECK: %[[BOTH:.*]] = model.linear ["gate", "up"]
// CHECK: %[[GATE:.*]] = model.slice %[[BOTH]] from 0
// CHECK: model.swiglu %[[GATE]],
model.graph @a_gate_with_another_user_keeps_its_swiglu {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %gate_weight = "test.value"() : () -> tensor<4x8xf32>
  %up_weight = "test.value"() : () -> tensor<4x8xf32>
  %gate = model.linear ["gate"] %x, %gate_weight : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  %up = model.linear ["up"] %x, %up_weight : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  %y = model.swiglu %gate, %up : tensor<?x4xf32>, tensor<?x4xf32> -> tensor<?x4xf32>
  "test.use"(%y, %gate) : (tensor<?x4xf32>, tensor<?x4xf32>) -> ()
}

// -----

// The second weight is loaded after the first linear, and has to move up.
// CHECK-LABEL: @linears_of_one_input_become_slices
// CHECK: %[[Q:.*]] = model.weight.load @q
// CHECK: %[[KV:.*]] = model.weight.load @kv
// CHECK: %[[W:.*]] = model.weight.join %[[Q]], %[[KV]] :
// CHECK: %[[BOTH:.*]] = model.marlin_linear ["q", "kv"] %{{.*}}, %[[W]] {{.*}} -> tensor<?x192xf32>
// CHECK: %[[FIRST:.*]] = model.slice %[[BOTH]] from 0
// CHECK: %[[SECOND:.*]] = model.slice %[[BOTH]] from 128
// CHECK: "test.use"(%[[FIRST]], %[[SECOND]])
model.weight @q : tensor<128x128xf16, #model.encoding<int4, group = 64>>
model.weight @kv : tensor<64x128xf16, #model.encoding<int4, group = 64>>
model.graph @linears_of_one_input_become_slices {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %q_weight = model.weight.load @q : tensor<128x128xf16, #model.encoding<int4, group = 64>>
  %q = model.marlin_linear ["q"] %x, %q_weight : tensor<?x128xf32>, tensor<128x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x128xf32>
  %kv_weight = model.weight.load @kv : tensor<64x128xf16, #model.encoding<int4, group = 64>>
  %kv = model.marlin_linear ["kv"] %x, %kv_weight : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  "test.use"(%q, %kv) : (tensor<?x128xf32>, tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @biases_join_as_their_weights_do
// CHECK: %[[BIAS:.*]] = model.weight.join {{.*}} : tensor<4xf32>, tensor<2xf32> -> tensor<6xf32>
// CHECK: model.linear ["a", "b"] {{.*}} bias(%[[BIAS]] :
model.graph @biases_join_as_their_weights_do {
  %a_bias = "test.value"() : () -> tensor<4xf32>
  %x = "test.value"() : () -> tensor<?x8xf32>
  %a_weight = "test.value"() : () -> tensor<4x8xf32>
  %b_bias = "test.value"() : () -> tensor<2xf32>
  %b_weight = "test.value"() : () -> tensor<2x8xf32>
  %a = model.linear ["a"] %x, %a_weight bias(%a_bias : tensor<4xf32>) : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  %b = model.linear ["b"] %x, %b_weight bias(%b_bias : tensor<2xf32>) : tensor<?x8xf32>, tensor<2x8xf32> -> tensor<?x2xf32>
  "test.use"(%a, %b) : (tensor<?x4xf32>, tensor<?x2xf32>) -> ()
}

// -----

// CHECK-LABEL: @no_join_across_group_sizes
// CHECK: model.marlin_linear ["a"]
// CHECK: model.marlin_linear ["b"]
model.graph @no_join_across_group_sizes {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %a_weight = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 64>>
  %b_weight = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 32>>
  %a = model.marlin_linear ["a"] %x, %a_weight : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  %b = model.marlin_linear ["b"] %x, %b_weight : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 32>> -> tensor<?x64xf32>
  "test.use"(%a, %b) : (tensor<?x64xf32>, tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @no_join_across_element_types
// CHECK: model.linear ["a"]
// CHECK: model.linear ["b"]
model.graph @no_join_across_element_types {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %a_weight = "test.value"() : () -> tensor<64x128xf16>
  %b_weight = "test.value"() : () -> tensor<64x128xbf16>
  %a = model.linear ["a"] %x, %a_weight : tensor<?x128xf32>, tensor<64x128xf16> -> tensor<?x64xf32>
  %b = model.linear ["b"] %x, %b_weight : tensor<?x128xf32>, tensor<64x128xbf16> -> tensor<?x64xf32>
  "test.use"(%a, %b) : (tensor<?x64xf32>, tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @no_join_across_kernels
// CHECK: model.marlin_linear ["a"]
// CHECK: model.fallback_linear ["b"]
model.graph @no_join_across_kernels {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %a_weight = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 64>>
  %b_weight = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 64>>
  %a = model.marlin_linear ["a"] %x, %a_weight : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  %b = model.fallback_linear ["b"] %x, %b_weight : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  "test.use"(%a, %b) : (tensor<?x64xf32>, tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @no_join_across_inputs
// CHECK: model.linear ["a"]
// CHECK: model.linear ["b"]
model.graph @no_join_across_inputs {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %a_weight = "test.value"() : () -> tensor<64x128xf16>
  %other = "test.value"() : () -> tensor<?x128xf32>
  %b_weight = "test.value"() : () -> tensor<64x128xf16>
  %a = model.linear ["a"] %x, %a_weight : tensor<?x128xf32>, tensor<64x128xf16> -> tensor<?x64xf32>
  %b = model.linear ["b"] %other, %b_weight : tensor<?x128xf32>, tensor<64x128xf16> -> tensor<?x64xf32>
  "test.use"(%a, %b) : (tensor<?x64xf32>, tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @no_join_with_one_bias
// CHECK: model.linear ["a"]
// CHECK: model.linear ["b"]
model.graph @no_join_with_one_bias {
  %bias = "test.value"() : () -> tensor<64xf32>
  %x = "test.value"() : () -> tensor<?x128xf32>
  %a_weight = "test.value"() : () -> tensor<64x128xf16>
  %b_weight = "test.value"() : () -> tensor<64x128xf16>
  %a = model.linear ["a"] %x, %a_weight bias(%bias : tensor<64xf32>) : tensor<?x128xf32>, tensor<64x128xf16> -> tensor<?x64xf32>
  %b = model.linear ["b"] %x, %b_weight : tensor<?x128xf32>, tensor<64x128xf16> -> tensor<?x64xf32>
  "test.use"(%a, %b) : (tensor<?x64xf32>, tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @no_join_with_a_router
// CHECK: model.linear ["a"]
// CHECK: model.linear ["b"]
model.graph @no_join_with_a_router {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %a_weight = "test.value"() : () -> tensor<64x128xf16>
  %b_weight = "test.value"() : () -> tensor<64x128xf16>
  %a = model.linear ["a"] %x, %a_weight precise : tensor<?x128xf32>, tensor<64x128xf16> -> tensor<?x64xf32>
  %b = model.linear ["b"] %x, %b_weight : tensor<?x128xf32>, tensor<64x128xf16> -> tensor<?x64xf32>
  "test.use"(%a, %b) : (tensor<?x64xf32>, tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_shared_mlp_of_twice_the_width_becomes_two_experts
// CHECK-NOT: <2 of 4>
// CHECK: %[[ROUTING:.*]] = model.route softmax {{.*}} scale 2.5{{.*}} -> !model.routing<2 of 4, shared 2>
// CHECK: %[[UP_PARTS:.*]] = model.weight.split rows {{.*}} -> tensor<2x16x16xf16, #model.encoding<int4, group = 4>>
// CHECK: %[[UP:.*]] = model.weight.stack %{{.*}}, %[[UP_PARTS]] :
// CHECK: %[[HIDDEN:.*]] = model.fallback_linear ["experts.up", "shared.up"] %{{.*}}, %[[UP]] experts(%[[ROUTING]] {{.*}} gated
// CHECK: %[[DOWN_PARTS:.*]] = model.weight.split columns {{.*}} -> tensor<2x16x8xf16, #model.encoding<int4, group = 4>>
// CHECK: %[[DOWN:.*]] = model.weight.stack %{{.*}}, %[[DOWN_PARTS]] :
// CHECK: %[[SLOTS:.*]] = model.fallback_linear ["experts.down", "shared.down"] %[[HIDDEN]], %[[DOWN]] experts(%[[ROUTING]]
// CHECK: %[[SUM:.*]] = model.combine %[[SLOTS]], %[[ROUTING]] : tensor<?x4x16xf32>
// CHECK-NEXT: "test.use"(%[[SUM]])
model.graph @a_shared_mlp_of_twice_the_width_becomes_two_experts {
  %logits = "test.value"() : () -> tensor<?x4xf32>
  %x = "test.value"() : () -> tensor<?x16xf32>
  %up = "test.value"() : () -> tensor<4x16x16xf16, #model.encoding<int4, group = 4>>
  %down = "test.value"() : () -> tensor<4x16x8xf16, #model.encoding<int4, group = 4>>
  %shared_up = "test.value"() : () -> tensor<32x16xf16, #model.encoding<int4, group = 4>>
  %shared_down = "test.value"() : () -> tensor<16x16xf16, #model.encoding<int4, group = 4>>
  %routing = model.route softmax %logits scale 2.5 : tensor<?x4xf32> -> !model.routing<2 of 4>
  %hidden = model.fallback_linear ["experts.up"] %x, %up experts(%routing : !model.routing<2 of 4>) gated : tensor<?x16xf32>, tensor<4x16x16xf16, #model.encoding<int4, group = 4>> -> tensor<?x2x8xf32>
  %slots = model.fallback_linear ["experts.down"] %hidden, %down experts(%routing : !model.routing<2 of 4>) : tensor<?x2x8xf32>, tensor<4x16x8xf16, #model.encoding<int4, group = 4>> -> tensor<?x2x16xf32>
  %routed = model.combine %slots, %routing : tensor<?x2x16xf32>, !model.routing<2 of 4> -> tensor<?x16xf32>
  %shared_hidden = model.fallback_linear ["shared.up"] %x, %shared_up gated : tensor<?x16xf32>, tensor<32x16xf16, #model.encoding<int4, group = 4>> -> tensor<?x16xf32>
  %shared = model.fallback_linear ["shared.down"] %shared_hidden, %shared_down : tensor<?x16xf32>, tensor<16x16xf16, #model.encoding<int4, group = 4>> -> tensor<?x16xf32>
  %sum = model.add %routed, %shared : tensor<?x16xf32>
  "test.use"(%sum) : (tensor<?x16xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_shared_mlp_of_no_whole_number_of_experts_stays
// CHECK-NOT: model.weight.stack
// CHECK: model.add
model.graph @a_shared_mlp_of_no_whole_number_of_experts_stays {
  %logits = "test.value"() : () -> tensor<?x4xf32>
  %x = "test.value"() : () -> tensor<?x16xf32>
  %up = "test.value"() : () -> tensor<4x16x16xf16>
  %down = "test.value"() : () -> tensor<4x16x8xf16>
  %shared_up = "test.value"() : () -> tensor<24x16xf16>
  %shared_down = "test.value"() : () -> tensor<16x12xf16>
  %routing = model.route softmax %logits scale 2.5 : tensor<?x4xf32> -> !model.routing<2 of 4>
  %hidden = model.linear ["experts.up"] %x, %up experts(%routing : !model.routing<2 of 4>) gated : tensor<?x16xf32>, tensor<4x16x16xf16> -> tensor<?x2x8xf32>
  %slots = model.linear ["experts.down"] %hidden, %down experts(%routing : !model.routing<2 of 4>) : tensor<?x2x8xf32>, tensor<4x16x8xf16> -> tensor<?x2x16xf32>
  %routed = model.combine %slots, %routing : tensor<?x2x16xf32>, !model.routing<2 of 4> -> tensor<?x16xf32>
  %shared_hidden = model.linear ["shared.up"] %x, %shared_up gated : tensor<?x16xf32>, tensor<24x16xf16> -> tensor<?x12xf32>
  %shared = model.linear ["shared.down"] %shared_hidden, %shared_down : tensor<?x12xf32>, tensor<16x12xf16> -> tensor<?x16xf32>
  %sum = model.add %routed, %shared : tensor<?x16xf32>
  "test.use"(%sum) : (tensor<?x16xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_shared_mlp_in_another_encoding_stays
// CHECK-NOT: model.weight.stack
// CHECK: model.add
model.graph @a_shared_mlp_in_another_encoding_stays {
  %logits = "test.value"() : () -> tensor<?x4xf32>
  %x = "test.value"() : () -> tensor<?x16xf32>
  %up = "test.value"() : () -> tensor<4x16x16xf16, #model.encoding<int4, group = 4>>
  %down = "test.value"() : () -> tensor<4x16x8xf16, #model.encoding<int4, group = 4>>
  %shared_up = "test.value"() : () -> tensor<32x16xf16, #model.encoding<int4, group = 8>>
  %shared_down = "test.value"() : () -> tensor<16x16xf16, #model.encoding<int4, group = 8>>
  %routing = model.route softmax %logits scale 2.5 : tensor<?x4xf32> -> !model.routing<2 of 4>
  %hidden = model.fallback_linear ["experts.up"] %x, %up experts(%routing : !model.routing<2 of 4>) gated : tensor<?x16xf32>, tensor<4x16x16xf16, #model.encoding<int4, group = 4>> -> tensor<?x2x8xf32>
  %slots = model.fallback_linear ["experts.down"] %hidden, %down experts(%routing : !model.routing<2 of 4>) : tensor<?x2x8xf32>, tensor<4x16x8xf16, #model.encoding<int4, group = 4>> -> tensor<?x2x16xf32>
  %routed = model.combine %slots, %routing : tensor<?x2x16xf32>, !model.routing<2 of 4> -> tensor<?x16xf32>
  %shared_hidden = model.fallback_linear ["shared.up"] %x, %shared_up gated : tensor<?x16xf32>, tensor<32x16xf16, #model.encoding<int4, group = 8>> -> tensor<?x16xf32>
  %shared = model.fallback_linear ["shared.down"] %shared_hidden, %shared_down : tensor<?x16xf32>, tensor<16x16xf16, #model.encoding<int4, group = 8>> -> tensor<?x16xf32>
  %sum = model.add %routed, %shared : tensor<?x16xf32>
  "test.use"(%sum) : (tensor<?x16xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_shared_mlp_is_not_cut_through_a_group
// CHECK-NOT: model.weight.stack
// CHECK: model.add
model.graph @a_shared_mlp_is_not_cut_through_a_group {
  %logits = "test.value"() : () -> tensor<?x4xf32>
  %x = "test.value"() : () -> tensor<?x16xf32>
  %up = "test.value"() : () -> tensor<4x12x16xf16, #model.encoding<int4, group = 4>>
  %down = "test.value"() : () -> tensor<4x16x6xf16, #model.encoding<int4, group = 4>>
  %shared_up = "test.value"() : () -> tensor<24x16xf16, #model.encoding<int4, group = 4>>
  %shared_down = "test.value"() : () -> tensor<16x12xf16, #model.encoding<int4, group = 4>>
  %routing = model.route softmax %logits scale 2.5 : tensor<?x4xf32> -> !model.routing<2 of 4>
  %hidden = model.fallback_linear ["experts.up"] %x, %up experts(%routing : !model.routing<2 of 4>) gated : tensor<?x16xf32>, tensor<4x12x16xf16, #model.encoding<int4, group = 4>> -> tensor<?x2x6xf32>
  %slots = model.fallback_linear ["experts.down"] %hidden, %down experts(%routing : !model.routing<2 of 4>) : tensor<?x2x6xf32>, tensor<4x16x6xf16, #model.encoding<int4, group = 4>> -> tensor<?x2x16xf32>
  %routed = model.combine %slots, %routing : tensor<?x2x16xf32>, !model.routing<2 of 4> -> tensor<?x16xf32>
  %shared_hidden = model.fallback_linear ["shared.up"] %x, %shared_up gated : tensor<?x16xf32>, tensor<24x16xf16, #model.encoding<int4, group = 4>> -> tensor<?x12xf32>
  %shared = model.fallback_linear ["shared.down"] %shared_hidden, %shared_down : tensor<?x12xf32>, tensor<16x12xf16, #model.encoding<int4, group = 4>> -> tensor<?x16xf32>
  %sum = model.add %routed, %shared : tensor<?x16xf32>
  "test.use"(%sum) : (tensor<?x16xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_shared_mlp_of_another_input_stays
// CHECK-NOT: model.weight.stack
// CHECK: model.add
model.graph @a_shared_mlp_of_another_input_stays {
  %logits = "test.value"() : () -> tensor<?x4xf32>
  %x = "test.value"() : () -> tensor<?x16xf32>
  %up = "test.value"() : () -> tensor<4x16x16xf16>
  %down = "test.value"() : () -> tensor<4x16x8xf16>
  %other = "test.value"() : () -> tensor<?x16xf32>
  %shared_up = "test.value"() : () -> tensor<32x16xf16>
  %shared_down = "test.value"() : () -> tensor<16x16xf16>
  %routing = model.route softmax %logits scale 2.5 : tensor<?x4xf32> -> !model.routing<2 of 4>
  %hidden = model.linear ["experts.up"] %x, %up experts(%routing : !model.routing<2 of 4>) gated : tensor<?x16xf32>, tensor<4x16x16xf16> -> tensor<?x2x8xf32>
  %slots = model.linear ["experts.down"] %hidden, %down experts(%routing : !model.routing<2 of 4>) : tensor<?x2x8xf32>, tensor<4x16x8xf16> -> tensor<?x2x16xf32>
  %routed = model.combine %slots, %routing : tensor<?x2x16xf32>, !model.routing<2 of 4> -> tensor<?x16xf32>
  %shared_hidden = model.linear ["shared.up"] %other, %shared_up gated : tensor<?x16xf32>, tensor<32x16xf16> -> tensor<?x16xf32>
  %shared = model.linear ["shared.down"] %shared_hidden, %shared_down : tensor<?x16xf32>, tensor<16x16xf16> -> tensor<?x16xf32>
  %sum = model.add %routed, %shared : tensor<?x16xf32>
  "test.use"(%sum) : (tensor<?x16xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_shared_mlp_that_would_need_33_slots_stays
// CHECK-NOT: model.weight.stack
// CHECK: model.add
model.graph @a_shared_mlp_that_would_need_33_slots_stays {
  %logits = "test.value"() : () -> tensor<?x64xf32>
  %x = "test.value"() : () -> tensor<?x16xf32>
  %up = "test.value"() : () -> tensor<64x16x16xf16>
  %down = "test.value"() : () -> tensor<64x16x8xf16>
  %shared_up = "test.value"() : () -> tensor<32x16xf16>
  %shared_down = "test.value"() : () -> tensor<16x16xf16>
  %routing = model.route softmax %logits scale 2.5 : tensor<?x64xf32> -> !model.routing<31 of 64>
  %hidden = model.linear ["experts.up"] %x, %up experts(%routing : !model.routing<31 of 64>) gated : tensor<?x16xf32>, tensor<64x16x16xf16> -> tensor<?x31x8xf32>
  %slots = model.linear ["experts.down"] %hidden, %down experts(%routing : !model.routing<31 of 64>) : tensor<?x31x8xf32>, tensor<64x16x8xf16> -> tensor<?x31x16xf32>
  %routed = model.combine %slots, %routing : tensor<?x31x16xf32>, !model.routing<31 of 64> -> tensor<?x16xf32>
  %shared_hidden = model.linear ["shared.up"] %x, %shared_up gated : tensor<?x16xf32>, tensor<32x16xf16> -> tensor<?x16xf32>
  %shared = model.linear ["shared.down"] %shared_hidden, %shared_down : tensor<?x16xf32>, tensor<16x16xf16> -> tensor<?x16xf32>
  %sum = model.add %routed, %shared : tensor<?x16xf32>
  "test.use"(%sum) : (tensor<?x16xf32>) -> ()
}
