// RUN: %cases --assign-precision %s | FileCheck %s

// CHECK-LABEL: @the_stream_stays_f32_and_a_branch_narrows
// CHECK: model.embed {{.*}} -> tensor<?x8xf32>
// CHECK: model.marlin_linear ["up"] {{.*}} -> tensor<?x128xbf16>
// CHECK: model.fallback_linear ["down"] {{.*}} -> tensor<?x8xf32>
// CHECK: model.add {{.*}} : tensor<?x8xf32>
model.graph @the_stream_stays_f32_and_a_branch_narrows {
  %table = "test.value"() : () -> tensor<4x8xf16>
  %x = "test.value"() : () -> tensor<?x128xf32>
  %up = "test.value"() : () -> tensor<128x128xf16, #model.encoding<int4, group = 64>>
  %down = "test.value"() : () -> tensor<8x128xf16, #model.encoding<int4, group = 64>>
  %stream = model.embed %table : tensor<4x8xf16> -> tensor<?x8xf32>
  %hidden = model.marlin_linear ["up"] %x, %up : tensor<?x128xf32>, tensor<128x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x128xf32>
  %branch = model.fallback_linear ["down"] %hidden, %down : tensor<?x128xf32>, tensor<8x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x8xf32>
  %sum = model.add %stream, %branch : tensor<?x8xf32>
  "test.use"(%sum) : (tensor<?x8xf32>) -> ()
}

// -----

// CHECK-LABEL: @the_logits_stay_f32
// CHECK: model.linear ["lm_head"] {{.*}} -> tensor<?x4xf32>
model.graph @the_logits_stay_f32 {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<4x8xbf16>
  %logits = model.linear ["lm_head"] %x, %w : tensor<?x8xf32>, tensor<4x8xbf16> -> tensor<?x4xf32>
  %choices = model.sample %logits : tensor<?x4xf32>
  model.output %logits, %choices : tensor<?x4xf32>
}

// -----

// CHECK-LABEL: @slices_share_the_type_of_their_memory
// CHECK: model.slice {{.*}} from 0 : tensor<?x8xf32> -> tensor<?x4xf32>
// CHECK: model.slice {{.*}} from 4 : tensor<?x8xf32> -> tensor<?x4xf32>
model.graph @slices_share_the_type_of_their_memory {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %scores = model.slice %x from 0 : tensor<?x8xf32> -> tensor<?x4xf32>
  %other = model.slice %x from 4 : tensor<?x8xf32> -> tensor<?x4xf32>
  %choices = model.sample %scores : tensor<?x4xf32>
  "test.use"(%choices, %other) : (tensor<?xi32>, tensor<?x4xf32>) -> ()
}

// -----

