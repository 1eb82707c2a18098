// RUN: %cases %s

model.graph @step {
  %h = "test.value"() : () -> !model.history<heads = 1, width = 64>
  %o = "test.value"() : () -> tensor<4x32xf32>
  %w = "test.value"() : () -> tensor<16xf32>
  %f = "test.value"() : () -> tensor<4xf32>
  // expected-error @below {{each a multiple of 24 wide}}
  %y = model.compress %h offsets(%o : tensor<4x32xf32>) norm(%w : tensor<16xf32>) epsilon 1.0e-6 rope(%f : tensor<4xf32>) : !model.history<heads = 1, width = 64> -> tensor<?x24xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %h = "test.value"() : () -> !model.history<heads = 1, width = 64>
  %o = "test.value"() : () -> tensor<4x16xf32>
  %w = "test.value"() : () -> tensor<16xf32>
  %f = "test.value"() : () -> tensor<4xf32>
  // expected-error @below {{needs an unquantised offset for each of 32 gates}}
  %y = model.compress %h offsets(%o : tensor<4x16xf32>) norm(%w : tensor<16xf32>) epsilon 1.0e-6 rope(%f : tensor<4xf32>) : !model.history<heads = 1, width = 64> -> tensor<?x16xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %h = "test.value"() : () -> !model.history<heads = 1, width = 64>
  %o = "test.value"() : () -> tensor<4x32xf32>
  %w = "test.value"() : () -> tensor<16xf32>
  %f = "test.value"() : () -> tensor<4xf32>
  // expected-error @below {{can only be appended to one cache}}
  %y = model.compress %h offsets(%o : tensor<4x32xf32>) norm(%w : tensor<16xf32>) epsilon 1.0e-6 rope(%f : tensor<4xf32>) : !model.history<heads = 1, width = 64> -> tensor<?x16xf32>
  "test.use"(%y) : (tensor<?x16xf32>) -> ()
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %q = "test.value"() : () -> tensor<?x2x64xf32>
  %w = "test.value"() : () -> tensor<?x3xf32>
  %h = "test.value"() : () -> !model.history<heads = 1, width = 64>
  // expected-error @below {{a weight for each}}
  %y = model.select %q, %w, %h : tensor<?x2x64xf32>, tensor<?x3xf32>, !model.history<heads = 1, width = 64> -> !model.selection<8>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %q = "test.value"() : () -> tensor<?x2x32xf32>
  %w = "test.value"() : () -> tensor<?x2xf32>
  %h = "test.value"() : () -> !model.history<heads = 1, width = 64>
  // expected-error @below {{needs keys of}}
  %y = model.select %q, %w, %h : tensor<?x2x32xf32>, tensor<?x2xf32>, !model.history<heads = 1, width = 64> -> !model.selection<8>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %q = "test.value"() : () -> tensor<?x2x64xf32>
  %s = "test.value"() : () -> tensor<3xf32>
  %h = "test.value"() : () -> !model.history<heads = 1, width = 64>
  // expected-error @below {{needs a sink for each of its 2 heads}}
  %y = model.attention %q, %h sinks(%s : tensor<3xf32>) scale 1.0 value_offset 0 : tensor<?x2x64xf32>, !model.history<heads = 1, width = 64> -> tensor<?x2x64xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %q = "test.value"() : () -> tensor<?x2x64xf32>
  %r = "test.value"() : () -> !model.history<heads = 1, width = 72>
  %h = "test.value"() : () -> !model.history<heads = 1, width = 64>
  // expected-error @below {{needs recent rows like its others}}
  %y = model.attention %q, %h recent(%r : !model.history<heads = 1, width = 72>) scale 1.0 value_offset 0 : tensor<?x2x64xf32>, !model.history<heads = 1, width = 64> -> tensor<?x2x64xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %l = "test.value"() : () -> tensor<?x8xf32>
  %t = "test.value"() : () -> tensor<9x3xf32>
  // expected-error @below {{needs a table of f32 with 2 columns}}
  %y = model.route sqrt_softplus %l table(%t : tensor<9x3xf32>) scale 1.0 : tensor<?x8xf32> -> !model.routing<2 of 8>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %l = "test.value"() : () -> tensor<?x20xf32>
  %s = "test.value"() : () -> tensor<3xf32>
  %b = "test.value"() : () -> tensor<24xf32>
  // expected-error @below {{needs 3 scales, and 24 logits and bases}}
  %y = model.stream_mixture %l, %s, %b iterations 2 epsilon 0.0 : tensor<?x20xf32>, tensor<3xf32>, tensor<24xf32> -> tensor<?x4x5xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x2x64xf32>
  %l = "test.value"() : () -> tensor<?x1xf32>
  %s = "test.value"() : () -> tensor<3xf32>
  // expected-error @below {{a logit and a base for each}}
  %y = model.join_streams %x, %l, %s, %s epsilon 0.0 : tensor<?x2x64xf32>, tensor<?x1xf32>, tensor<3xf32>, tensor<3xf32> -> tensor<?x64xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x2x64xf32>
  %b = "test.value"() : () -> tensor<?x64xf32>
  %m = "test.value"() : () -> tensor<?x2x2xf32>
  // expected-error @below {{a weight of each for each stream}}
  %y = model.mix_streams %x, %b, %m : tensor<?x2x64xf32>, tensor<?x64xf32>, tensor<?x2x2xf32> -> tensor<?x2x64xf32>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  %x = "test.value"() : () -> tensor<?x2x64xf32>
  // expected-error @below {{that is positive}}
  %y = model.swiglu %x, %x limit 0.0 : tensor<?x2x64xf32>, tensor<?x2x64xf32> -> tensor<?x2x64xf32>
  "test.use"() : () -> ()
}
