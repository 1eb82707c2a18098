// RUN: %cases --absorb-mla %s | FileCheck %s

// Two heads, each with 4 key entries and 6 value entries from a latent of 16, and a shared key part of 2.
// CHECK: model.choice "kv_b_proj" k 16 n 20 -> absorbed
// CHECK-LABEL: @the_latent_is_cached
// CHECK-DAG: %[[LATENT:.*]] = "test.value"() : () -> tensor<?x16xf32>
// CHECK-DAG: %[[K_ROPE:.*]] = "test.value"() : () -> tensor<?x2xf32>
// CHECK-DAG: %[[Q_NOPE:.*]] = "test.value"() : () -> tensor<?x2x4xf32>
// CHECK-DAG: %[[Q_ROPE:.*]] = "test.value"() : () -> tensor<?x2x2xf32>
// CHECK-NOT: model.append
// CHECK: %[[STACK:.*]] = model.weight.split rows {{.*}} -> tensor<2x10x16xf32>
// CHECK: %[[KEY_ROWS:.*]] = model.weight.take_rows %[[STACK]] from 0 {{.*}} -> tensor<2x4x16xf32>
// CHECK: %[[W_UK:.*]] = model.weight.transpose %[[KEY_ROWS]]
// CHECK: %[[Q_LATENT:.*]] = model.linear ["kv_b_proj"] %[[Q_NOPE]], %[[W_UK]] {{.*}} -> tensor<?x2x16xf32>
// CHECK: %[[QUERY:.*]] = model.concat %[[Q_LATENT]], %[[Q_ROPE]] :
// CHECK: %[[ROW:.*]] = model.concat %[[LATENT]], %[[K_ROPE]] :
// CHECK: %[[HISTORY:.*]] = model.append @layer %[[ROW]] {{.*}} -> !model.history<heads = 1, width = 18>
// CHECK: %[[SUM:.*]] = model.attention %[[QUERY]], %[[HISTORY]] scale 2.500000e-01 value_offset 0 {{.*}} -> tensor<?x2x16xf32>
// CHECK: %[[W_UV:.*]] = model.weight.take_rows %[[STACK]] from 4 {{.*}} -> tensor<2x6x16xf32>
// CHECK: %[[RESULT:.*]] = model.linear ["kv_b_proj"] %[[SUM]], %[[W_UV]] :
// CHECK: "test.use"(%[[RESULT]])
model.cache @layer
model.graph @the_latent_is_cached {
  %latent = "test.value"() : () -> tensor<?x16xf32>
  %w = "test.value"() : () -> tensor<20x16xf16>
  %k_rope = "test.value"() : () -> tensor<?x2xf32>
  %q_nope = "test.value"() : () -> tensor<?x2x4xf32>
  %q_rope = "test.value"() : () -> tensor<?x2x2xf32>
  %kv = model.linear ["kv_b_proj"] %latent, %w : tensor<?x16xf32>, tensor<20x16xf16> -> tensor<?x20xf32>
  %heads = model.reshape %kv : tensor<?x20xf32> -> tensor<?x2x10xf32>
  %keys = model.slice %heads from 0 : tensor<?x2x10xf32> -> tensor<?x2x4xf32>
  %values = model.slice %heads from 4 : tensor<?x2x10xf32> -> tensor<?x2x6xf32>
  %row = model.concat %keys, %k_rope, %values : tensor<?x2x4xf32>, tensor<?x2xf32>, tensor<?x2x6xf32> -> tensor<?x2x12xf32>
  %history = model.append @layer %row : tensor<?x2x12xf32> -> !model.history<heads = 2, width = 12>
  %query = model.concat %q_nope, %q_rope : tensor<?x2x4xf32>, tensor<?x2x2xf32> -> tensor<?x2x6xf32>
  %result = model.attention %query, %history scale 0.25 value_offset 6 : tensor<?x2x6xf32>, !model.history<heads = 2, width = 12> -> tensor<?x2x6xf32>
  "test.use"(%result) : (tensor<?x2x6xf32>) -> ()
}

// -----

