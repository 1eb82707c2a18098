// RUN: %cases --lower-to-plan %s | FileCheck %s

// CHECK-LABEL: plan.program @a_graph_becomes_launches max_tokens 4 max_context 32 {
// CHECK: %[[X:.*]] = plan.buffer 1024 bytes
// CHECK: plan.launch @embed ["table"] {{.*}} writes(output = %[[X]])
// CHECK: %[[ROWS:.*]] = plan.buffer
// CHECK: plan.launch @output_rows [] blocks(outputs) reads(input = %[[X]]) writes(output = %[[ROWS]])
// CHECK: %[[LOGITS:.*]] = plan.result logits width 8
// CHECK: plan.launch {{.*}} ["lm_head"] {{.*}} reads(input = %[[ROWS]], {{.*}} writes(output = %[[LOGITS]])
// CHECK: %[[CHOICES:.*]] = plan.result next_tokens width 1
// CHECK: plan.launch @sample {{.*}} reads(input = %[[LOGITS]]) writes(output = %[[CHOICES]])
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<8x64xbf16>
  model.graph @a_graph_becomes_launches max_tokens 4 max_context 32 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
    %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
}

// -----

// CHECK-LABEL: plan.program @one_token_needs_no_choice_of_rows
// CHECK: plan.launch @embed {{.*}} writes(output = %[[X:.*]])
// CHECK-NOT: plan.launch
// CHECK: plan.launch {{.*}} ["lm_head"] {{.*}} reads(input = %[[X]],
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<8x64xbf16>
  model.graph @one_token_needs_no_choice_of_rows max_tokens 1 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
    %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
}

// -----

// CHECK-LABEL: model.weight @table
// CHECK: plan.kernel @swiglu = {{.*}} left = #plan.rows<f32, stride = 64, head_stride = 32,
// CHECK-LABEL: plan.program @slices_and_reshapes_are_offsets_and_strides
// CHECK: plan.launch @embed {{.*}} writes(output = %[[X:.*]])
// CHECK-NOT: plan.launch
// CHECK: %[[PART:.*]] = plan.offset %[[X]] + 96
// CHECK-NEXT: plan.launch @swiglu {{.*}} reads(left = %[[PART]], right = %[[X]])
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<8x64xbf16>
  model.graph @slices_and_reshapes_are_offsets_and_strides max_tokens 4 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %heads = model.reshape %x : tensor<?x64xf32> -> tensor<?x2x32xf32>
    %last = model.slice %heads from 24 : tensor<?x2x32xf32> -> tensor<?x2x8xf32>
    %first = model.slice %heads from 0 : tensor<?x2x32xf32> -> tensor<?x2x8xf32>
    %y = model.swiglu %last, %first : tensor<?x2x8xf32>, tensor<?x2x8xf32> -> tensor<?x2x8xf32>
    %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
    %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
}

// -----

// CHECK-LABEL: plan.program @heads_with_gaps_are_copied_to_be_joined
// CHECK: plan.launch @embed {{.*}} writes(output = %[[X:.*]])
// CHECK: plan.launch @copy {{.*}} reads(input = %[[X]]) writes(output = %[[JOINED:.*]])
// CHECK: plan.launch @add {{.*}} reads(left = %[[JOINED]],
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<8x64xbf16>
  model.graph @heads_with_gaps_are_copied_to_be_joined max_tokens 4 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %heads = model.reshape %x : tensor<?x64xf32> -> tensor<?x2x32xf32>
    %part = model.slice %heads from 0 : tensor<?x2x32xf32> -> tensor<?x2x8xf32>
    %joined = model.reshape %part : tensor<?x2x8xf32> -> tensor<?x16xf32>
    %y = model.add %joined, %joined : tensor<?x16xf32>
    %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
    %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
}

// -----

// The sum has no other user, so it is written in place. The embedding has, and is copied.
// CHECK-LABEL: plan.program @a_value_goes_straight_into_its_concat
// CHECK: plan.launch @embed {{.*}} writes(output = %[[X:.*]])
// CHECK: %[[WHOLE:.*]] = plan.buffer 2048 bytes
// CHECK-NEXT: %[[SECOND_HALF:.*]] = plan.offset %[[WHOLE]] + 256
// CHECK-NEXT: plan.launch @add {{.*}} writes(output = %[[SECOND_HALF]])
// CHECK-NEXT: plan.launch @copy {{.*}} reads(input = %[[X]]) writes(output = %[[WHOLE]])
// CHECK-NOT: plan.launch @copy
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<8x64xbf16>
  model.graph @a_value_goes_straight_into_its_concat max_tokens 4 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %sum = model.add %x, %x : tensor<?x64xf32>
    %whole = model.concat %x, %sum : tensor<?x64xf32>, tensor<?x64xf32> -> tensor<?x128xf32>
    %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
    %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
}

