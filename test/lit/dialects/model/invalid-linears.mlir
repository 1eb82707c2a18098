// RUN: %cases %s

model.graph @step {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<4x8xf32>
  // expected-error @below {{names no layer}}
  %y = model.linear [] %x, %w : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<8xf32>
  // expected-error @below {{needs a matrix, not 'tensor<8xf32>'}}
  %y = model.linear ["a"] %x, %w : tensor<?x8xf32>, tensor<8xf32> -> tensor<?x1xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<8x4xf32>
  // expected-error @below {{has an input of width 8 and a weight with K = 4}}
  %y = model.linear ["a"] %x, %w : tensor<?x8xf32>, tensor<8x4xf32> -> tensor<?x4xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<4x8xf32>
  // expected-error @below {{gives 'tensor<?x4xf32>', not 'tensor<?x8xf32>'}}
  %y = model.linear ["a"] %x, %w : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x8xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x2x8xf32>
  %w = "test.value"() : () -> tensor<3x4x8xf32>
  // expected-error @below {{needs one matrix for each head of the input}}
  %y = model.linear ["a"] %x, %w : tensor<?x2x8xf32>, tensor<3x4x8xf32> -> tensor<?x2x4xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %r = "test.value"() : () -> !model.routing<2 of 4>
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<3x4x8xf32>
  // expected-error @below {{routes to 4 experts and has 3}}
  %y = model.linear ["a"] %x, %w experts(%r : !model.routing<2 of 4>) : tensor<?x8xf32>, tensor<3x4x8xf32> -> tensor<?x2x4xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %r = "test.value"() : () -> !model.routing<2 of 4>
  %x = "test.value"() : () -> tensor<?x3x8xf32>
  %w = "test.value"() : () -> tensor<4x4x8xf32>
  // expected-error @below {{has an input for 3 slots and a routing with 2}}
  %y = model.linear ["a"] %x, %w experts(%r : !model.routing<2 of 4>) : tensor<?x3x8xf32>, tensor<4x4x8xf32> -> tensor<?x2x4xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %n = "test.value"() : () -> tensor<8xf32>
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<4x8xf32>
  // expected-error @below {{needs a norm and its epsilon together}}
  %y = model.linear ["a"] %x, %w norm(%n : tensor<8xf32>) : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %n = "test.value"() : () -> tensor<4xf32>
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<4x8xf32>
  // expected-error @below {{needs a norm as wide as its input}}
  %y = model.linear ["a"] %x, %w norm(%n : tensor<4xf32>) {epsilon = 0.5 : f32} : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %b = "test.value"() : () -> tensor<8xf32>
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<4x8xf32>
  // expected-error @below {{needs a bias for each row of a single matrix}}
  %y = model.linear ["a"] %x, %w bias(%b : tensor<8xf32>) : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<5x8xf32>
  // expected-error @below {{is gated, and so needs an even N, not 5}}
  %y = model.linear ["a"] %x, %w gated : tensor<?x8xf32>, tensor<5x8xf32> -> tensor<?x2xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %r = "test.value"() : () -> !model.routing<2 of 4>
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<4x4x8xf32>
  // expected-error @below {{can combine only experts that each have an input of their own}}
  %y = model.linear ["a"] %x, %w experts(%r : !model.routing<2 of 4>) combined : tensor<?x8xf32>, tensor<4x4x8xf32> -> tensor<?x4xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<4x8xf32>
  // expected-error @below {{needs a residual of its output's shape}}
  %y = model.linear ["a"] %x, %w residual(%x : tensor<?x8xf32>) : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<4x8xf16, #model.encoding<int4, group = 8>>
  // expected-error @below {{is precise, and so takes one unquantised matrix and nothing else but a norm}}
  %y = model.linear ["a"] %x, %w precise : tensor<?x8xf32>, tensor<4x8xf16, #model.encoding<int4, group = 8>> -> tensor<?x4xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %w = "test.value"() : () -> tensor<4x8xf16>
  // expected-error @below {{needs a quantised weight}}
  %y = model.fallback_linear ["a"] %x, %w : tensor<?x8xf32>, tensor<4x8xf16> -> tensor<?x4xf32>
  "test.use"() : () -> ()
}

// -----

