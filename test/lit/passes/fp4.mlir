// RUN: %cases --select-kernels --join-linears %s | FileCheck %s

!int4 = tensor<64x128xf16, #model.encoding<int4, group = 16>>
!nvfp4 = tensor<64x128xf32, #model.encoding<nvfp4, group = 16>>

// CHECK-LABEL: @only_fp4_has_groups_of_16
// CHECK: model.marlin_linear ["nvfp4"]
// CHECK: model.fallback_linear ["int4"]
model.graph @only_fp4_has_groups_of_16 {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %nvfp4 = "test.value"() : () -> !nvfp4
  %int4 = "test.value"() : () -> !int4
  %a = model.linear ["nvfp4"] %x, %nvfp4 : tensor<?x128xf32>, !nvfp4 -> tensor<?x64xf32>
  // expected-warning @below {{the group size 16 is not 32, 64, 128, or all of K}}
  %b = model.linear ["int4"] %x, %int4 : tensor<?x128xf32>, !int4 -> tensor<?x64xf32>
  "test.use"(%a, %b) : (tensor<?x64xf32>, tensor<?x64xf32>) -> ()
}

// -----

!weight = tensor<64x192xf32, #model.encoding<mxfp4, group = 32>>

// CHECK-LABEL: @fp4_falls_back_as_int4_does
// CHECK: model.fallback_linear ["a"]
model.graph @fp4_falls_back_as_int4_does {
  %x = "test.value"() : () -> tensor<?x192xf32>
  %w = "test.value"() : () -> !weight
  // expected-warning @below {{K = 192 is not divisible by 128; using the fallback kernel (--marlin-rule pad would}}
  %y = model.linear ["a"] %x, %w : tensor<?x192xf32>, !weight -> tensor<?x64xf32>
  "test.use"(%y) : (tensor<?x64xf32>) -> ()
}

// -----

!mxfp4 = tensor<64x128xf32, #model.encoding<mxfp4, group = 32>>
!nvfp4 = tensor<64x128xf32, #model.encoding<nvfp4, group = 32>>

// CHECK-LABEL: @only_one_coding_is_joined
// CHECK-DAG: model.marlin_linear ["a", "c"] {{.*}} tensor<128x128xf32, #model.encoding<nvfp4, group = 32>>
// CHECK-DAG: model.marlin_linear ["b"]
model.graph @only_one_coding_is_joined {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %first = "test.value"() : () -> !nvfp4
  %second = "test.value"() : () -> !mxfp4
  %third = "test.value"() : () -> !nvfp4
  %a = model.linear ["a"] %x, %first : tensor<?x128xf32>, !nvfp4 -> tensor<?x64xf32>
  %b = model.linear ["b"] %x, %second : tensor<?x128xf32>, !mxfp4 -> tensor<?x64xf32>
  %c = model.linear ["c"] %x, %third : tensor<?x128xf32>, !nvfp4 -> tensor<?x64xf32>
  "test.use"(%a, %b, %c) : (tensor<?x64xf32>, tensor<?x64xf32>, tensor<?x64xf32>) -> ()
}

// -----

// expected-error @below {{failed to satisfy constraint}}
model.weight @scales_of_16_bits : tensor<64x128xbf16, #model.encoding<mxfp4, group = 32>>

// -----

// expected-error @below {{failed to satisfy constraint}}
model.weight @a_group_within_a_step : tensor<64x128xf32, #model.encoding<nvfp4, group = 8>>
