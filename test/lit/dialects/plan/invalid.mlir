// RUN: %cases %s

// expected-error @below {{rows hold f32, f16 or bf16, not 'i32'}}
#rows = #plan.rows<i32, stride = 8, head_stride = 0, align = 8>

// -----

// expected-error @below {{the strides 12 and 0 must be multiples of the alignment 8}}
#rows = #plan.rows<f32, stride = 12, head_stride = 0, align = 8>

// -----

// expected-error @below {{the strides 8 and 4 must be multiples of the alignment 8}}
#rows = #plan.rows<f32, stride = 8, head_stride = 4, align = 8>

// -----

// expected-error @below {{must be multiples of the alignment 0}}
#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 0>

// -----

// expected-error @below {{must end in plan.yield}}
plan.weight @p plain {
  "test.use"() : () -> ()
}

// -----

model.weight @w : tensor<4x8xf32>
plan.weight @p plain {
  %w = model.weight.load @w : tensor<4x8xf32>
  // expected-error @below {{cannot be folded into the packed file}}
  %x = model.embed %w : tensor<4x8xf32> -> tensor<?x8xf32>
  plan.yield %w : tensor<4x8xf32>
}

// -----

model.weight @w : tensor<4x8xf16, #model.int4<group = 8>>
// expected-error @below {{cannot keep a quantised weight in the plain layout}}
plan.weight @p plain {
  %w = model.weight.load @w : tensor<4x8xf16, #model.int4<group = 8>>
  plan.yield %w : tensor<4x8xf16, #model.int4<group = 8>>
}

// -----

model.weight @w : tensor<4x8xf32>
// expected-error @below {{cannot keep f32 in tensor-core fragments}}
plan.weight @p fragments {
  %w = model.weight.load @w : tensor<4x8xf32>
  plan.yield %w : tensor<4x8xf32>
}

// -----

// expected-error @below {{needs an offset that is a multiple of 256}}
plan.weight @p plain at 128 {
  %w = model.weight.constant [1.0] : tensor<1xf32>
  plan.yield %w : tensor<1xf32>
}

// -----

// Names and constants become source code, so nothing but identifiers and numbers may pass.
// expected-error @below {{needs a name and a template that are lower-case identifiers}}
plan.kernel @"k();" = "copy" threads 32 {}

// -----

// expected-error @below {{needs a name and a template that are lower-case identifiers}}
plan.kernel @k = "copy<1>" threads 32 {}

// -----

// expected-error @below {{needs a name and a template that are lower-case identifiers}}
plan.kernel @k = "" threads 32 {}

// -----

// expected-error @below {{cannot turn the constant "1st" into source code}}
plan.kernel @k = "copy" threads 32 {"1st" = 1}

// -----

// expected-error @below {{cannot turn the constant "width" into source code}}
plan.kernel @k = "copy" threads 32 {width = "eight"}

// -----

// expected-error @below {{cannot turn the constant "weights" into source code}}
plan.kernel @k = "copy" threads 32 {weights = {kind = "a; b"}}

// -----

// expected-error @below {{cannot turn the constant "weights" into source code}}
plan.kernel @k = "copy" threads 32 {weights = {kind = "dense", "a b" = 1}}

// -----

// expected-error @below {{cannot turn the constant "without_kind" into source code}}
plan.kernel @k = "copy" threads 32 {without_kind = {group = 32}}

// -----

// expected-error @below {{cannot turn the constant "negative" into source code}}
plan.kernel @k = "copy" threads 32 {negative = -1}

// -----

plan.kernel @largest = "copy" threads 32 {width = 2147483647}
// expected-error @below {{cannot turn the constant "width" into source code}}
plan.kernel @k = "copy" threads 32 {width = 2147483648}

// -----

// expected-error @below {{cannot turn the constant "infinite" into source code}}
plan.kernel @k = "copy" threads 32 {infinite = 0x7F800000 : f32}

// -----

// expected-error @below {{cannot turn the constant "element" into source code}}
plan.kernel @k = "copy" threads 32 {element = i8}

// -----

// expected-error @below {{cannot turn the constant "list" into source code}}
plan.kernel @k = "copy" threads 32 {list = [1]}

// -----

plan.program @p max_tokens 1 {
  // expected-error @below {{cannot stand in a plan.program}}
  %w = model.weight.constant [1.0] : tensor<1xf32>
}

// -----