// Each part of the Marlin rule, with a weight that just meets it and one that misses.
model.graph @step {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %meets = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 64>>
  %misses = "test.value"() : () -> tensor<96x128xf16, #model.encoding<int4, group = 64>>
  %a = model.marlin_linear ["a"] %x, %meets : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  // expected-error @below {{cannot take this weight: N = 96 is not divisible by 64}}
  %b = model.marlin_linear ["b"] %x, %misses : tensor<?x128xf32>, tensor<96x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x96xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %meets = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 64>>
  %wide = "test.value"() : () -> tensor<?x192xf32>
  %misses = "test.value"() : () -> tensor<64x192xf16, #model.encoding<int4, group = 64>>
  %a = model.marlin_linear ["a"] %x, %meets : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  // expected-error @below {{cannot take this weight: K = 192 is not divisible by 128}}
  %b = model.marlin_linear ["b"] %wide, %misses : tensor<?x192xf32>, tensor<64x192xf16, #model.encoding<int4, group = 64>> -> tensor<?x64xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x384xf32>
  %meets = "test.value"() : () -> tensor<64x384xf16, #model.encoding<int4, group = 128>>
  %misses = "test.value"() : () -> tensor<64x384xf16, #model.encoding<int4, group = 256>>
  %a = model.marlin_linear ["a"] %x, %meets : tensor<?x384xf32>, tensor<64x384xf16, #model.encoding<int4, group = 128>> -> tensor<?x64xf32>
  // expected-error @below {{cannot take this weight: K = 384 is not divisible by the group size 256}}
  %b = model.marlin_linear ["b"] %x, %misses : tensor<?x384xf32>, tensor<64x384xf16, #model.encoding<int4, group = 256>> -> tensor<?x64xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x128xf32>
  %meets = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 32>>
  %misses = "test.value"() : () -> tensor<64x128xf16, #model.encoding<int4, group = 16>>
  %a = model.marlin_linear ["a"] %x, %meets : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 32>> -> tensor<?x64xf32>
  // expected-error @below {{cannot take this weight: the group size 16 is not 32, 64, 128, or all of K}}
  %b = model.marlin_linear ["b"] %x, %misses : tensor<?x128xf32>, tensor<64x128xf16, #model.encoding<int4, group = 16>> -> tensor<?x64xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x512xf32>
  %meets = "test.value"() : () -> tensor<64x512xf16, #model.encoding<int4, group = 512>>
  %misses = "test.value"() : () -> tensor<64x512xf16, #model.encoding<int4, group = 256>>
  %a = model.marlin_linear ["a"] %x, %meets : tensor<?x512xf32>, tensor<64x512xf16, #model.encoding<int4, group = 512>> -> tensor<?x64xf32>
  // expected-error @below {{cannot take this weight: the group size 256 is not 32, 64, 128, or all of K}}
  %b = model.marlin_linear ["b"] %x, %misses : tensor<?x512xf32>, tensor<64x512xf16, #model.encoding<int4, group = 256>> -> tensor<?x64xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x32xf32>
  %meets = "test.value"() : () -> tensor<16x32xf16, #model.encoding<int4, group = 32>>
  %misses = "test.value"() : () -> tensor<24x32xf16, #model.encoding<int4, group = 32>>
  %a = model.tiled_linear ["a"] %x, %meets : tensor<?x32xf32>, tensor<16x32xf16, #model.encoding<int4, group = 32>> -> tensor<?x16xf32>
  // expected-error @below {{cannot take this weight: N = 24 is not divisible by 16}}
  %b = model.tiled_linear ["b"] %x, %misses : tensor<?x32xf32>, tensor<24x32xf16, #model.encoding<int4, group = 32>> -> tensor<?x24xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x48xf32>
  %w = "test.value"() : () -> tensor<16x48xf16, #model.encoding<int4, group = 48>>
  // expected-error @below {{cannot take this weight: K = 48 is not divisible by 32}}
  %y = model.tiled_linear ["a"] %x, %w : tensor<?x48xf32>, tensor<16x48xf16, #model.encoding<int4, group = 48>> -> tensor<?x16xf32>
  "test.use"() : () -> ()
}

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
%w = "test.value"() : () -> tensor<4x8xf32>
// expected-error @below {{must stand in a model.graph}}
%y = model.linear ["a"] %x, %w : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