// CHECK-LABEL: @each_linear_gets_the_norm_that_it_wants
// CHECK-DAG: %[[FULL:.*]] = model.norm {{.*}} -> tensor<?x8xf32>
// CHECK-DAG: %[[HALF:.*]] = model.norm {{.*}} -> tensor<?x8xf16>
// CHECK-DAG: %[[BRAIN:.*]] = model.norm {{.*}} -> tensor<?x8xbf16>
// CHECK-NOT: model.norm
// CHECK: model.linear ["router"] %[[FULL]], {{.*}}, tensor<4x8xf16> -> tensor<?x4xf32>
// CHECK-NEXT: model.linear ["f16"] %[[HALF]],
// CHECK-NEXT: model.linear ["bf16"] %[[BRAIN]],
// CHECK-NEXT: model.fallback_linear ["int4"] %[[BRAIN]],
model.graph @each_linear_gets_the_norm_that_it_wants {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %gain = "test.value"() : () -> tensor<8xf32>
  %half = "test.value"() : () -> tensor<4x8xf16>
  %brain = "test.value"() : () -> tensor<4x8xbf16>
  %packed = "test.value"() : () -> tensor<4x8xf16, #model.encoding<int4, group = 8>>
  %normed = model.norm %x, %gain epsilon 0.5 : tensor<?x8xf32>, tensor<8xf32> -> tensor<?x8xf32>
  %a = model.linear ["router"] %normed, %half precise : tensor<?x8xf32>, tensor<4x8xf16> -> tensor<?x4xf32>
  %b = model.linear ["f16"] %normed, %half : tensor<?x8xf32>, tensor<4x8xf16> -> tensor<?x4xf32>
  %c = model.linear ["bf16"] %normed, %brain : tensor<?x8xf32>, tensor<4x8xbf16> -> tensor<?x4xf32>
  %d = model.fallback_linear ["int4"] %normed, %packed : tensor<?x8xf32>, tensor<4x8xf16, #model.encoding<int4, group = 8>> -> tensor<?x4xf32>
  "test.use"(%a, %b, %c, %d) : (tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_norm_with_one_linear_is_not_doubled
// CHECK-NOT: model.norm {{.*}}bf16>{{$}}
// CHECK: %[[HALF:.*]] = model.norm {{.*}} -> tensor<?x8xf16>
// CHECK-NEXT: model.linear ["a"] %[[HALF]],
model.graph @a_norm_with_one_linear_is_not_doubled {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %gain = "test.value"() : () -> tensor<8xf32>
  %w = "test.value"() : () -> tensor<4x8xf16>
  %normed = model.norm %x, %gain epsilon 0.5 : tensor<?x8xf32>, tensor<8xf32> -> tensor<?x8xf32>
  %y = model.linear ["a"] %normed, %w : tensor<?x8xf32>, tensor<4x8xf16> -> tensor<?x4xf32>
  "test.use"(%y) : (tensor<?x4xf32>) -> ()
}

// -----

// Without a norm the input may be beyond f16's range, so it is the weight that changes its type.
// CHECK-LABEL: @a_weight_follows_an_input_without_a_norm
// CHECK: %[[FROM_F16:.*]] = model.weight.decode {{.*}} : tensor<4x8xf16> -> tensor<4x8xbf16>
// CHECK: model.linear ["a"] %{{.*}}, %[[FROM_F16]] : tensor<?x8xbf16>
// CHECK: %[[FROM_F32:.*]] = model.weight.decode {{.*}} : tensor<4x8xf32> -> tensor<4x8xbf16>
// CHECK: model.linear ["b"] %{{.*}}, %[[FROM_F32]] :
model.graph @a_weight_follows_an_input_without_a_norm {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %half = "test.value"() : () -> tensor<4x8xf16>
  %full = "test.value"() : () -> tensor<4x8xf32>
  %a = model.linear ["a"] %x, %half : tensor<?x8xf32>, tensor<4x8xf16> -> tensor<?x4xf32>
  %b = model.linear ["b"] %x, %full : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  "test.use"(%a, %b) : (tensor<?x4xf32>, tensor<?x4xf32>) -> ()
}

// -----

// CHECK-LABEL: @cached_rows_of_the_stream_are_converted
// CHECK: %[[ROWS:.*]] = model.convert {{.*}} : tensor<?x8xf32> -> tensor<?x8xbf16>
// CHECK: model.append @a %[[ROWS]]
model.cache @a
model.graph @cached_rows_of_the_stream_are_converted {
  %table = "test.value"() : () -> tensor<4x8xf16>
  %x = model.embed %table : tensor<4x8xf16> -> tensor<?x8xf32>
  %sum = model.add %x, %x : tensor<?x8xf32>
  %history = model.append @a %sum : tensor<?x8xf32> -> !model.history<heads = 1, width = 8>
  "test.use"(%history) : (!model.history<heads = 1, width = 8>) -> ()
}

// -----

// CHECK-LABEL: @the_fast_cpu_narrows_the_cache
// CHECK: %[[ROWS:.*]] = model.concat {{.*}} : tensor<?x4xf32>, tensor<?x4xf32> -> tensor<?x8xbf16>
// CHECK-NEXT: model.append @a %[[ROWS]]
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.cache @a
  model.graph @the_fast_cpu_narrows_the_cache {
    %x = "test.value"() : () -> tensor<?x4xf32>
    %rows = model.concat %x, %x : tensor<?x4xf32>, tensor<?x4xf32> -> tensor<?x8xf32>
    %history = model.append @a %rows : tensor<?x8xf32> -> !model.history<heads = 1, width = 8>
    "test.use"(%history) : (!model.history<heads = 1, width = 8>) -> ()
  }
}

// -----

// CHECK-LABEL: @the_fast_cpu_narrows_the_head_and_absorbed_matrices
// CHECK: %[[HEADS:.*]] = model.weight.decode {{.*}} -> tensor<2x100x4xbf16>
// CHECK: model.linear ["absorbed"] %{{.*}}, %[[HEADS]]
// CHECK: %[[BYTES:.*]] = model.weight.quantise {{.*}} -> tensor<8x200xf32, #model.encoding<int8, group = 128>>
// CHECK: model.linear ["head"] %{{.*}}, %[[BYTES]]
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.graph @the_fast_cpu_narrows_the_head_and_absorbed_matrices {
    %x, %stack, %head = "test.value"() : () -> (tensor<?x2x4xf32>, tensor<2x100x4xf32>, tensor<8x200xf16>)
    %y = model.linear ["absorbed"] %x, %stack : tensor<?x2x4xf32>, tensor<2x100x4xf32> -> tensor<?x2x100xf32>
    %rows = model.reshape %y : tensor<?x2x100xf32> -> tensor<?x200xf32>
    %logits = model.linear ["head"] %rows, %head : tensor<?x200xf32>, tensor<8x200xf16> -> tensor<?x8xf32>
    %next = model.sample %logits : tensor<?x8xf32>
    model.output %logits, %next : tensor<?x8xf32>
  }
}

