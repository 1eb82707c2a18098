// RUN: mlac-opt %s -split-input-file -verify-diagnostics -split-programs -lower-to-plan | FileCheck %s

// Both entry points read one packed table, and the draft starts from what a step has kept.
// CHECK:       plan.weight @table.packed plain
// CHECK-NOT:   plan.weight {{.*}} plain
// CHECK-LABEL: plan.program @token max_tokens 1
// CHECK:         %[[KEPT:.*]] = plan.result states width 256
// CHECK:         plan.launch @embed{{.*}} writes(output = %[[KEPT]])
// CHECK-LABEL: plan.program @draft_token draft max_tokens 1
// CHECK:         %[[GIVEN:.*]] = plan.result earlier_states width 256
// CHECK:         plan.launch @add{{.*}} right = %[[GIVEN]]
// CHECK-LABEL: plan.program @draft_prompt draft max_tokens 512
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = exact, marlin_rule = strict, absorb = true>} {
  model.weight @table : tensor<256x256xf32>
  model.graph @forward {
    %table = model.weight.load @table : tensor<256x256xf32>
    %x = model.embed %table : tensor<256x256xf32> -> tensor<?x256xf32>
    %logits = model.output_rows %x : tensor<?x256xf32> -> tensor<?x256xf32>
    %next = model.sample %logits : tensor<?x256xf32>
    model.output %logits, %next state(%x : tensor<?x256xf32>) : tensor<?x256xf32>
  }
  model.graph @draft draft {
    %table = model.weight.load @table : tensor<256x256xf32>
    %h = model.state : tensor<?x256xf32>
    %e = model.embed %table : tensor<256x256xf32> -> tensor<?x256xf32>
    %x = model.add %e, %h : tensor<?x256xf32>
    %logits = model.output_rows %x : tensor<?x256xf32> -> tensor<?x256xf32>
    %next = model.sample %logits : tensor<?x256xf32>
    model.output %logits, %next state(%x : tensor<?x256xf32>) : tensor<?x256xf32>
  }
}

// -----

model.graph @forward {
  // expected-error @below {{can only stand in a draft}}
  %h = model.state : tensor<?x256xf32>
  %logits = model.output_rows %h : tensor<?x256xf32> -> tensor<?x256xf32>
  %next = model.sample %logits : tensor<?x256xf32>
  model.output %logits, %next : tensor<?x256xf32>
}

// -----

model.graph @draft draft {
  // expected-error @below {{needs a state of f32 without heads}}
  %h = model.state : tensor<?x256xbf16>
  %logits = model.output_rows %h : tensor<?x256xbf16> -> tensor<?x256xf32>
  %next = model.sample %logits : tensor<?x256xf32>
  model.output %logits, %next : tensor<?x256xf32>
}