// -----

// CHECK-LABEL: model.weight @table
// CHECK: plan.kernel @add = {{.*}} output = #plan.rows<bf16, stride = 128, {{[^>]*}} group = 0>
// CHECK-LABEL: plan.program @a_value_goes_straight_into_the_cache
// CHECK: %[[CACHE:.*]] = plan.cache "layer" 256 bytes at 0
// CHECK-NEXT: plan.launch @add {{.*}} writes(output = %[[CACHE]])
// CHECK-NEXT: %[[SECOND_HALF:.*]] = plan.offset %[[CACHE]] + 128
// CHECK-NEXT: plan.launch @swiglu {{.*}} writes(output = %[[SECOND_HALF]])
// CHECK-NOT: plan.launch @copy
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<8x64xbf16>
  model.cache @layer
  model.graph @a_value_goes_straight_into_the_cache max_tokens 4 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %key = model.add %x, %x : tensor<?x64xf32>
    %value = model.swiglu %x, %x : tensor<?x64xf32>, tensor<?x64xf32> -> tensor<?x64xf32>
    %row = model.concat %key, %value : tensor<?x64xf32>, tensor<?x64xf32> -> tensor<?x128xbf16>
    %history = model.append @layer %row : tensor<?x128xbf16> -> !model.history<heads = 1, width = 128>
    %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
    %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
}

// -----

// CHECK-LABEL: plan.program @caches_follow_each_other
// CHECK: plan.cache "first" 256 bytes at 0
// CHECK: plan.cache "second" 256 bytes at 256
// CHECK-LABEL: plan.program @a_cache_keeps_its_place_in_every_program
// CHECK: plan.cache "second" 256 bytes at 256
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<8x64xbf16>
  model.cache @first
  model.cache @second
  model.graph @caches_follow_each_other max_tokens 1 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %first = model.append @first %x : tensor<?x64xf32> -> !model.history<heads = 1, width = 64>
    %second = model.append @second %x : tensor<?x64xf32> -> !model.history<heads = 1, width = 64>
    %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
    %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
  model.graph @a_cache_keeps_its_place_in_every_program max_tokens 4 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %second = model.append @second %x : tensor<?x64xf32> -> !model.history<heads = 1, width = 64>
    %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
    %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
}

// -----

// CHECK-LABEL: model.weight @gain
// CHECK: plan.weight @gain.packed plain {
// CHECK-NEXT: %[[STORED:.*]] = model.weight.load @gain
// CHECK-NEXT: %[[WIDE:.*]] = model.weight.decode %[[STORED]] : tensor<64xf16> -> tensor<64xf32>
// CHECK-NEXT: plan.yield %[[WIDE]]
// CHECK-NOT: model.weight.load @gain
// CHECK-COUNT-2: = "norm"
// CHECK-NOT: = "norm"
// CHECK-LABEL: plan.program @equal_kernels_and_weights_are_declared_once
// CHECK: plan.launch @norm ["gain"]
// CHECK: plan.launch @norm_1 ["gain"]
// CHECK-LABEL: plan.program @also_across_programs
// CHECK: plan.address @gain.packed{{$}}
// CHECK: plan.launch @norm ["gain"]
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<8x64xbf16>
  model.weight @gain : tensor<64xf16>
  model.graph @equal_kernels_and_weights_are_declared_once max_tokens 4 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %gain = model.weight.load @gain : tensor<64xf16>
    %once = model.norm %x, %gain epsilon 0.5 : tensor<?x64xf32>, tensor<64xf16> -> tensor<?x64xf32>
    %twice = model.norm %once, %gain epsilon 0.25 : tensor<?x64xf32>, tensor<64xf16> -> tensor<?x64xf32>
    %rows = model.output_rows %twice : tensor<?x64xf32> -> tensor<?x64xf32>
    %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
  model.graph @also_across_programs max_tokens 8 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %gain = model.weight.load @gain : tensor<64xf16>
    %once = model.norm %x, %gain epsilon 0.5 : tensor<?x64xf32>, tensor<64xf16> -> tensor<?x64xf32>
    %rows = model.output_rows %once : tensor<?x64xf32> -> tensor<?x64xf32>
    %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
}

