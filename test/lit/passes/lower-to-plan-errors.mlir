// RUN: %cases --lower-to-plan %s

// expected-error @below {{has no max_tokens to size its buffers by; run split-programs first}}
model.graph @step {
  "test.use"() : () -> ()
}

// -----

model.graph @step max_tokens 1 {
  // expected-error @below {{'test.use' op cannot stand in a model.graph}}
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
  %choices = model.sample %x : tensor<?x64xf32>
  // expected-error @below {{needs logits that follow model.output_rows}}
  model.output %x, %choices : tensor<?x64xf32>
}

// -----

model.weight @table : tensor<8x64xbf16>
model.cache @layer
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
  %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
  // expected-error @below {{needs a row for each token, and so cannot follow model.output_rows}}
  %history = model.append @layer %rows : tensor<?x64xf32> -> !model.history<heads = 1, width = 64>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
  %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
  // expected-error @below {{mixes rows from before and after model.output_rows}}
  %sum = model.add %x, %rows : tensor<?x64xf32>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  // expected-error @below {{needs a row for each of the 64 token ids that have logits}}
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
  %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
  %choices = model.sample %rows : tensor<?x64xf32>
  model.output %rows, %choices : tensor<?x64xf32>
}

// -----

model.weight @table : tensor<8x64xbf16>
model.cache @layer
model.graph @token max_tokens 1 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
  %history = model.append @layer %x : tensor<?x64xf32> -> !model.history<heads = 1, width = 64>
  %rows = model.output_rows %x : tensor<?x64xf32> -> tensor<?x64xf32>
  %logits = model.linear ["lm_head"] %rows, %table : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
  %choices = model.sample %logits : tensor<?x8xf32>
  model.output %logits, %choices : tensor<?x8xf32>
}
model.graph @prompt max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  // expected-error @below {{needs the same rows in every graph}}
  %history = model.append @layer %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
model.weight @w : tensor<64x64xf16, #model.encoding<int4, group = 32>>
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
  %w = model.weight.load @w : tensor<64x64xf16, #model.encoding<int4, group = 32>>
  // expected-error @below {{has a quantised weight and no kernel; run select-kernels first}}
  %y = model.linear ["a"] %x, %w : tensor<?x64xf32>, tensor<64x64xf16, #model.encoding<int4, group = 32>> -> tensor<?x64xf32>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
model.weight @w : tensor<64x64xf16, #model.encoding<int4, group = 32>>
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
  %w = model.weight.load @w : tensor<64x64xf16, #model.encoding<int4, group = 32>>
  // expected-error @below {{has a kernel that only the cpu target has}}
  %y = model.tiled_linear ["a"] %x, %w : tensor<?x64xf32>, tensor<64x64xf16, #model.encoding<int4, group = 32>> -> tensor<?x64xf32>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
model.weight @w : tensor<64x64xf32>
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
  %w = model.weight.load @w : tensor<64x64xf32>
  // expected-error @below {{has an f32 weight, which tensor cores do not take; run assign-precision first}}
  %y = model.linear ["a"] %x, %w : tensor<?x64xf32>, tensor<64x64xf32> -> tensor<?x64xf32>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
model.weight @gain : tensor<64xf32>
model.graph @step max_tokens 512 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
  %gain = model.weight.load @gain : tensor<64xf32>
  // expected-error @below {{has a fused step that only a matvec has}}
  %y = model.linear ["a"] %x, %table norm(%gain : tensor<64xf32>) {epsilon = 0.5 : f32} : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
  "test.use"() : () -> ()
}

// -----

module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<8x64xbf16>
  model.weight @gain : tensor<64xf32>
  model.graph @step max_tokens 1 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %gain = model.weight.load @gain : tensor<64xf32>
    // expected-error @below {{has a kernel or a fused step that only the cuda target has}}
    %y = model.linear ["a"] %x, %table norm(%gain : tensor<64xf32>) {epsilon = 0.5 : f32} : tensor<?x64xf32>, tensor<8x64xbf16> -> tensor<?x8xf32>
    "test.use"() : () -> ()
  }
}

// -----