model.weight @unpacked : tensor<8xf32>
plan.program @p max_tokens 1 {
  // expected-error @below {{finds no packed weight @unpacked}}
  %w = plan.address @unpacked
}

// -----

plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  %last = plan.offset %a + 63
  // expected-error @below {{points 64 bytes into a buffer of 64}}
  %beyond = plan.offset %last + 1
}

// -----

plan.program @p max_tokens 1 {
  // expected-error @below {{finds no kernel @missing}}
  plan.launch @missing [] blocks(1) reads() writes()
}

// -----

plan.kernel @k = "copy" threads 32 {}
plan.program @p max_tokens 1 {
  // expected-error @below {{needs at least one expression of the step's sizes for its blocks}}
  plan.launch @k [] blocks() reads() writes()
}

// -----

plan.kernel @k = "copy" threads 32 {}
plan.program @p max_tokens 1 {
  // expected-error @below {{use of undeclared identifier}}
  plan.launch @k [] blocks(heads) reads() writes()
}

// -----

plan.kernel @k = "copy" threads 32 {}
plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  // expected-error @below {{pointers, each with a name}}
  "plan.launch"(%a) <{kernel = @k, layers = [], blocks = affine_map<()[s0, s1, s2, s3, s4, s5] -> (1)>, read_names = [], write_names = [], operandSegmentSizes = array<i32: 1, 0>}> : (!plan.pointer) -> ()
}

// -----

plan.kernel @k = "copy" threads 32 {}
plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  // expected-error @below {{needs a lower-case name of its own for each pointer, not 'rows'}}
  plan.launch @k [] blocks(1) reads(rows = %a) writes(rows = %a)
}

// -----

plan.kernel @k = "copy" threads 32 {}
plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  // expected-error @below {{needs a lower-case name of its own for each pointer, not 'a.b'}}
  plan.launch @k [] blocks(1) reads(a.b = %a) writes()
}

// -----

plan.weight @w plain {
  %w = model.weight.constant [1.0, 2.0] : tensor<2xf32>
  plan.yield %w : tensor<2xf32>
}
plan.kernel @k = "copy" threads 32 {}
plan.program @p max_tokens 1 {
  %w = plan.address @w
  %inside = plan.offset %w + 4
  // expected-error @below {{cannot write to a weight}}
  plan.launch @k [] blocks(1) reads() writes(output = %inside)
}

// -----

plan.kernel @k = "copy" threads 32 {}
plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  %inside = plan.offset %a + 32
  plan.together {
    plan.launch @k [] blocks(1) reads() writes(output = %a)
    // expected-error @below {{depends on a launch that it runs together with}}
    plan.launch @k [] blocks(1) reads(input = %inside) writes()
  }
}

// -----

plan.kernel @k = "copy" threads 32 {}
plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  plan.together {
    plan.launch @k [] blocks(1) reads(input = %a) writes()
    // expected-error @below {{depends on a launch that it runs together with}}
    plan.launch @k [] blocks(1) reads() writes(output = %a)
  }
}

// -----

plan.program @p max_tokens 1 {
  // expected-error @below {{'plan.together' op holds 1 to}}
  plan.together {
  ^empty:
  }
}

// -----

plan.kernel @k = "copy" threads 32 {}
plan.program @p max_tokens 1 {
  // expected-error @below {{pointers, and nothing else}}
  plan.together {
    plan.launch @k [] blocks(1) reads() writes()
    "test.use"() : () -> ()
  }
}

// -----

plan.kernel @k = "copy" threads 32 {}
plan.kernel @wider = "copy" threads 64 {}
plan.program @p max_tokens 1 {
  // expected-error @below {{needs kernels with equal numbers of threads}}
  plan.together {
    plan.launch @k [] blocks(1) reads() writes()
    plan.launch @wider [] blocks(1) reads() writes()
  }
}

// -----

model.weight @w : tensor<64x128xf16>
plan.weight @packed strips {
  %0 = model.weight.load @w : tensor<64x128xf16>
  plan.yield %0 : tensor<64x128xf16>
}
plan.kernel @k = "linear" threads 1 {depth = 136, channels = 64}
plan.program @p max_tokens 1 {
  %w = plan.address @packed
  // expected-error @below {{has a kernel whose depth, channels or group are not those of}}
  plan.launch @k [] blocks(1) reads(weights = %w) writes()
}

// -----

plan.program @p max_tokens 1 {
  // expected-error @below {{holds one or more launches, and nothing else}}
  plan.for_pieces of 8 pages {
  ^body:
  }
}