// CHECK: model.choice "kv_b_proj" k 16 n 20 group 8 -> absorbed
// CHECK-LABEL: @a_4_bit_weight_is_decoded_first
// CHECK: %[[DECODED:.*]] = model.weight.decode {{.*}} : tensor<20x16xf16, #model.encoding<int4, group = 8>> -> tensor<20x16xf32>
// CHECK: model.weight.split rows %[[DECODED]]
// CHECK: model.attention {{.*}} !model.history<heads = 1, width = 18>
model.cache @layer
model.graph @a_4_bit_weight_is_decoded_first {
  %latent = "test.value"() : () -> tensor<?x16xf32>
  %w = "test.value"() : () -> tensor<20x16xf16, #model.encoding<int4, group = 8>>
  %k_rope = "test.value"() : () -> tensor<?x2xf32>
  %q_nope = "test.value"() : () -> tensor<?x2x4xf32>
  %q_rope = "test.value"() : () -> tensor<?x2x2xf32>
  %kv = model.linear ["kv_b_proj"] %latent, %w : tensor<?x16xf32>, tensor<20x16xf16, #model.encoding<int4, group = 8>> -> tensor<?x20xf32>
  %heads = model.reshape %kv : tensor<?x20xf32> -> tensor<?x2x10xf32>
  %keys = model.slice %heads from 0 : tensor<?x2x10xf32> -> tensor<?x2x4xf32>
  %values = model.slice %heads from 4 : tensor<?x2x10xf32> -> tensor<?x2x6xf32>
  %row = model.concat %keys, %k_rope, %values : tensor<?x2x4xf32>, tensor<?x2xf32>, tensor<?x2x6xf32> -> tensor<?x2x12xf32>
  %history = model.append @layer %row : tensor<?x2x12xf32> -> !model.history<heads = 2, width = 12>
  %query = model.concat %q_nope, %q_rope : tensor<?x2x4xf32>, tensor<?x2x2xf32> -> tensor<?x2x6xf32>
  %result = model.attention %query, %history scale 0.25 value_offset 6 : tensor<?x2x6xf32>, !model.history<heads = 2, width = 12> -> tensor<?x2x6xf32>
  "test.use"(%result) : (tensor<?x2x6xf32>) -> ()
}

// -----

