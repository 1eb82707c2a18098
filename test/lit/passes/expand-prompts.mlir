// RUN: %cases --expand-prompts %s | FileCheck %s

// CHECK-LABEL: @a_graph_for_prompts_expands
// CHECK-DAG: %[[OWN:.*]] = "test.value"() : () -> tensor<?x2x128xbf16>
// CHECK-DAG: %[[SHARED:.*]] = "test.value"() : () -> tensor<?x2x64xbf16>
// CHECK-DAG: %[[W_UK:.*]] = "test.value"() : () -> tensor<2x512x128xbf16>
// CHECK-DAG: %[[W_UV:.*]] = "test.value"() : () -> tensor<2x96x512xbf16>
// CHECK: %[[DECODING:.*]] = model.decode_rows %[[OWN]]
// CHECK: model.linear ["kv_b_proj"] %[[DECODING]], %[[W_UK]]
// CHECK: %[[SUM:.*]] = model.attention
// CHECK: %[[DECODED:.*]] = model.linear ["kv_b_proj"] %[[SUM]], %[[W_UV]]
// CHECK: %[[KEYS:.*]] = model.weight.transpose %[[W_UK]]
// CHECK: %[[RESULT:.*]] = model.expanding_attention %[[OWN]], %[[SHARED]], {{.*}} keys(%[[KEYS]] : {{.*}} values(%[[W_UV]] : {{.*}} decoded(%[[DECODED]] : {{.*}} scale 2.500000e-01
// CHECK: "test.use"(%[[RESULT]])
model.cache @layer
model.graph @a_graph_for_prompts_expands max_tokens 1024 {
  %own = "test.value"() : () -> tensor<?x2x128xbf16>
  %shared = "test.value"() : () -> tensor<?x2x64xbf16>
  %row = "test.value"() : () -> tensor<?x576xbf16>
  %history = model.append @layer %row : tensor<?x576xbf16> -> !model.history<heads = 1, width = 576>
  %w_uk = "test.value"() : () -> tensor<2x512x128xbf16>
  %w_uv = "test.value"() : () -> tensor<2x96x512xbf16>
  %latent = model.linear ["kv_b_proj"] %own, %w_uk : tensor<?x2x128xbf16>, tensor<2x512x128xbf16> -> tensor<?x2x512xbf16>
  %query = model.concat %latent, %shared : tensor<?x2x512xbf16>, tensor<?x2x64xbf16> -> tensor<?x2x576xbf16>
  %sum = model.attention %query, %history scale 0.25 value_offset 0 : tensor<?x2x576xbf16>, !model.history<heads = 1, width = 576> -> tensor<?x2x512xbf16>
  %result = model.linear ["kv_b_proj"] %sum, %w_uv : tensor<?x2x512xbf16>, tensor<2x96x512xbf16> -> tensor<?x2x96xbf16>
  "test.use"(%result) : (tensor<?x2x96xbf16>) -> ()
}

// -----

// Its steps have too few tokens for each key.
// CHECK-LABEL: @a_graph_for_batches_stays_absorbed
// CHECK-NOT: model.expanding_attention
// CHECK: "test.use"
model.cache @layer
model.graph @a_graph_for_batches_stays_absorbed max_tokens 128 {
  %own = "test.value"() : () -> tensor<?x2x128xbf16>
  %shared = "test.value"() : () -> tensor<?x2x64xbf16>
  %row = "test.value"() : () -> tensor<?x576xbf16>
  %history = model.append @layer %row : tensor<?x576xbf16> -> !model.history<heads = 1, width = 576>
  %w_uk = "test.value"() : () -> tensor<2x512x128xbf16>
  %w_uv = "test.value"() : () -> tensor<2x96x512xbf16>
  %latent = model.linear ["kv_b_proj"] %own, %w_uk : tensor<?x2x128xbf16>, tensor<2x512x128xbf16> -> tensor<?x2x512xbf16>
  %query = model.concat %latent, %shared : tensor<?x2x512xbf16>, tensor<?x2x64xbf16> -> tensor<?x2x576xbf16>
  %sum = model.attention %query, %history scale 0.25 value_offset 0 : tensor<?x2x576xbf16>, !model.history<heads = 1, width = 576> -> tensor<?x2x512xbf16>
  %result = model.linear ["kv_b_proj"] %sum, %w_uv : tensor<?x2x512xbf16>, tensor<2x96x512xbf16> -> tensor<?x2x96xbf16>
  "test.use"(%result) : (tensor<?x2x96xbf16>) -> ()
}

// -----

