// RUN: %cases --split-programs %s | FileCheck %s

// A step takes the first program that admits it. So the smallest comes first, and the last takes any context.
// CHECK-LABEL: model.weight @on_cuda
// CHECK-NOT: max_tokens {{[2-9]|1[0-9]}}
// CHECK: model.graph @token max_tokens 1 {
// CHECK-NEXT: model.weight.load @on_cuda
// CHECK: model.graph @prompt max_tokens {{[0-9][0-9][0-9]+}} {
// CHECK-NEXT: model.weight.load @on_cuda
// CHECK-NOT: model.graph
model.weight @on_cuda : tensor<8xf32>
model.graph @forward {
  %w = model.weight.load @on_cuda : tensor<8xf32>
  "test.use"(%w) : (tensor<8xf32>) -> ()
}

// -----

// CHECK-LABEL: model.weight @on_the_cpu
// CHECK-NEXT: model.graph @token max_tokens 1 {
// CHECK-NOT: max_context
// CHECK: model.graph @prompt max_tokens {{[0-9]+}} {
// CHECK-NOT: model.graph
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  model.weight @on_the_cpu : tensor<8xf32>
  model.graph @forward {
    "test.use"() : () -> ()
  }
}

// -----

// A row of 1 GiB leaves room for one token, and for no larger program.
// CHECK-LABEL: model.weight @wide_rows
// CHECK-NOT: max_tokens {{[2-9]|1[0-9]}}
// CHECK: model.graph @token max_tokens 1 {
// CHECK-NOT: model.graph
model.weight @wide_rows : tensor<8xf32>
model.graph @forward {
  %x = "test.value"() : () -> tensor<?x64x4194304xf32>
  "test.use"(%x) : (tensor<?x64x4194304xf32>) -> ()
}

// -----

// CHECK-LABEL: model.weight @wide_logits
// CHECK: model.graph @prompt
model.weight @wide_logits : tensor<8xf32>
model.graph @forward {
  %logits = "test.value"() : () -> tensor<?x4194304xf32>
  %choices = model.sample %logits : tensor<?x4194304xf32>
  model.output %logits, %choices : tensor<?x4194304xf32>
}

// -----

// expected-error @below {{split-programs needs one graph, not 0}}
module {}

// -----

// expected-error @below {{split-programs needs one graph, not 2}}
module {
  model.graph @first {
    "test.use"() : () -> ()
  }
  model.graph @second {
    "test.use"() : () -> ()
  }
}
