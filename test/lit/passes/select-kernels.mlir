// RUN: %cases --select-kernels %s | FileCheck %s

// CHECK: model.choice "fits" k 128 n 64 group 64 -> marlin
// CHECK: model.choice "misses" k 192 n 64 group 64 -> fallback "K = 192 is not divisible by 128"
// CHECK-LABEL: @only_the_linear_that_misses_falls_back
// CHECK: model.marlin_linear ["fits"]
// CHECK: model.fallback_linear ["misses"] {{.*}} {reason = "K = 192 is not divisible by 128"}
model.graph @only_the_linear_that_misses_falls_back {
  %fits_input = "test.value"() : () -> tensor<?x128xf32>
  %fits_weight = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 64>>
  %misses_input = "test.value"() : () -> tensor<?x192xf32>
  %misses_weight = "test.value"() : () -> tensor<64x192xf16, #model.encoding<int4, group = 64>>
  %fits = model.linear ["fits"] %fits_input, %fits_weight : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  // expected-warning @below {{misses (K = 192, N = 64) misses the Marlin rule: K = 192 is not divisible by 128; using the fallback kernel (--marlin-rule pad would widen the layer instead)}}
  %misses = model.linear ["misses"] %misses_input, %misses_weight : tensor<?x192xf32>, tensor<64x192xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  "test.use"(%fits, %misses) : (tensor<?x64xf32>, tensor<?x64xf32>) -> ()
}

// -----

// CHECK: model.choice "a" k 192 n 10 -> dense
// CHECK-LABEL: @an_unquantised_weight_has_no_rule
// CHECK: model.linear ["a"]
model.graph @an_unquantised_weight_has_no_rule {
  %x = "test.value"() : () -> tensor<?x192xf32>
  %w = "test.value"() : () -> tensor<10x192xf16>
  %y = model.linear ["a"] %x, %w : tensor<?x192xf32>, tensor<10x192xf16> -> tensor<?x10xf32>
  "test.use"(%y) : (tensor<?x10xf32>) -> ()
}

// -----

// CHECK: model.choice "experts.*" k 128 n 64 group 32 -> marlin
// CHECK-LABEL: @experts_go_by_the_shape_of_one_matrix
// CHECK: model.marlin_linear ["experts.*"] {{.*}} experts(
model.graph @experts_go_by_the_shape_of_one_matrix {
  %r = "test.value"() : () -> !model.routing<2 of 3>
  %x = "test.value"() : () -> tensor<?x128xf32>
  %w = "test.value"() : () -> tensor<3x64x128xf16, #model.encoding<int4, group = 32>>
  %y = model.linear ["experts.*"] %x, %w experts(%r : !model.routing<2 of 3>) : tensor<?x128xf32>, tensor<3x64x128xf16, #model.encoding<int4, group = 32>> -> tensor<?x2x64xf32>
  "test.use"(%y) : (tensor<?x2x64xf32>) -> ()
}

// -----

// CHECK: model.weight @a.weight
// CHECK-NEXT: model.choice "a"
// CHECK-NEXT: model.weight @b.weight
// CHECK-NEXT: model.graph @a_layer_has_one_choice_beside_its_weight
model.weight @a.weight : tensor<4x8xf16>
model.weight @b.weight : tensor<4x8xf16>
model.graph @a_layer_has_one_choice_beside_its_weight {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = model.weight.load @a.weight : tensor<4x8xf16>
  %first = model.linear ["a"] %x, %w : tensor<?x8xf32>, tensor<4x8xf16> -> tensor<?x4xf32>
  %second = model.linear ["a"] %x, %w : tensor<?x8xf32>, tensor<4x8xf16> -> tensor<?x4xf32>
  "test.use"(%first, %second) : (tensor<?x4xf32>, tensor<?x4xf32>) -> ()
}

// -----