// -----

// CHECK-LABEL: plan.program @experts_share_one_routing_and_one_sort
// CHECK: plan.launch @route
// CHECK: plan.launch @sort {{.*}} writes(order = %[[ORDER:[0-9]+]],
// CHECK-NOT: plan.launch @{{route|sort}}
// CHECK: ["up"] {{.*}} order = %[[ORDER]], {{.*}} {picks = 2 : i64, routed_matrices = 4 : i64}
// CHECK-NOT: plan.launch @{{route|sort}}
// CHECK: ["down"] {{.*}} order = %[[ORDER]],
// CHECK-NOT: plan.launch @{{route|sort}}
// CHECK: plan.launch @combine
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<8x64xbf16>
  model.weight @"experts.*" : tensor<4x64x64xbf16>
  model.graph @experts_share_one_routing_and_one_sort max_tokens 4 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %w = model.weight.load @"experts.*" : tensor<4x64x64xbf16>
    %scores = model.slice %x from 0 : tensor<?x64xf32> -> tensor<?x4xf32>
    %r = model.route softmax %scores scale 1.0 : tensor<?x4xf32> -> !model.routing<2 of 4>
    %up = model.linear ["up"] %x, %w experts(%r : !model.routing<2 of 4>) : tensor<?x64xf32>, tensor<4x64x64xbf16> -> tensor<?x2x64xf32>
    %down = model.linear ["down"] %up, %w experts(%r : !model.routing<2 of 4>) : tensor<?x2x64xf32>, tensor<4x64x64xbf16> -> tensor<?x2x64xf32>
    %y = model.combine %down, %r : tensor<?x2x64xf32>, !model.routing<2 of 4> -> tensor<?x64xf32>
    %rows = model.output_rows %y : tensor<?x64xf32> -> tensor<?x64xf32>
    %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    %choices = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %choices : tensor<?x8xf32>
  }
}

// -----

// CHECK-LABEL: model.weight @packed
// CHECK: plan.weight @packed.packed fragments
// CHECK-NEXT: model.weight.load @packed
// CHECK-NOT: model.weight.load @packed
// CHECK-DAG: plan.kernel @[[MATVEC:[a-z0-9_]+]] = "matvec" {{.*}} kind = "fallback"
// CHECK-DAG: plan.kernel @[[MATMUL:[a-z0-9_]+]] = "matmul" {{.*}} kind = "fallback"
// CHECK-LABEL: plan.program @on_cuda_one_token
// CHECK: plan.launch @[[MATVEC]] ["a"]
// CHECK-LABEL: plan.program @and_a_prompt_have_two_kernels_over_one_weight
// CHECK: plan.launch @[[MATMUL]] ["a"]
model.weight @table : tensor<8x64xbf16>
model.weight @packed : tensor<64x64xf16, #model.encoding<int4, group = 32>>
model.graph @on_cuda_one_token max_tokens 1 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  %w = model.weight.load @packed : tensor<64x64xf16, #model.encoding<int4, group = 32>>
  %y = model.fallback_linear ["a"] %x, %w : tensor<?x64xbf16>, tensor<64x64xf16, #model.encoding<int4, group = 32>> -> tensor<?x64xbf16>
  %rows = model.output_rows %y : tensor<?x64xbf16> -> tensor<?x64xbf16>
  %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xbf16>, tensor<8x64xbf16> -> tensor<?x8xf32>
  %choices = model.sample %logits : tensor<?x8xf32>
  model.output %logits, %choices : tensor<?x8xf32>
}
model.graph @and_a_prompt_have_two_kernels_over_one_weight max_tokens 512 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  %w = model.weight.load @packed : tensor<64x64xf16, #model.encoding<int4, group = 32>>
  %y = model.fallback_linear ["a"] %x, %w : tensor<?x64xbf16>, tensor<64x64xf16, #model.encoding<int4, group = 32>> -> tensor<?x64xbf16>
  %rows = model.output_rows %y : tensor<?x64xbf16> -> tensor<?x64xbf16>
  %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xbf16>, tensor<8x64xbf16> -> tensor<?x8xf32>
  %choices = model.sample %logits : tensor<?x8xf32>
  model.output %logits, %choices : tensor<?x8xf32>
}

