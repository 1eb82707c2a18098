// RUN: %cases %s

model.graph @step {
  %x = "test.value"() : () -> tensor<?x8xbf16>
  %choices = model.sample %x : tensor<?x8xbf16>
  // expected-error @below {{needs logits of f32 without heads, not 'tensor<?x8xbf16>'}}
  model.output %x, %choices : tensor<?x8xbf16>
}

// -----

%w = "test.value"() : () -> tensor<4x8xf16, #model.encoding<int4, group = 8>>
// expected-error @below {{needs an unquantised matrix}}
%y = model.embed %w : tensor<4x8xf16, #model.encoding<int4, group = 8>> -> tensor<?x8xf32>

// -----

%w = "test.value"() : () -> tensor<4x8xf32>
// expected-error @below {{gives 'tensor<?x8xf32>', not 'tensor<?x4xf32>'}}
%y = model.embed %w : tensor<4x8xf32> -> tensor<?x4xf32>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
%w = "test.value"() : () -> tensor<4xf32>
// expected-error @below {{has an input of width 8 and 4 weights}}
%y = model.norm %x, %w epsilon 0.5 : tensor<?x8xf32>, tensor<4xf32> -> tensor<?x8xf32>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
%f = "test.value"() : () -> tensor<8xf32>
// expected-error @below {{has an input of width 8 and frequencies for 8 pairs}}
%y = model.rope adjacent %x, %f amplitude 1.0 : tensor<?x8xf32>, tensor<8xf32> -> tensor<?x8xf32>

// -----

%g = "test.value"() : () -> tensor<?x8xf32>
%u = "test.value"() : () -> tensor<?x4xf32>
// expected-error @below {{needs operands of one shape}}
%y = model.swiglu %g, %u : tensor<?x8xf32>, tensor<?x4xf32> -> tensor<?x8xf32>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{gives 'tensor<?x8xbf16>', not 'tensor<?x4xbf16>'}}
%y = model.convert %x : tensor<?x8xf32> -> tensor<?x4xbf16>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{gives 'tensor<?x8xf32>', not 'tensor<?x4xf32>'}}
%y = model.output_rows %x : tensor<?x8xf32> -> tensor<?x4xf32>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{gives 'tensor<?x8xf32>', not 'tensor<?x4xf32>'}}
%y = model.pad %x : tensor<?x8xf32> -> tensor<?x4xf32>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{turns rows of 8 into rows of 6}}
%y = model.reshape %x : tensor<?x8xf32> -> tensor<?x2x3xf32>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{cannot change the element type}}
%y = model.reshape %x : tensor<?x8xf32> -> tensor<?x2x4xbf16>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
%last = model.slice %x from 4 : tensor<?x8xf32> -> tensor<?x4xf32>
// expected-error @below {{takes 4 entries from entry 5 of 8}}
%beyond = model.slice %x from 5 : tensor<?x8xf32> -> tensor<?x4xf32>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{cannot change the element type}}
%y = model.slice %x from 0 : tensor<?x8xf32> -> tensor<?x4xbf16>

// -----

%a = "test.value"() : () -> tensor<?x2x4xf32>
%b = "test.value"() : () -> tensor<?x3x4xf32>
// expected-error @below {{has an input with 3 heads and a result with 2}}
%y = model.concat %a, %b : tensor<?x2x4xf32>, tensor<?x3x4xf32> -> tensor<?x2x8xf32>

// -----

%a = "test.value"() : () -> tensor<?x4xf32>
// expected-error @below {{gives 'tensor<?x8xf32>', not 'tensor<?x9xf32>'}}
%y = model.concat %a, %a : tensor<?x4xf32>, tensor<?x4xf32> -> tensor<?x9xf32>

// -----

model.cache @a
%x = "test.value"() : () -> tensor<?x2x4xf32>
// expected-error @below {{gives '!model.history<heads = 2, width = 4>', not '!model.history<heads = 1, width = 8>'}}
%h = model.append @a %x : tensor<?x2x4xf32> -> !model.history<heads = 1, width = 8>

// -----

%q = "test.value"() : () -> tensor<?x3x4xf32>
%h = "test.value"() : () -> !model.history<heads = 2, width = 8>
// expected-error @below {{needs query heads that divide among its 2 cached heads}}
%y = model.attention %q, %h scale 0.5 value_offset 4 : tensor<?x3x4xf32>, !model.history<heads = 2, width = 8> -> tensor<?x3x4xf32>

// -----

%q = "test.value"() : () -> tensor<?x2x4xf32>
%h = "test.value"() : () -> !model.history<heads = 0, width = 8>
// expected-error @below {{needs query heads that divide among its 0 cached heads}}
%y = model.attention %q, %h scale 0.5 value_offset 4 : tensor<?x2x4xf32>, !model.history<heads = 0, width = 8> -> tensor<?x2x4xf32>

// -----

%q = "test.value"() : () -> tensor<?x2x9xf32>
%h = "test.value"() : () -> !model.history<heads = 2, width = 8>
// expected-error @below {{has a key or a value that does not fit a cached row of 8}}
%y = model.attention %q, %h scale 0.5 value_offset 0 : tensor<?x2x9xf32>, !model.history<heads = 2, width = 8> -> tensor<?x2x4xf32>

// -----