// Twice a latent of 96 is less than the key and the value together.
// CHECK-LABEL: @a_narrow_latent_stays_absorbed
// CHECK-NOT: model.expanding_attention
// CHECK: "test.use"
model.cache @layer
model.graph @a_narrow_latent_stays_absorbed max_tokens 1024 {
  %own = "test.value"() : () -> tensor<?x2x128xbf16>
  %shared = "test.value"() : () -> tensor<?x2x64xbf16>
  %row = "test.value"() : () -> tensor<?x160xbf16>
  %history = model.append @layer %row : tensor<?x160xbf16> -> !model.history<heads = 1, width = 160>
  %w_uk = "test.value"() : () -> tensor<2x96x128xbf16>
  %w_uv = "test.value"() : () -> tensor<2x96x96xbf16>
  %latent = model.linear ["kv_b_proj"] %own, %w_uk : tensor<?x2x128xbf16>, tensor<2x96x128xbf16> -> tensor<?x2x96xbf16>
  %query = model.concat %latent, %shared : tensor<?x2x96xbf16>, tensor<?x2x64xbf16> -> tensor<?x2x160xbf16>
  %sum = model.attention %query, %history scale 0.25 value_offset 0 : tensor<?x2x160xbf16>, !model.history<heads = 1, width = 160> -> tensor<?x2x96xbf16>
  %result = model.linear ["kv_b_proj"] %sum, %w_uv : tensor<?x2x96xbf16>, tensor<2x96x96xbf16> -> tensor<?x2x96xbf16>
  "test.use"(%result) : (tensor<?x2x96xbf16>) -> ()
}

// -----

// CHECK-LABEL: @a_window_stays_absorbed
// CHECK-NOT: model.expanding_attention
// CHECK: "test.use"
model.cache @layer window 128
model.graph @a_window_stays_absorbed max_tokens 1024 {
  %own = "test.value"() : () -> tensor<?x2x128xbf16>
  %shared = "test.value"() : () -> tensor<?x2x64xbf16>
  %row = "test.value"() : () -> tensor<?x576xbf16>
  %history = model.append @layer %row : tensor<?x576xbf16> -> !model.history<heads = 1, width = 576>
  %w_uk = "test.value"() : () -> tensor<2x512x128xbf16>
  %w_uv = "test.value"() : () -> tensor<2x96x512xbf16>
  %latent = model.linear ["kv_b_proj"] %own, %w_uk : tensor<?x2x128xbf16>, tensor<2x512x128xbf16> -> tensor<?x2x512xbf16>
  %query = model.concat %latent, %shared : tensor<?x2x512xbf16>, tensor<?x2x64xbf16> -> tensor<?x2x576xbf16>
  %sum = model.attention %query, %history scale 0.25 value_offset 0 : tensor<?x2x576xbf16>, !model.history<heads = 1, width = 576> -> tensor<?x2x512xbf16>
  %result = model.linear ["kv_b_proj"] %sum, %w_uv : tensor<?x2x512xbf16>, tensor<2x96x512xbf16> -> tensor<?x2x96xbf16>
  "test.use"(%result) : (tensor<?x2x96xbf16>) -> ()
}

// -----

// CHECK-LABEL: @an_unknown_attribute_is_not_dropped
// CHECK-NOT: model.expanding_attention
// CHECK: "test.use"
model.cache @layer
model.graph @an_unknown_attribute_is_not_dropped max_tokens 1024 {
  %own = "test.value"() : () -> tensor<?x2x128xbf16>
  %shared = "test.value"() : () -> tensor<?x2x64xbf16>
  %row = "test.value"() : () -> tensor<?x576xbf16>
  %history = model.append @layer %row : tensor<?x576xbf16> -> !model.history<heads = 1, width = 576>
  %w_uk = "test.value"() : () -> tensor<2x512x128xbf16>
  %w_uv = "test.value"() : () -> tensor<2x96x512xbf16>
  %latent = model.linear ["kv_b_proj"] %own, %w_uk : tensor<?x2x128xbf16>, tensor<2x512x128xbf16> -> tensor<?x2x512xbf16>
  %query = model.concat %latent, %shared : tensor<?x2x512xbf16>, tensor<?x2x64xbf16> -> tensor<?x2x576xbf16>
  %sum = model.attention %query, %history scale 0.25 value_offset 0 {test.sink = 1} : tensor<?x2x576xbf16>, !model.history<heads = 1, width = 576> -> tensor<?x2x512xbf16>
  %result = model.linear ["kv_b_proj"] %sum, %w_uv : tensor<?x2x512xbf16>, tensor<2x96x512xbf16> -> tensor<?x2x96xbf16>
  "test.use"(%result) : (tensor<?x2x96xbf16>) -> ()
}
