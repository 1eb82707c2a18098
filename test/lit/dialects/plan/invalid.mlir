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

model.weight @w : tensor<4x8xf16, #model.encoding<int4, group = 8>>
// expected-error @below {{cannot keep a quantised weight in the plain layout}}
plan.weight @p plain {
  %w = model.weight.load @w : tensor<4x8xf16, #model.encoding<int4, group = 8>>
  plan.yield %w : tensor<4x8xf16, #model.encoding<int4, group = 8>>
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

// expected-error @below {{has the unknown key 'row_byte' in its work}}
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
    attributes {work = {row_byte = 8}}

// -----

// expected-error @below {{has the unknown attribute 'works'}}
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
    attributes {works = {row_bytes = 8}}

// -----

// expected-error @below {{needs one of tokens, outputs,}}
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
    attributes {work = {rows = "token"}}

// -----

// expected-error @below {{needs a count for its work's row_bytes}}
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
    attributes {work = {row_bytes = "8"}}

// -----

// A name becomes source code.
// expected-error @below {{needs a name that is a lower-case identifier}}
plan.kernel @"k();" = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}

// -----

// expected-error @below {{names the unknown template "smaple". There are copy, scale,}}
plan.kernel @k = "smaple" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}

// -----

// expected-error @below {{has the unknown constant 'widht'. Its template has width, input}}
plan.kernel @k = "sample" {widht = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}

// -----

#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
// expected-error @below {{has the unknown constant 'grid.lane'}}
plan.kernel @k = "scale" {grid = {space = "tokens", heads = 1, width = 8, lane = 4, threads = 32}, input = #rows, output = #rows, factor = 2.0 : f32}

// -----

// expected-error @below {{lacks the constant 'input'}}
plan.kernel @k = "sample" {width = 8}

// -----

#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
// expected-error @below {{lacks the constant 'grid.lanes'}}
plan.kernel @k = "scale" {grid = {space = "tokens", heads = 1, width = 8, threads = 32}, input = #rows, output = #rows, factor = 2.0 : f32}

// -----

plan.kernel @least = "sample" {width = 1, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
// expected-error @below {{needs a whole number of at least 1 that fits 32 bits for its constant 'width'}}
plan.kernel @k = "sample" {width = 0, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}

// -----

plan.kernel @largest = "sample" {width = 2147483647, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
// expected-error @below {{that fits 32 bits for its constant 'width'}}
plan.kernel @k = "sample" {width = 2147483648, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}

// -----

// expected-error @below {{needs a whole number}}
plan.kernel @k = "sample" {width = "eight", input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}

// -----

// expected-error @below {{needs #plan.rows for its constant 'input'}}
plan.kernel @k = "sample" {width = 8, input = f32}

// -----

#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
// expected-error @below {{needs a finite f32 for its constant 'factor'}}
plan.kernel @k = "scale" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 32}, input = #rows, output = #rows, factor = 0x7F800000 : f32}

// -----

#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
// expected-error @below {{needs one of "tokens", "outputs", "decodes", "piece", "decoded_piece" for its constant 'grid.space'}}
plan.kernel @k = "scale" {grid = {space = "a; b", heads = 1, width = 8, lanes = 4, threads = 32}, input = #rows, output = #rows, factor = 2.0 : f32}

// -----

#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
// expected-error @below {{needs a dictionary for its constant 'grid'}}
plan.kernel @k = "scale" {grid = [1], input = #rows, output = #rows, factor = 2.0 : f32}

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

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @p max_tokens 1 {
  // expected-error @below {{needs at least one expression of the step's sizes for its blocks}}
  plan.launch @k [] blocks() reads() writes()
}

// -----

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @p max_tokens 1 {
  // expected-error @below {{use of undeclared identifier}}
  plan.launch @k [] blocks(heads) reads() writes()
}

// -----

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  // expected-error @below {{pointers, each with a name}}
  "plan.launch"(%a) <{kernel = @k, layers = [], blocks = affine_map<()[s0, s1, s2, s3, s4, s5, s6] -> (1)>, read_names = [], write_names = [], operandSegmentSizes = array<i32: 1, 0>}> : (!plan.pointer) -> ()
}

// -----

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  // expected-error @below {{needs a lower-case name of its own for each pointer, not 'rows'}}
  plan.launch @k [] blocks(1) reads(rows = %a) writes(rows = %a)
}

// -----

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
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
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @p max_tokens 1 {
  %w = plan.address @w
  %inside = plan.offset %w + 4
  // expected-error @below {{cannot write to a weight}}
  plan.launch @k [] blocks(1) reads() writes(output = %inside)
}

// -----

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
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

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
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

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @p max_tokens 1 {
  // expected-error @below {{pointers, and nothing else}}
  plan.together {
    plan.launch @k [] blocks(1) reads() writes()
    "test.use"() : () -> ()
  }
}

// -----

#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
plan.kernel @k = "copy" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 32}, input = #rows, output = #rows, input_width = 8, gather = "same_row"}
plan.kernel @wider = "copy" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 64}, input = #rows, output = #rows, input_width = 8, gather = "same_row"}
plan.program @p max_tokens 1 {
  %unwritten = plan.result logits width 8
  %unread = plan.result next_tokens width 1
  // expected-error @below {{needs kernels with equal numbers of threads}}
  plan.together {
    plan.launch @k [] blocks(1) reads(input = %unwritten) writes(output = %unread)
    plan.launch @wider [] blocks(1) reads(input = %unwritten) writes(output = %unread)
  }
}

// -----

model.weight @w : tensor<64x128xf16>
plan.weight @packed strips {
  %0 = model.weight.load @w : tensor<64x128xf16>
  plan.yield %0 : tensor<64x128xf16>
}
#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
plan.kernel @k = "router" {space = "tokens", depth = 136, channels = 64, element = f16, lanes = 1, warp_tokens = 1, warp_channels = 1, depth_warps = 1, input = #rows, output = #rows}
plan.program @p max_tokens 1 {
  %w = plan.address @packed
  %a = plan.buffer 64 bytes
  // expected-error @below {{has a kernel whose depth, channels or group are not those of}}
  plan.launch @k [] blocks(1) reads(input = %a, weights = %w) writes(output = %a)
}

// -----

plan.program @p max_tokens 1 {
  // expected-error @below {{holds one or more launches, and nothing else}}
  plan.for_pieces of 8 pages {
  ^body:
  }
}

// -----

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  // expected-error @below {{reads (rows), and its kernel takes (input)}}
  plan.launch @k [] blocks(1) reads(rows = %a) writes(output = %a)
}

// -----

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  // expected-error @below {{writes (), and its kernel takes (output)}}
  plan.launch @k [] blocks(1) reads(input = %a) writes()
}