// -----

// CHECK-LABEL: @the_fast_cpu_keeps_whole_rows_of_an_absorbed_matrix_in_four_bits
// CHECK: %[[HEADS:.*]] = model.weight.split rows {{.*}} -> tensor<2x24x32xf16, #model.encoding<int4, group = 32>>
// CHECK: %[[ROWS:.*]] = model.weight.take_rows %[[HEADS]] from 8
// CHECK: model.tiled_linear ["fills_a_tile"] %{{.*}}, %[[ROWS]]
// CHECK: model.linear ["too_few_rows"] {{.*}}, tensor<2x8x32xbf16>
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.graph @the_fast_cpu_keeps_whole_rows_of_an_absorbed_matrix_in_four_bits {
    %x, %stored = "test.value"() : () -> (tensor<?x2x32xf32>, tensor<48x32xf16, #model.encoding<int4, group = 32>>)
    %decoded = model.weight.decode %stored : tensor<48x32xf16, #model.encoding<int4, group = 32>> -> tensor<48x32xf32>
    %heads = model.weight.split rows %decoded : tensor<48x32xf32> -> tensor<2x24x32xf32>
    %many = model.weight.take_rows %heads from 8 : tensor<2x24x32xf32> -> tensor<2x16x32xf32>
    %few = model.weight.take_rows %heads from 0 : tensor<2x24x32xf32> -> tensor<2x8x32xf32>
    %a = model.linear ["fills_a_tile"] %x, %many : tensor<?x2x32xf32>, tensor<2x16x32xf32> -> tensor<?x2x16xf32>
    %b = model.linear ["too_few_rows"] %x, %few : tensor<?x2x32xf32>, tensor<2x8x32xf32> -> tensor<?x2x8xf32>
    "test.use"(%a, %b) : (tensor<?x2x16xf32>, tensor<?x2x8xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @rows_with_another_user_keep_their_type
// CHECK: %[[ROWS:.*]] = model.concat {{.*}} -> tensor<?x8xf32>
// CHECK: %[[NARROW:.*]] = model.convert %[[ROWS]]
// CHECK: model.append @a %[[NARROW]]
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.cache @a
  model.graph @rows_with_another_user_keep_their_type {
    %x = "test.value"() : () -> tensor<?x4xf32>
    %rows = model.concat %x, %x : tensor<?x4xf32>, tensor<?x4xf32> -> tensor<?x8xf32>
    %history = model.append @a %rows : tensor<?x8xf32> -> !model.history<heads = 1, width = 8>
    "test.use"(%history, %rows) : (!model.history<heads = 1, width = 8>, tensor<?x8xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @the_exact_cpu_narrows_nothing
// CHECK: model.append @a %{{.*}} : tensor<?x8xf32>
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = exact, marlin_rule = strict, absorb = true>} {
  model.cache @a
  model.graph @the_exact_cpu_narrows_nothing {
    %x = "test.value"() : () -> tensor<?x8xf32>
    %history = model.append @a %x : tensor<?x8xf32> -> !model.history<heads = 1, width = 8>
    "test.use"(%history) : (!model.history<heads = 1, width = 8>) -> ()
  }
}

// -----

// CHECK-LABEL: @the_stream_is_what_follows_from_the_embedding
// CHECK: %[[STREAM:.*]] = model.scale {{.*}} -> tensor<?x8xf32>
// CHECK: %[[HIDDEN:.*]] = model.swiglu {{.*}} -> tensor<?x8xbf16>
// CHECK: model.add %[[HIDDEN]], %[[HIDDEN]] : tensor<?x8xbf16>
// CHECK: %[[BRANCH:.*]] = model.scale {{.*}} : tensor<?x8xbf16> -> tensor<?x8xf32>
// CHECK: model.add %[[STREAM]], %[[BRANCH]] : tensor<?x8xf32>
model.graph @the_stream_is_what_follows_from_the_embedding {
  %table = "test.value"() : () -> tensor<4x8xf16>
  %x = model.embed %table : tensor<4x8xf16> -> tensor<?x8xf32>
  %stream = model.scale %x by 12.0 : tensor<?x8xf32> -> tensor<?x8xf32>
  %hidden = model.swiglu %stream, %stream : tensor<?x8xf32>, tensor<?x8xf32> -> tensor<?x8xf32>
  %inner = model.add %hidden, %hidden : tensor<?x8xf32>
  %branch = model.scale %inner by 2.0 : tensor<?x8xf32> -> tensor<?x8xf32>
  %sum = model.add %stream, %branch : tensor<?x8xf32>
  "test.use"(%sum) : (tensor<?x8xf32>) -> ()
}