// CHECK-LABEL: @the_slices_say_which_rows_are_keys
// CHECK: %[[KEY_ROWS:.*]] = model.weight.take_rows {{.*}} from 6 {{.*}} -> tensor<2x4x16xf32>
// CHECK: model.weight.transpose %[[KEY_ROWS]]
// CHECK: model.weight.take_rows {{.*}} from 0 {{.*}} -> tensor<2x6x16xf32>
model.cache @layer
model.graph @the_slices_say_which_rows_are_keys {
  %latent = "test.value"() : () -> tensor<?x16xf32>
  %w = "test.value"() : () -> tensor<20x16xf16>
  %k_rope = "test.value"() : () -> tensor<?x2xf32>
  %q_nope = "test.value"() : () -> tensor<?x2x4xf32>
  %q_rope = "test.value"() : () -> tensor<?x2x2xf32>
  %kv = model.linear ["kv_b_proj"] %latent, %w : tensor<?x16xf32>, tensor<20x16xf16> -> tensor<?x20xf32>
  %heads = model.reshape %kv : tensor<?x20xf32> -> tensor<?x2x10xf32>
  %keys = model.slice %heads from 6 : tensor<?x2x10xf32> -> tensor<?x2x4xf32>
  %values = model.slice %heads from 0 : tensor<?x2x10xf32> -> tensor<?x2x6xf32>
  %row = model.concat %keys, %k_rope, %values : tensor<?x2x4xf32>, tensor<?x2xf32>, tensor<?x2x6xf32> -> tensor<?x2x12xf32>
  %history = model.append @layer %row : tensor<?x2x12xf32> -> !model.history<heads = 2, width = 12>
  %query = model.concat %q_nope, %q_rope : tensor<?x2x4xf32>, tensor<?x2x2xf32> -> tensor<?x2x6xf32>
  %result = model.attention %query, %history scale 0.25 value_offset 6 : tensor<?x2x6xf32>, !model.history<heads = 2, width = 12> -> tensor<?x2x6xf32>
  "test.use"(%result) : (tensor<?x2x6xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_bias_stays_expanded
// CHECK-NOT: model.weight.decode
// CHECK: model.attention {{.*}} !model.history<heads = 2, width = 12>
model.cache @layer
model.graph @a_bias_stays_expanded {
  %b = "test.value"() : () -> tensor<20xf32>
  %latent = "test.value"() : () -> tensor<?x16xf32>
  %w = "test.value"() : () -> tensor<20x16xf16>
  %k_rope = "test.value"() : () -> tensor<?x2xf32>
  %q_nope = "test.value"() : () -> tensor<?x2x4xf32>
  %q_rope = "test.value"() : () -> tensor<?x2x2xf32>
  %kv = model.linear ["kv_b_proj"] %latent, %w bias(%b : tensor<20xf32>) : tensor<?x16xf32>, tensor<20x16xf16> -> tensor<?x20xf32>
  %heads = model.reshape %kv : tensor<?x20xf32> -> tensor<?x2x10xf32>
  %keys = model.slice %heads from 0 : tensor<?x2x10xf32> -> tensor<?x2x4xf32>
  %values = model.slice %heads from 4 : tensor<?x2x10xf32> -> tensor<?x2x6xf32>
  %row = model.concat %keys, %k_rope, %values : tensor<?x2x4xf32>, tensor<?x2xf32>, tensor<?x2x6xf32> -> tensor<?x2x12xf32>
  %history = model.append @layer %row : tensor<?x2x12xf32> -> !model.history<heads = 2, width = 12>
  %query = model.concat %q_nope, %q_rope : tensor<?x2x4xf32>, tensor<?x2x2xf32> -> tensor<?x2x6xf32>
  %result = model.attention %query, %history scale 0.25 value_offset 6 : tensor<?x2x6xf32>, !model.history<heads = 2, width = 12> -> tensor<?x2x6xf32>
  "test.use"(%result) : (tensor<?x2x6xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_key_part_for_each_head_stays_expanded
// CHECK-NOT: model.weight.decode
// CHECK: model.attention {{.*}} !model.history<heads = 2, width = 12>
model.cache @layer
model.graph @a_key_part_for_each_head_stays_expanded {
  %latent = "test.value"() : () -> tensor<?x16xf32>
  %w = "test.value"() : () -> tensor<20x16xf16>
  %k_rope = "test.value"() : () -> tensor<?x2x2xf32>
  %q_nope = "test.value"() : () -> tensor<?x2x4xf32>
  %q_rope = "test.value"() : () -> tensor<?x2x2xf32>
  %kv = model.linear ["kv_b_proj"] %latent, %w : tensor<?x16xf32>, tensor<20x16xf16> -> tensor<?x20xf32>
  %heads = model.reshape %kv : tensor<?x20xf32> -> tensor<?x2x10xf32>
  %keys = model.slice %heads from 0 : tensor<?x2x10xf32> -> tensor<?x2x4xf32>
  %values = model.slice %heads from 4 : tensor<?x2x10xf32> -> tensor<?x2x6xf32>
  %row = model.concat %keys, %k_rope, %values : tensor<?x2x4xf32>, tensor<?x2x2xf32>, tensor<?x2x6xf32> -> tensor<?x2x12xf32>
  %history = model.append @layer %row : tensor<?x2x12xf32> -> !model.history<heads = 2, width = 12>
  %query = model.concat %q_nope, %q_rope : tensor<?x2x4xf32>, tensor<?x2x2xf32> -> tensor<?x2x6xf32>
  %result = model.attention %query, %history scale 0.25 value_offset 6 : tensor<?x2x6xf32>, !model.history<heads = 2, width = 12> -> tensor<?x2x6xf32>
  "test.use"(%result) : (tensor<?x2x6xf32>) -> ()
}

// -----

// CHECK-LABEL: @values_from_elsewhere_in_the_row_stay_expanded
// CHECK-NOT: model.weight.decode
// CHECK: model.attention {{.*}} !model.history<heads = 2, width = 12>
model.cache @layer
model.graph @values_from_elsewhere_in_the_row_stay_expanded {
  %latent = "test.value"() : () -> tensor<?x16xf32>
  %w = "test.value"() : () -> tensor<20x16xf16>
  %k_rope = "test.value"() : () -> tensor<?x2xf32>
  %q_nope = "test.value"() : () -> tensor<?x2x4xf32>
  %q_rope = "test.value"() : () -> tensor<?x2x2xf32>
  %kv = model.linear ["kv_b_proj"] %latent, %w : tensor<?x16xf32>, tensor<20x16xf16> -> tensor<?x20xf32>
  %heads = model.reshape %kv : tensor<?x20xf32> -> tensor<?x2x10xf32>
  %keys = model.slice %heads from 0 : tensor<?x2x10xf32> -> tensor<?x2x4xf32>
  %values = model.slice %heads from 4 : tensor<?x2x10xf32> -> tensor<?x2x6xf32>
  %row = model.concat %keys, %k_rope, %values : tensor<?x2x4xf32>, tensor<?x2xf32>, tensor<?x2x6xf32> -> tensor<?x2x12xf32>
  %history = model.append @layer %row : tensor<?x2x12xf32> -> !model.history<heads = 2, width = 12>
  %query = model.concat %q_nope, %q_rope : tensor<?x2x4xf32>, tensor<?x2x2xf32> -> tensor<?x2x6xf32>
  %result = model.attention %query, %history scale 0.25 value_offset 4 : tensor<?x2x6xf32>, !model.history<heads = 2, width = 12> -> tensor<?x2x6xf32>
  "test.use"(%result) : (tensor<?x2x6xf32>) -> ()
}

// -----

// CHECK-LABEL: @a_cache_with_another_reader_stays_expanded
// CHECK-NOT: model.weight.decode
// CHECK: model.attention {{.*}} !model.history<heads = 2, width = 12>
model.cache @layer
model.graph @a_cache_with_another_reader_stays_expanded {
  %latent = "test.value"() : () -> tensor<?x16xf32>
  %w = "test.value"() : () -> tensor<20x16xf16>
  %k_rope = "test.value"() : () -> tensor<?x2xf32>
  %q_nope = "test.value"() : () -> tensor<?x2x4xf32>
  %q_rope = "test.value"() : () -> tensor<?x2x2xf32>
  %kv = model.linear ["kv_b_proj"] %latent, %w : tensor<?x16xf32>, tensor<20x16xf16> -> tensor<?x20xf32>
  %heads = model.reshape %kv : tensor<?x20xf32> -> tensor<?x2x10xf32>
  %keys = model.slice %heads from 0 : tensor<?x2x10xf32> -> tensor<?x2x4xf32>
  %values = model.slice %heads from 4 : tensor<?x2x10xf32> -> tensor<?x2x6xf32>
  %row = model.concat %keys, %k_rope, %values : tensor<?x2x4xf32>, tensor<?x2xf32>, tensor<?x2x6xf32> -> tensor<?x2x12xf32>
  %history = model.append @layer %row : tensor<?x2x12xf32> -> !model.history<heads = 2, width = 12>
  %query = model.concat %q_nope, %q_rope : tensor<?x2x4xf32>, tensor<?x2x2xf32> -> tensor<?x2x6xf32>
  %result = model.attention %query, %history scale 0.25 value_offset 6 : tensor<?x2x6xf32>, !model.history<heads = 2, width = 12> -> tensor<?x2x6xf32>
  "test.use"(%result, %history) : (tensor<?x2x6xf32>, !model.history<heads = 2, width = 12>) -> ()
}

// -----

// CHECK: model.choice "kv_b_proj"
// CHECK-NEXT: model.graph @a_nested_module_keeps_its_own_choices
module {
  module {
    model.weight @w : tensor<20x16xf16>
    model.cache @layer
    model.graph @a_nested_module_keeps_its_own_choices {
      %latent = "test.value"() : () -> tensor<?x16xf32>
      %w = model.weight.load @w : tensor<20x16xf16>
      %k_rope = "test.value"() : () -> tensor<?x2xf32>
      %q_nope = "test.value"() : () -> tensor<?x2x4xf32>
      %q_rope = "test.value"() : () -> tensor<?x2x2xf32>
      %kv = model.linear ["kv_b_proj"] %latent, %w : tensor<?x16xf32>, tensor<20x16xf16> -> tensor<?x20xf32>
      %heads = model.reshape %kv : tensor<?x20xf32> -> tensor<?x2x10xf32>
      %keys = model.slice %heads from 0 : tensor<?x2x10xf32> -> tensor<?x2x4xf32>
      %values = model.slice %heads from 4 : tensor<?x2x10xf32> -> tensor<?x2x6xf32>
      %row = model.concat %keys, %k_rope, %values : tensor<?x2x4xf32>, tensor<?x2xf32>, tensor<?x2x6xf32> -> tensor<?x2x12xf32>
      %history = model.append @layer %row : tensor<?x2x12xf32> -> !model.history<heads = 2, width = 12>
      %query = model.concat %q_nope, %q_rope : tensor<?x2x4xf32>, tensor<?x2x2xf32> -> tensor<?x2x6xf32>
      %result = model.attention %query, %history scale 0.25 value_offset 6 : tensor<?x2x6xf32>, !model.history<heads = 2, width = 12> -> tensor<?x2x6xf32>
      "test.use"(%result) : (tensor<?x2x6xf32>) -> ()
    }
  }
}

// -----

// CHECK: model.cache @layer window 128
// CHECK-LABEL: @unknown_attributes_are_kept
// CHECK: model.append @layer {{.*}} {test.note} : tensor<?x18xf32>
// CHECK: model.attention {{.*}} value_offset 0 {test.sink = 1 : i64}
model.cache @layer window 128
model.graph @unknown_attributes_are_kept {
  %latent = "test.value"() : () -> tensor<?x16xf32>
  %w = "test.value"() : () -> tensor<20x16xf16>
  %k_rope = "test.value"() : () -> tensor<?x2xf32>
  %q_nope = "test.value"() : () -> tensor<?x2x4xf32>
  %q_rope = "test.value"() : () -> tensor<?x2x2xf32>
  %kv = model.linear ["kv_b_proj"] %latent, %w : tensor<?x16xf32>, tensor<20x16xf16> -> tensor<?x20xf32>
  %heads = model.reshape %kv : tensor<?x20xf32> -> tensor<?x2x10xf32>
  %keys = model.slice %heads from 0 : tensor<?x2x10xf32> -> tensor<?x2x4xf32>
  %values = model.slice %heads from 4 : tensor<?x2x10xf32> -> tensor<?x2x6xf32>
  %row = model.concat %keys, %k_rope, %values : tensor<?x2x4xf32>, tensor<?x2xf32>, tensor<?x2x6xf32> -> tensor<?x2x12xf32>
  %history = model.append @layer %row {test.note} : tensor<?x2x12xf32> -> !model.history<heads = 2, width = 12>
  %query = model.concat %q_nope, %q_rope : tensor<?x2x4xf32>, tensor<?x2x2xf32> -> tensor<?x2x6xf32>
  %result = model.attention %query, %history scale 0.25 value_offset 6 {test.sink = 1} : tensor<?x2x6xf32>, !model.history<heads = 2, width = 12> -> tensor<?x2x6xf32>
  "test.use"(%result) : (tensor<?x2x6xf32>) -> ()
}

// -----

// The attribute would have no place once the linear is gone.
// CHECK-LABEL: @an_expansion_with_an_unknown_attribute_stays
// CHECK: model.attention {{.*}} value_offset 6
model.cache @layer
model.graph @an_expansion_with_an_unknown_attribute_stays {
  %latent = "test.value"() : () -> tensor<?x16xf32>
  %w = "test.value"() : () -> tensor<20x16xf16>
  %k_rope = "test.value"() : () -> tensor<?x2xf32>
  %q_nope = "test.value"() : () -> tensor<?x2x4xf32>
  %q_rope = "test.value"() : () -> tensor<?x2x2xf32>
  %kv = model.linear ["kv_b_proj"] %latent, %w {test.clamp = 1} : tensor<?x16xf32>, tensor<20x16xf16> -> tensor<?x20xf32>
  %heads = model.reshape %kv : tensor<?x20xf32> -> tensor<?x2x10xf32>
  %keys = model.slice %heads from 0 : tensor<?x2x10xf32> -> tensor<?x2x4xf32>
  %values = model.slice %heads from 4 : tensor<?x2x10xf32> -> tensor<?x2x6xf32>
  %row = model.concat %keys, %k_rope, %values : tensor<?x2x4xf32>, tensor<?x2xf32>, tensor<?x2x6xf32> -> tensor<?x2x12xf32>
  %history = model.append @layer %row : tensor<?x2x12xf32> -> !model.history<heads = 2, width = 12>
  %query = model.concat %q_nope, %q_rope : tensor<?x2x4xf32>, tensor<?x2x2xf32> -> tensor<?x2x6xf32>
  %result = model.attention %query, %history scale 0.25 value_offset 6 : tensor<?x2x6xf32>, !model.history<heads = 2, width = 12> -> tensor<?x2x6xf32>
  "test.use"(%result) : (tensor<?x2x6xf32>) -> ()
}