// -----

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  // expected-error @below {{reads (input, bias), and its kernel takes (input)}}
  plan.launch @k [] blocks(1) reads(input = %a, bias = %a) writes(output = %a)
}

// -----

plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @p max_tokens 1 {
  %a = plan.buffer 64 bytes
  // expected-error @below {{reads (input, output), and its kernel takes (input)}}
  plan.launch @k [] blocks(1) reads(input = %a, output = %a) writes()
}

// -----

// expected-error @below {{needs short chunks whose sizes are within its own}}
plan.program @p max_tokens 16 short_chunks<rows = 17, tokens = 16, depth = 0> {
  %a = plan.buffer 64 bytes
}

// -----

// expected-error @below {{needs short chunks whose sizes are within its own}}
plan.program @p max_tokens 16 short_chunks<rows = 16, tokens = 0, depth = 0> {
  %a = plan.buffer 64 bytes
}

// -----

// expected-error @below {{needs short chunks whose sizes are within its own}}
plan.program @p max_tokens 16 short_chunks<rows = 16, tokens = 16, depth = -1> {
  %a = plan.buffer 64 bytes
}

// -----

// expected-error @below {{there is no cache group -2}}
#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8, group = -2>

// -----

plan.program @p max_tokens 1 {
  %a = plan.cache "a" 64 bytes at 0
}
plan.program @q max_tokens 2 {
  // expected-error @below {{has another policy than "a", which is in the same group}}
  %b = plan.cache "b" 64 bytes at 0 window 64
}

// -----

plan.program @p max_tokens 1 {
  %a = plan.cache "a" 64 bytes at 0
}
plan.program @q max_tokens 2 {
  // expected-error @below {{is in group 2, and no cache is in group 1}}
  %b = plan.cache "b" 64 bytes at 0 group 2 window 64
}

// -----

plan.program @p max_tokens 1 {
  %a = plan.cache "a" 64 bytes at 0 window 64
}
plan.program @q max_tokens 2 {
  // expected-error @below {{keeps all rows, and so must come before the groups with a window}}
  %b = plan.cache "b" 64 bytes at 0 group 1
}
