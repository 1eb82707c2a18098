// RUN: %cases %s

// expected-error @below {{needs one * in its name if it is a stack, and none otherwise}}
model.weight @experts : tensor<2x4x8xf32>

// -----

// expected-error @below {{needs one * in its name if it is a stack, and none otherwise}}
model.weight @"experts.*" : tensor<4x8xf32>

// -----

// expected-error @below {{finds no weight @missing}}
%w = model.weight.load @missing : tensor<4x8xf32>

// -----

model.weight @w : tensor<4x8xf32>
// expected-error @below {{gives 'tensor<4x8xf32>', not 'tensor<8x4xf32>'}}
%w = model.weight.load @w : tensor<8x4xf32>

// -----

// expected-error @below {{gives 'tensor<2xf32>', not 'tensor<3xf32>'}}
%w = model.weight.constant [1.0, 0.5] : tensor<3xf32>

// -----

%w = "test.value"() : () -> tensor<4x8xf16, #model.encoding<int4, group = 4>>
// expected-error @below {{gives 'tensor<4x8xf16>', not}}
%y = model.weight.decode %w : tensor<4x8xf16, #model.encoding<int4, group = 4>> -> tensor<4x8xf16, #model.encoding<int4, group = 4>>

// -----

%w = "test.value"() : () -> tensor<4x9xf32>
// expected-error @below {{cannot cut 'tensor<4x9xf32>' into 3 equal parts}}
%y = model.weight.split rows %w : tensor<4x9xf32> -> tensor<3x1x9xf32>

// -----

%w = "test.value"() : () -> tensor<4x12xf16, #model.encoding<int4, group = 4>>
// expected-error @below {{cannot cut through a group of 4}}
%y = model.weight.split columns %w : tensor<4x12xf16, #model.encoding<int4, group = 4>> -> tensor<2x4x6xf16, #model.encoding<int4, group = 4>>

// -----

%w = "test.value"() : () -> tensor<4x8xf32>
// expected-error @below {{gives 'tensor<2x4x4xf32>', not 'tensor<2x2x8xf32>'}}
%y = model.weight.split columns %w : tensor<4x8xf32> -> tensor<2x2x8xf32>

// -----

%w = "test.value"() : () -> tensor<4x8xf32>
// expected-error @below {{takes 2 rows from row 3 of 4}}
%y = model.weight.take_rows %w from 3 : tensor<4x8xf32> -> tensor<2x8xf32>

// -----

%w = "test.value"() : () -> tensor<4x8xf32>
// expected-error @below {{gives 'tensor<2x8xf32>', not 'tensor<2x4xf32>'}}
%y = model.weight.take_rows %w from 2 : tensor<4x8xf32> -> tensor<2x4xf32>

// -----

%w = "test.value"() : () -> tensor<4x8xf16, #model.encoding<int4, group = 4>>
// expected-error @below {{needs unquantised matrices}}
%y = model.weight.transpose %w : tensor<4x8xf16, #model.encoding<int4, group = 4>> -> tensor<8x4xf16, #model.encoding<int4, group = 4>>

// -----

%w = "test.value"() : () -> tensor<4x8xf32>
// expected-error @below {{gives 'tensor<8x4xf32>', not 'tensor<4x8xf32>'}}
%y = model.weight.transpose %w : tensor<4x8xf32> -> tensor<4x8xf32>

// -----

%w = "test.value"() : () -> tensor<4x8xf32>
// expected-error @below {{can only add rows and columns}}
%y = model.weight.pad %w : tensor<4x8xf32> -> tensor<8x4xf32>

// -----

// Only a group over the whole row may grow.
%w = "test.value"() : () -> tensor<4x8xf16, #model.encoding<int4, group = 4>>
// expected-error @below {{can only add rows and columns}}
%y = model.weight.pad %w : tensor<4x8xf16, #model.encoding<int4, group = 4>> -> tensor<4x16xf16, #model.encoding<int4, group = 16>>

// -----

%a = "test.value"() : () -> tensor<4x8xf16, #model.encoding<int4, group = 4>>
%b = "test.value"() : () -> tensor<2x8xf16, #model.encoding<int4, group = 8>>
// expected-error @below {{needs weights that differ only in their number of rows}}
%y = model.weight.join %a, %b : tensor<4x8xf16, #model.encoding<int4, group = 4>>, tensor<2x8xf16, #model.encoding<int4, group = 8>> -> tensor<6x8xf16, #model.encoding<int4, group = 4>>

// -----

%a = "test.value"() : () -> tensor<4x8xf32>
%b = "test.value"() : () -> tensor<2x8xf32>
// expected-error @below {{gives 'tensor<6x8xf32>', not 'tensor<8x8xf32>'}}
%y = model.weight.join %a, %b : tensor<4x8xf32>, tensor<2x8xf32> -> tensor<8x8xf32>

// -----

%a = "test.value"() : () -> tensor<4x8xf32>
%b = "test.value"() : () -> tensor<2x8xf32>
// expected-error @below {{needs two weights of one type}}
%y = model.weight.interleave %a, %b : tensor<4x8xf32>, tensor<2x8xf32> -> tensor<6x8xf32>

// -----

%a = "test.value"() : () -> tensor<4x8xf32>
// expected-error @below {{gives 'tensor<8x8xf32>', not 'tensor<4x16xf32>'}}
%y = model.weight.interleave %a, %a : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<4x16xf32>

// -----

%a = "test.value"() : () -> tensor<2x4x8xf32>
%b = "test.value"() : () -> tensor<4x8xf32>
// expected-error @below {{needs stacks that differ only in their number of matrices}}
%y = model.weight.stack %a, %b : tensor<2x4x8xf32>, tensor<4x8xf32> -> tensor<3x4x8xf32>

// -----

%a = "test.value"() : () -> tensor<2x4x8xf32>
%b = "test.value"() : () -> tensor<1x4x8xf32>
// expected-error @below {{gives 'tensor<3x4x8xf32>', not 'tensor<4x4x8xf32>'}}
%y = model.weight.stack %a, %b : tensor<2x4x8xf32>, tensor<1x4x8xf32> -> tensor<4x4x8xf32>

// -----

// expected-error @below {{has an input order, and no groups to sort by}}
model.weight @w input_order @order : tensor<4x8xf32>

// -----

// expected-error @below {{attribute 'type' failed to satisfy constraint}}
model.weight @groups_within_a_step : tensor<4x48xf32, #model.encoding<fp8, group = 24>>

// -----

// expected-error @below {{attribute 'type' failed to satisfy constraint}}
model.weight @short_fp8_scales : tensor<4x64xf16, #model.encoding<fp8, group = 32>>

// -----

%w = "test.value"() : () -> tensor<4x64xf32>
// expected-error @below {{needs an int4 or int8 result of its input's shape}}
%q = model.weight.quantise %w : tensor<4x64xf32> -> tensor<4x64xf32, #model.encoding<fp8, group = 32>>