// -----

// CHECK-LABEL: model.weight @table
// CHECK-DAG: plan.kernel @[[DECODE:decode_attention]] = "attention"
// CHECK-DAG: plan.kernel @[[PROMPT:prompt_attention]] = "attention"
// CHECK-LABEL: plan.program @on_cuda_attention_has_two_segments max_tokens 512 short_chunks<rows = 512, tokens = 512, depth = 2>
// CHECK: %[[CACHE:.*]] = plan.cache "layer"
// CHECK-DAG: plan.launch @[[DECODE]] ["layer"] {{.*}} cache = %[[CACHE]]
// CHECK-DAG: plan.launch @[[PROMPT]] ["layer"] {{.*}} cache = %[[CACHE]]
model.weight @table : tensor<8x64xbf16>
model.cache @layer
model.graph @on_cuda_attention_has_two_segments max_tokens 512 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  %history = model.append @layer %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  %query = model.reshape %x : tensor<?x64xbf16> -> tensor<?x1x64xbf16>
  %y = model.attention %query, %history scale 0.125 value_offset 0 : tensor<?x1x64xbf16>, !model.history<heads = 1, width = 64> -> tensor<?x1x64xbf16>
  %rows = model.output_rows %x : tensor<?x64xbf16> -> tensor<?x64xbf16>
  %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xbf16>, tensor<8x64xbf16> -> tensor<?x8xf32>
  %choices = model.sample %logits : tensor<?x8xf32>
  model.output %logits, %choices : tensor<?x8xf32>
}

// -----

// The cache that nothing appends to would be group 1.
// CHECK-LABEL: plan.program @caches_of_one_policy_form_a_group
// CHECK: plan.cache "a" 128 bytes at 0 group 2 window 256
// CHECK: plan.cache "b" 128 bytes at 0{{$}}
// CHECK: plan.cache "c" 128 bytes at 128 group 2 window 256
// CHECK: plan.cache "d" 128 bytes at 0 group 1 window 100
// CHECK: plan.cache "e" 128 bytes at 128{{$}}
model.weight @table : tensor<8x64xbf16>
model.cache @a window 256
model.cache @b
model.cache @c window 256
model.cache @d window 100
model.cache @e
model.cache @unused window 8
model.graph @caches_of_one_policy_form_a_group max_tokens 1 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  %a = model.append @a %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  %b = model.append @b %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  %c = model.append @c %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  %d = model.append @d %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  %e = model.append @e %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  %rows = model.output_rows %x : tensor<?x64xbf16> -> tensor<?x64xbf16>
  %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xbf16>, tensor<8x64xbf16> -> tensor<?x8xf32>
  %choices = model.sample %logits : tensor<?x8xf32>
  model.output %logits, %choices : tensor<?x8xf32>
}

// -----

// CHECK-LABEL: model.weight @table
// CHECK: plan.kernel @decode_attention = {{.*}} window = 100
// CHECK-LABEL: plan.program @layers_share_a_cache
// CHECK: %[[CACHE:.*]] = plan.cache "shared" 128 bytes at 0 window 100
// CHECK-NOT: plan.cache
// CHECK: plan.launch @decode_attention ["shared"] {{.*}} cache = %[[CACHE]]
// CHECK-NOT: plan.cache
// CHECK: plan.launch @decode_attention_1 ["shared"] {{.*}} cache = %[[CACHE]]
model.weight @table : tensor<8x64xbf16>
model.cache @shared window 100
model.graph @layers_share_a_cache max_tokens 1 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  %shared = model.append @shared %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  %query = model.reshape %x : tensor<?x64xbf16> -> tensor<?x1x64xbf16>
  %first = model.attention %query, %shared scale 0.5 value_offset 0 : tensor<?x1x64xbf16>, !model.history<heads = 1, width = 64> -> tensor<?x1x64xbf16>
  %second = model.attention %query, %shared scale 0.25 value_offset 0 : tensor<?x1x64xbf16>, !model.history<heads = 1, width = 64> -> tensor<?x1x64xbf16>
  %rows = model.output_rows %x : tensor<?x64xbf16> -> tensor<?x64xbf16>
  %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xbf16>, tensor<8x64xbf16> -> tensor<?x8xf32>
  %choices = model.sample %logits : tensor<?x8xf32>
  model.output %logits, %choices : tensor<?x8xf32>
}