module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<8x64xbf16>
  model.cache @layer
  model.graph @step max_tokens 1 {
    %table = model.weight.load @table : tensor<8x64xbf16>
    %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
    %history = model.append @layer %x : tensor<?x64xf32> -> !model.history<heads = 1, width = 64>
    %query = model.reshape %x : tensor<?x64xf32> -> tensor<?x1x64xf32>
    // expected-error @below {{is unmerged or for the decoding rows alone, which only the cuda target has}}
    %y = model.attention %query, %history scale 0.5 value_offset 0 unmerged : tensor<?x1x64xf32>, !model.history<heads = 1, width = 64> -> tensor<?x1x64xf32>
    %stack = model.weight.split rows %table : tensor<8x64xbf16> -> tensor<1x8x64xbf16>
    %z = model.linear ["a"] %y, %stack : tensor<?x1x64xf32>, tensor<1x8x64xbf16> -> tensor<?x1x8xf32>
    "test.use"() : () -> ()
  }
}

// -----

model.weight @table : tensor<8x64xbf16>
model.cache @layer
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xf32>
  %history = model.append @layer %x : tensor<?x64xf32> -> !model.history<heads = 1, width = 64>
  %query = model.reshape %x : tensor<?x64xf32> -> tensor<?x1x64xf32>
  // expected-error @below {{needs a cache of bf16; run assign-precision first}}
  %y = model.attention %query, %history scale 0.5 value_offset 0 : tensor<?x1x64xf32>, !model.history<heads = 1, width = 64> -> tensor<?x1x64xf32>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
model.cache @layer
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  %history = model.append @layer %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  %query = model.reshape %x : tensor<?x64xbf16> -> tensor<?x1x64xbf16>
  // expected-error @below {{layer has keys of 64 and values of 12. The CUDA attention takes multiples of 8}}
  %y = model.attention %query, %history scale 0.5 value_offset 0 : tensor<?x1x64xbf16>, !model.history<heads = 1, width = 64> -> tensor<?x1x12xbf16>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
// expected-error @below {{layer has a row every 4 tokens}}
model.cache @layer every 4
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  %history = model.append @layer %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
// expected-error @below {{layer has a row every 128 tokens}}
model.cache @layer every 128
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  %history = model.append @layer %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
// expected-error @below {{layer has the encoding #model.encoding<fp8, group = 16>, and the kernels take fp8 in one or two runs}}
model.cache @layer encoding<fp8, group = 16>
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  %history = model.append @layer %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
// expected-error @below {{whose two runs must be a key and its value}}
model.cache @layer encoding<fp8, group = 32>
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  %history = model.append @layer %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  %q = model.reshape %x : tensor<?x64xbf16> -> tensor<?x1x64xbf16>
  %o = model.attention %q, %history scale 0.125 value_offset 0
      : tensor<?x1x64xbf16>, !model.history<heads = 1, width = 64> -> tensor<?x1x64xbf16>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  // expected-error @below {{Only sm_90 has a quantised activation}}
  %y = model.convert %x : tensor<?x64xbf16> -> tensor<?x64xf32, #model.encoding<fp8, group = 64>>
  "test.use"() : () -> ()
}

// -----

model.weight @table : tensor<8x64xbf16>
model.weight @"w.*" : tensor<1x8x56xbf16>
model.cache @layer window 64
model.graph @step max_tokens 4 {
  %table = model.weight.load @table : tensor<8x64xbf16>
  %x = model.embed %table : tensor<8x64xbf16> -> tensor<?x64xbf16>
  %history = model.append @layer %x : tensor<?x64xbf16> -> !model.history<heads = 1, width = 64>
  %flat = model.slice %x from 0 : tensor<?x64xbf16> -> tensor<?x8xbf16>
  %q = model.reshape %flat : tensor<?x8xbf16> -> tensor<?x1x8xbf16>
  %d = model.decode_rows %q : tensor<?x1x8xbf16> -> tensor<?x1x8xbf16>
  %w = model.weight.load @"w.*" : tensor<1x8x56xbf16>
  // expected-error @below {{expands whole contexts, and layer keeps only a window}}
  %y = model.expanding_attention %q, %q, %history keys(%w : tensor<1x8x56xbf16>) values(%w : tensor<1x8x56xbf16>) decoded(%d : tensor<?x1x8xbf16>) scale 0.5 : tensor<?x1x8xbf16>, tensor<?x1x8xbf16>, !model.history<heads = 1, width = 64> -> tensor<?x1x8xbf16>
  "test.use"() : () -> ()
}
