// RUN: %cases %s

// expected-error @below {{the cuda target has no architecture 'avx2'}}
module attributes {model.options = #model.options<target = cuda, arch = "avx2", precision = fast, marlin_rule = strict, absorb = true>} {}

// -----

// expected-error @below {{the cpu target has no architecture 'sm_80'}}
module attributes {model.options = #model.options<target = cpu, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true>} {}

// -----

// expected-error @below {{only the cpu target has the precision 'exact'}}
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = exact, marlin_rule = strict, absorb = true>} {}

// -----

// expected-error @below {{force_fallback must list strings}}
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, force_fallback = [1]>} {}

// -----

// expected-error @below {{the attribute 'model.colour' is unknown}}
module attributes {model.colour = 1} {}

// -----

// expected-error @below {{the attribute 'model.options' is unknown, or cannot be "cuda"}}
module attributes {model.options = "cuda"} {}

// -----

// expected-error @below {{the attribute 'model.max_context' is unknown, or cannot be 0}}
module attributes {model.max_context = 0} {}

// -----

// expected-error @below {{the attribute 'model.passes' is unknown, or cannot be [1]}}
module attributes {model.passes = [1]} {}

// -----

// expected-error @below {{the attribute 'model.end_tokens' is unknown, or cannot be [1]}}
module attributes {model.end_tokens = [1]} {}

// -----

// expected-error @below {{the group size must be positive, not 0}}
!weight = tensor<8x8xf16, #model.encoding<int4, group = 0>>

// -----

// expected-error @below {{cannot choose 9 of 8 experts}}
!routing = !model.routing<9 of 8>

// -----

// expected-error @below {{cannot choose 0 of 8 experts}}
!routing = !model.routing<0 of 8>

// -----

!largest = !model.routing<30 of 1024, shared 2>
// expected-error @below {{a routing has at most 1024 experts and 32 slots}}
!routing = !model.routing<2 of 1025>

// -----

// expected-error @below {{a routing has at most 1024 experts and 32 slots}}
!routing = !model.routing<31 of 64, shared 2>

// -----

// The number of tokens is known only at run time.
%x = "test.value"() : () -> tensor<4x8xf32>
// expected-error @below {{operand #0 must be an activation}}
%y = model.add %x, %x : tensor<4x8xf32>

// -----

%x = "test.value"() : () -> tensor<?x?xf32>
// expected-error @below {{operand #0 must be an activation}}
%y = model.add %x, %x : tensor<?x?xf32>

// -----

%x = "test.value"() : () -> tensor<?x8xf64>
// expected-error @below {{operand #0 must be an activation}}
%y = model.add %x, %x : tensor<?x8xf64>

// -----

// expected-error @below {{type attribute of a weight}}
model.weight @group_longer_than_a_row : tensor<8x32xf16, #model.encoding<int4, group = 64>>

// -----

// expected-error @below {{type attribute of a weight}}
model.weight @quantised_vector : tensor<8xf16, #model.encoding<int4, group = 1>>

// -----

// expected-error @below {{type attribute of a weight}}
model.weight @scales_of_f32 : tensor<8x64xf32, #model.encoding<int4, group = 64>>

// -----

// expected-error @below {{type attribute of a weight}}
model.weight @empty : tensor<0x8xf32>

// -----

model.weight @longest : tensor<4194304xf32>
// expected-error @below {{type attribute of a weight}}
model.weight @too_long : tensor<4194305xf32>

// -----

// expected-error @below {{expected one of the codings int4, fp8, int8}}
!weight = tensor<8x8xf16, #model.encoding<int3, group = 8>>
