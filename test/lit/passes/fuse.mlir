// RUN: %cases --fuse %s | FileCheck %s

// CHECK-LABEL: @a_linear_takes_a_residual_from_either_side
// CHECK: %[[X:.*]] = "test.value"() : () -> tensor<?x64xf32>
// CHECK: %[[FIRST:.*]] = model.linear {{.*}} residual(%[[X]] :
// CHECK-NEXT: %[[SECOND:.*]] = model.linear {{.*}} residual(%[[FIRST]] :
// CHECK-NEXT: "test.use"(%[[SECOND]])
model.graph @a_linear_takes_a_residual_from_either_side max_tokens 512 {
  %x = "test.value"() : () -> tensor<?x64xf32>
  %w = "test.value"() : () -> tensor<64x64xbf16>
  %right = model.linear ["a"] %x, %w : tensor<?x64xf32>, tensor<64x64xbf16> -> tensor<?x64xf32>
  %first = model.add %x, %right : tensor<?x64xf32>
  %left = model.linear ["a"] %first, %w : tensor<?x64xf32>, tensor<64x64xbf16> -> tensor<?x64xf32>
  %second = model.add %left, %first : tensor<?x64xf32>
  "test.use"(%second) : (tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_linear_with_another_user_takes_no_residual
// CHECK: model.add
model.graph @a_linear_with_another_user_takes_no_residual max_tokens 512 {
  %x = "test.value"() : () -> tensor<?x64xf32>
  %w = "test.value"() : () -> tensor<64x64xbf16>
  %y = model.linear ["a"] %x, %w : tensor<?x64xf32>, tensor<64x64xbf16> -> tensor<?x64xf32>
  %sum = model.add %x, %y : tensor<?x64xf32>
  "test.use"(%sum, %y) : (tensor<?x64xf32>, tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_linear_takes_only_one_residual
// CHECK: %[[Y:.*]] = model.linear {{.*}} residual(
// CHECK-NEXT: model.add %[[Y]],
model.graph @a_linear_takes_only_one_residual max_tokens 512 {
  %x = "test.value"() : () -> tensor<?x64xf32>
  %w = "test.value"() : () -> tensor<64x64xbf16>
  %y = model.linear ["a"] %x, %w : tensor<?x64xf32>, tensor<64x64xbf16> -> tensor<?x64xf32>
  %first = model.add %y, %x : tensor<?x64xf32>
  %second = model.add %first, %x : tensor<?x64xf32>
  "test.use"(%second) : (tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @for_one_token_a_linear_takes_its_norm
// CHECK: %[[X:.*]] = "test.value"() : () -> tensor<?x64xf32>
// CHECK: %[[GAIN:.*]] = "test.value"() : () -> tensor<64xf32>
// CHECK-NOT: model.norm
// CHECK: model.linear ["a"] %[[X]], {{.*}} norm(%[[GAIN]] : {{.*}} {epsilon = 5.000000e-01 : f32}
model.graph @for_one_token_a_linear_takes_its_norm max_tokens 1 {
  %x = "test.value"() : () -> tensor<?x64xf32>
  %gain = "test.value"() : () -> tensor<64xf32>
  %w = "test.value"() : () -> tensor<64x64xbf16>
  %normed = model.norm %x, %gain epsilon 0.5 : tensor<?x64xf32>, tensor<64xf32> -> tensor<?x64xf32>
  %y = model.linear ["a"] %normed, %w : tensor<?x64xf32>, tensor<64x64xbf16> -> tensor<?x64xf32>
  "test.use"(%y) : (tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @for_a_prompt_the_norm_stays
// CHECK: %[[NORMED:.*]] = model.norm
// CHECK: model.linear ["a"] %[[NORMED]], %{{[0-9]+}} :
model.graph @for_a_prompt_the_norm_stays max_tokens 512 {
  %x = "test.value"() : () -> tensor<?x64xf32>
  %gain = "test.value"() : () -> tensor<64xf32>
  %w = "test.value"() : () -> tensor<64x64xbf16>
  %normed = model.norm %x, %gain epsilon 0.5 : tensor<?x64xf32>, tensor<64xf32> -> tensor<?x64xf32>
  %y = model.linear ["a"] %normed, %w : tensor<?x64xf32>, tensor<64x64xbf16> -> tensor<?x64xf32>
  "test.use"(%y) : (tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_router_takes_its_norm_also_for_a_prompt
// CHECK-NOT: model.norm
// CHECK: model.linear {{.*}} norm({{.*}}) precise
model.graph @a_router_takes_its_norm_also_for_a_prompt max_tokens 512 {
  %x = "test.value"() : () -> tensor<?x64xf32>
  %gain = "test.value"() : () -> tensor<64xf32>
  %w = "test.value"() : () -> tensor<64x64xbf16>
  %normed = model.norm %x, %gain epsilon 0.5 : tensor<?x64xf32>, tensor<64xf32> -> tensor<?x64xf32>
  %y = model.linear ["a"] %normed, %w precise : tensor<?x64xf32>, tensor<64x64xbf16> -> tensor<?x64xf32>
  "test.use"(%y) : (tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @on_the_cpu_the_norm_stays
// CHECK: %[[NORMED:.*]] = model.norm
// CHECK: model.linear ["a"] %[[NORMED]], %{{[0-9]+}} precise
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.graph @on_the_cpu_the_norm_stays max_tokens 1 {
    %x = "test.value"() : () -> tensor<?x64xf32>
    %gain = "test.value"() : () -> tensor<64xf32>
    %w = "test.value"() : () -> tensor<64x64xbf16>
    %normed = model.norm %x, %gain epsilon 0.5 : tensor<?x64xf32>, tensor<64xf32> -> tensor<?x64xf32>
    %y = model.linear ["a"] %normed, %w precise : tensor<?x64xf32>, tensor<64x64xbf16> -> tensor<?x64xf32>
    "test.use"(%y) : (tensor<?x64xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @for_one_token_the_experts_take_their_sum
// CHECK: %[[SUM:.*]] = model.linear ["down"] {{.*}} combined residual({{.*}} -> tensor<?x64xf32>
// CHECK-NEXT: "test.use"(%[[SUM]])
model.graph @for_one_token_the_experts_take_their_sum max_tokens 1 {
  %r = "test.value"() : () -> !model.routing<2 of 4>
  %x = "test.value"() : () -> tensor<?x2x64xf32>
  %w = "test.value"() : () -> tensor<4x64x64xbf16>
  %stream = "test.value"() : () -> tensor<?x64xf32>
  %slots = model.linear ["down"] %x, %w experts(%r : !model.routing<2 of 4>) : tensor<?x2x64xf32>, tensor<4x64x64xbf16> -> tensor<?x2x64xf32>
  %combined = model.combine %slots, %r : tensor<?x2x64xf32>, !model.routing<2 of 4> -> tensor<?x64xf32>
  %sum = model.add %stream, %combined : tensor<?x64xf32>
  "test.use"(%sum) : (tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @for_a_prompt_the_combine_takes_the_residual
// CHECK: %[[SUM:.*]] = model.combine {{.*}} residual(
// CHECK-NEXT: "test.use"(%[[SUM]])
model.graph @for_a_prompt_the_combine_takes_the_residual max_tokens 512 {
  %r = "test.value"() : () -> !model.routing<2 of 4>
  %x = "test.value"() : () -> tensor<?x2x64xf32>
  %w = "test.value"() : () -> tensor<4x64x64xbf16>
  %stream = "test.value"() : () -> tensor<?x64xf32>
  %slots = model.linear ["down"] %x, %w experts(%r : !model.routing<2 of 4>) : tensor<?x2x64xf32>, tensor<4x64x64xbf16> -> tensor<?x2x64xf32>
  %combined = model.combine %slots, %r : tensor<?x2x64xf32>, !model.routing<2 of 4> -> tensor<?x64xf32>
  %sum = model.add %stream, %combined : tensor<?x64xf32>
  "test.use"(%sum) : (tensor<?x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @at_a_short_context_a_linear_merges_the_splits
// CHECK: model.attention {{.*}} value_offset 0 unmerged
model.graph @at_a_short_context_a_linear_merges_the_splits max_tokens 1 max_context 256 {
  %q = "test.value"() : () -> tensor<?x2x64xf32>
  %h = "test.value"() : () -> !model.history<heads = 1, width = 64>
  %w = "test.value"() : () -> tensor<2x64x64xbf16>
  %attended = model.attention %q, %h scale 0.5 value_offset 0 : tensor<?x2x64xf32>, !model.history<heads = 1, width = 64> -> tensor<?x2x64xf32>
  %y = model.linear ["values"] %attended, %w : tensor<?x2x64xf32>, tensor<2x64x64xbf16> -> tensor<?x2x64xf32>
  "test.use"(%y) : (tensor<?x2x64xf32>) -> ()
}

// -----

// CHECK-LABEL: @at_any_context_the_attention_merges_its_splits
// CHECK: model.attention {{.*}} value_offset 0 :
model.graph @at_any_context_the_attention_merges_its_splits max_tokens 1 {
  %q = "test.value"() : () -> tensor<?x2x64xf32>
  %h = "test.value"() : () -> !model.history<heads = 1, width = 64>
  %w = "test.value"() : () -> tensor<2x64x64xbf16>
  %attended = model.attention %q, %h scale 0.5 value_offset 0 : tensor<?x2x64xf32>, !model.history<heads = 1, width = 64> -> tensor<?x2x64xf32>
  %y = model.linear ["values"] %attended, %w : tensor<?x2x64xf32>, tensor<2x64x64xbf16> -> tensor<?x2x64xf32>
  "test.use"(%y) : (tensor<?x2x64xf32>) -> ()
}