%q = "test.value"() : () -> tensor<?x2x4xf32>
%h = "test.value"() : () -> !model.history<heads = 2, width = 8>
// expected-error @below {{has a key or a value that does not fit a cached row of 8}}
%y = model.attention %q, %h scale 0.5 value_offset 5 : tensor<?x2x4xf32>, !model.history<heads = 2, width = 8> -> tensor<?x2x4xf32>

// -----

%q = "test.value"() : () -> tensor<?x2x4xf32>
%h = "test.value"() : () -> !model.history<heads = 2, width = 8>
// expected-error @below {{is unmerged, and so needs a linear for each head as its only user}}
%y = model.attention %q, %h scale 0.5 value_offset 4 unmerged : tensor<?x2x4xf32>, !model.history<heads = 2, width = 8> -> tensor<?x2x4xf32>
"test.use"(%y) : (tensor<?x2x4xf32>) -> ()

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{needs a logit, and any bias, for each of its 4 experts}}
%r = model.route softmax %x scale 1.0 : tensor<?x8xf32> -> !model.routing<2 of 4>

// -----

%b = "test.value"() : () -> tensor<4xf32>
%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{needs a logit, and any bias, for each of its 8 experts}}
%r = model.route sigmoid %x bias(%b : tensor<4xf32>) scale 1.0 : tensor<?x8xf32> -> !model.routing<2 of 8>

// -----

%x = "test.value"() : () -> tensor<?x8xbf16>
// expected-error @below {{needs logits of f32}}
%r = model.route softmax %x scale 1.0 : tensor<?x8xbf16> -> !model.routing<2 of 8>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{cannot keep 1 of 3 equal groups of 8 experts}}
%r = model.route softmax %x scale 1.0 {groups = 3} : tensor<?x8xf32> -> !model.routing<2 of 8>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{cannot keep 3 of 2 equal groups of 8 experts}}
%r = model.route softmax %x scale 1.0 {groups = 2, kept_groups = 3} : tensor<?x8xf32> -> !model.routing<2 of 8>

// -----

%x = "test.value"() : () -> tensor<?x64xf32>
// expected-error @below {{cannot keep 1 of 64 equal groups of 64 experts}}
%r = model.route softmax %x scale 1.0 {groups = 64} : tensor<?x64xf32> -> !model.routing<1 of 64>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{asks for more experts than its groups of 2 hold}}
%r = model.route softmax %x scale 1.0 {groups = 4} : tensor<?x8xf32> -> !model.routing<3 of 8>

// -----

%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{asks for more experts than its groups of 2 hold}}
%r = model.route softmax %x scale 1.0 {groups = 4, group_top = 3} : tensor<?x8xf32> -> !model.routing<2 of 8>

// -----

%x = "test.value"() : () -> tensor<?x2x8xf32>
%r = "test.value"() : () -> !model.routing<2 of 4, shared 1>
// expected-error @below {{needs an input for each of its 3 slots}}
%y = model.combine %x, %r : tensor<?x2x8xf32>, !model.routing<2 of 4, shared 1> -> tensor<?x8xf32>

// -----

%s = "test.value"() : () -> tensor<?x4xf32>
%x = "test.value"() : () -> tensor<?x2x8xf32>
%r = "test.value"() : () -> !model.routing<2 of 4>
// expected-error @below {{needs a residual of its result's shape}}
%y = model.combine %x, %r residual(%s : tensor<?x4xf32>) : tensor<?x2x8xf32>, !model.routing<2 of 4> -> tensor<?x8xf32>

// -----

%x = "test.value"() : () -> tensor<?x2x8xf32>
// expected-error @below {{needs an input without heads}}
%y = model.sample %x : tensor<?x2x8xf32>

// -----

%x, %order = "test.value"() : () -> (tensor<?x8xf32>, tensor<1x4xf32>)
// expected-error @below {{needs an order of 'tensor<1x8xf32>', not 'tensor<1x4xf32>'}}
%y = model.permute %x, %order : tensor<?x8xf32>, tensor<1x4xf32> -> tensor<?x8xf32>

// -----

%x, %order, %routing = "test.value"() : () -> (tensor<?x3x8xf32>, tensor<4x1x8xf32>, !model.routing<2 of 4>)
// expected-error @below {{has an input for 3 slots and a routing with 2}}
%y = model.permute %x, %order experts(%routing : !model.routing<2 of 4>)
    : tensor<?x3x8xf32>, tensor<4x1x8xf32> -> tensor<?x2x8xf32>

// -----

model.weight @a : tensor<8xf32>
%x = "test.value"() : () -> tensor<?x8xf32>
// expected-error @below {{finds no cache @a}}
%h = model.append @a %x : tensor<?x8xf32> -> !model.history<heads = 1, width = 8>

// -----

// expected-error @below {{attribute 'tokens_per_row' failed to satisfy constraint}}
model.cache @a every 0

// -----

model.cache @a
model.graph @step {
  %x = "test.value"() : () -> tensor<?x8xf32>
  %first = model.append @a %x : tensor<?x8xf32> -> !model.history<heads = 1, width = 8>
  // expected-error @below {{is the graph's second for @a}}
  %second = model.append @a %x : tensor<?x8xf32> -> !model.history<heads = 1, width = 8>
  "test.use"() : () -> ()
}

// -----

model.graph @step {
  // expected-error @below {{has no rules for its rows, sharding and precision}}
  builtin.module {}
  "test.use"() : () -> ()
}
