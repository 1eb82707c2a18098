// RUN: mlac-opt %s --round-activations | FileCheck %s

!blocks = tensor<64x256xf32, #model.encoding<fp8, group = 128>>
!short_groups = tensor<64x256xf32, #model.encoding<fp8, group = 64>>

module attributes {model.options = #model.options<target = cuda, arch = "sm_90", precision = fast, marlin_rule = strict,
                                                  absorb = true, activations = fp8>} {
  model.weight @table : tensor<64x256xbf16>
  model.weight @blocks : !blocks
  model.weight @short_groups : !short_groups

  // CHECK-LABEL: model.graph @few
  // CHECK-NOT: model.convert
  model.graph @few max_tokens 16 {
    %table = model.weight.load @table : tensor<64x256xbf16>
    %blocks = model.weight.load @blocks : !blocks
    %x = model.embed %table : tensor<64x256xbf16> -> tensor<?x256xbf16>
    %a = model.marlin_linear ["a"] %x, %blocks : tensor<?x256xbf16>, !blocks -> tensor<?x64xf32>
    %logits = model.output_rows %a : tensor<?x64xf32> -> tensor<?x64xf32>
    %next = model.sample %logits : tensor<?x64xf32>
    model.output %logits, %next : tensor<?x64xf32>
  }

  // Two linears share the codes. Short groups and the head keep their inputs.
  // CHECK-LABEL: model.graph @batch
  // CHECK: %[[X:.*]] = model.embed
  // CHECK-NEXT: %[[CODES:.*]] = model.convert %[[X]] {{.*}} -> tensor<?x256xf32, #model.encoding<fp8, group = 256>>
  // CHECK-NEXT: ["a"] %[[CODES]],
  // CHECK-NEXT: ["b"] %[[CODES]],
  // CHECK-NEXT: ["c"] %[[X]],
  // CHECK-NOT: model.convert
  model.graph @batch max_tokens 17 {
    %table = model.weight.load @table : tensor<64x256xbf16>
    %blocks = model.weight.load @blocks : !blocks
    %short = model.weight.load @short_groups : !short_groups
    %x = model.embed %table : tensor<64x256xbf16> -> tensor<?x256xbf16>
    %a = model.marlin_linear ["a"] %x, %blocks : tensor<?x256xbf16>, !blocks -> tensor<?x64xf32>
    %b = model.marlin_linear ["b"] %x, %blocks : tensor<?x256xbf16>, !blocks -> tensor<?x64xf32>
    %c = model.marlin_linear ["c"] %x, %short : tensor<?x256xbf16>, !short_groups -> tensor<?x64xf32>
    %rows = model.output_rows %x : tensor<?x256xbf16> -> tensor<?x256xbf16>
    %logits = model.marlin_linear ["head"] %rows, %blocks : tensor<?x256xbf16>, !blocks -> tensor<?x64xf32>
    %next = model.sample %logits : tensor<?x64xf32>
    model.output %logits, %next : tensor<?x64xf32>
  }
}