// CHECK: model.choice "a" k 16 n 20 group 8 -> absorbed
// CHECK-NEXT: model.graph @an_earlier_choice_stands
model.choice "a" k 16 n 20 group 8 -> absorbed "folded"
model.graph @an_earlier_choice_stands {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<4x8xf32>
  %y = model.linear ["a"] %x, %w : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  "test.use"(%y) : (tensor<?x4xf32>) -> ()
}

// -----

// CHECK: model.choice "a" k 192 n 64 group 64 -> marlin "K = 192 is not divisible by 128; padded to K = 256, N = 64"
// CHECK-LABEL: @padding_k_widens_the_input
// CHECK: %[[W:.*]] = model.weight.pad {{.*}} -> tensor<64x256xf16, #model.encoding<int4, group = 64>>
// CHECK: %[[X:.*]] = model.pad {{.*}} -> tensor<?x256xf32>
// CHECK: %[[Y:.*]] = model.marlin_linear ["a"] %[[X]], %[[W]]
// CHECK: "test.use"(%[[Y]])
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = pad, absorb = true>} {
  model.graph @padding_k_widens_the_input {
    %x = "test.value"() : () -> tensor<?x192xf32>
    %w = "test.value"() : () -> tensor<64x192xf16, #model.encoding<int4, group = 64>>
    %y = model.linear ["a"] %x, %w : tensor<?x192xf32>, tensor<64x192xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
    "test.use"(%y) : (tensor<?x64xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @padding_n_widens_the_bias_and_slices_the_output
// CHECK: %[[W:.*]] = model.weight.pad {{.*}} -> tensor<64x128xf16, #model.encoding<int4, group = 64>>
// CHECK-NEXT: %[[B:.*]] = model.weight.pad {{.*}} -> tensor<64xf32>
// CHECK-NEXT: %[[WIDE:.*]] = model.marlin_linear ["a"] %{{.*}}, %[[W]] bias(%[[B]] :
// CHECK-NEXT: %[[Y:.*]] = model.slice %[[WIDE]] from 0 : tensor<?x64xf32> -> tensor<?x40xf32>
// CHECK-NEXT: "test.use"(%[[Y]])
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = pad, absorb = true>} {
  model.graph @padding_n_widens_the_bias_and_slices_the_output {
    %b = "test.value"() : () -> tensor<40xf32>
    %x = "test.value"() : () -> tensor<?x128xf32>
    %w = "test.value"() : () -> tensor<40x128xf16, #model.encoding<int4, group = 64>>
    %y = model.linear ["a"] %x, %w bias(%b : tensor<40xf32>) : tensor<?x128xf32>, tensor<40x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x40xf32>
    "test.use"(%y) : (tensor<?x40xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @a_group_over_all_of_k_grows_with_it
// CHECK: model.weight.pad {{.*}} -> tensor<64x256xf16, #model.encoding<int4, group = 256>>
// CHECK: model.marlin_linear
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = pad, absorb = true>} {
  model.graph @a_group_over_all_of_k_grows_with_it {
    %x = "test.value"() : () -> tensor<?x200xf32>
    %w = "test.value"() : () -> tensor<64x200xf16, #model.encoding<int4, group = 200>>
    %y = model.linear ["a"] %x, %w : tensor<?x200xf32>, tensor<64x200xf16, #model.encoding<int4, group = 200>> -> tensor<?x64xf32>
    "test.use"(%y) : (tensor<?x64xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @no_padding_mends_a_group_size
// CHECK: model.fallback_linear
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = pad, absorb = true>} {
  model.graph @no_padding_mends_a_group_size {
    %x = "test.value"() : () -> tensor<?x128xf32>
    %w = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 16>>
    // expected-warning @below {{the group size 16 is not 32, 64, 128, or all of K; using the fallback kernel}}
    %y = model.linear ["a"] %x, %w : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 16>> -> tensor<?x64xf32>
    "test.use"(%y) : (tensor<?x64xf32>) -> ()
  }
}

// -----

// The norm would take its mean over the zeros too.
// CHECK-LABEL: @a_linear_with_a_norm_is_not_padded
// CHECK: model.fallback_linear
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = pad, absorb = true>} {
  model.graph @a_linear_with_a_norm_is_not_padded {
    %n = "test.value"() : () -> tensor<192xf32>
    %x = "test.value"() : () -> tensor<?x192xf32>
    %w = "test.value"() : () -> tensor<64x192xf16, #model.encoding<int4, group = 64>>
    // expected-warning @below {{K = 192 is not divisible by 128; using the fallback kernel}}
    %y = model.linear ["a"] %x, %w norm(%n : tensor<192xf32>) {epsilon = 0.5 : f32} : tensor<?x192xf32>, tensor<64x192xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
    "test.use"(%y) : (tensor<?x64xf32>) -> ()
  }
}

// -----

// CHECK: model.choice "o_proj" {{.*}} -> fallback "forced by --force-fallback"
// CHECK-LABEL: @a_glob_forces_the_fallback_without_a_warning
// CHECK: model.fallback_linear ["o_proj"]
// CHECK: model.marlin_linear ["q_proj"]
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, force_fallback = ["o_*"]>} {
  model.graph @a_glob_forces_the_fallback_without_a_warning {
    %o_proj_input = "test.value"() : () -> tensor<?x128xf32>
    %o_proj_weight = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 64>>
    %q_proj_input = "test.value"() : () -> tensor<?x128xf32>
    %q_proj_weight = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 64>>
    %o_proj = model.linear ["o_proj"] %o_proj_input, %o_proj_weight : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
    %q_proj = model.linear ["q_proj"] %q_proj_input, %q_proj_weight : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
    "test.use"(%o_proj, %q_proj) : (tensor<?x64xf32>, tensor<?x64xf32>) -> ()
  }
}

// -----

// CHECK-LABEL: @a_glob_without_a_4_bit_linear_is_reported
// CHECK: model.linear ["a"]
// expected-warning @below {{--force-fallback 'a' matches no quantised linear}}
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, force_fallback = ["a"]>} {
  model.graph @a_glob_without_a_4_bit_linear_is_reported {
    %x = "test.value"() : () -> tensor<?x128xf32>
    %w = "test.value"() : () -> tensor<64x128xf16>
    %y = model.linear ["a"] %x, %w : tensor<?x128xf32>, tensor<64x128xf16> -> tensor<?x64xf32>
    "test.use"(%y) : (tensor<?x64xf32>) -> ()
  }
}

// -----

// CHECK: model.choice "fits" k 192 n 16 group 64 -> tiled
// CHECK-LABEL: @the_cpu_has_its_own_rule_and_never_pads
// CHECK: model.tiled_linear ["fits"]
// CHECK: model.fallback_linear ["misses"]
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = pad, absorb = true>} {
  model.graph @the_cpu_has_its_own_rule_and_never_pads {
    %fits_input = "test.value"() : () -> tensor<?x192xf32>
    %fits_weight = "test.value"() : () -> tensor<16x192xf16, #model.encoding<int4, group = 64>>
    %misses_input = "test.value"() : () -> tensor<?x192xf32>
    %misses_weight = "test.value"() : () -> tensor<24x192xf16, #model.encoding<int4, group = 64>>
    %fits = model.linear ["fits"] %fits_input, %fits_weight : tensor<?x192xf32>, tensor<16x192xf16, #model.encoding<int4, group = 64>> -> tensor<?x16xf32>
    // expected-warning @below {{misses (K = 192, N = 24) misses the CPU's tile rule: N = 24 is not divisible by 16}}
    %misses = model.linear ["misses"] %misses_input, %misses_weight : tensor<?x192xf32>, tensor<24x192xf16, #model.encoding<int4, group = 64>> -> tensor<?x24xf32>
    "test.use"(%fits, %misses) : (tensor<?x16xf32>, tensor<?x24xf32>) -> ()
  }
}
