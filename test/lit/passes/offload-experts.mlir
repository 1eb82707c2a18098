// RUN: %cases --offload-experts %s | FileCheck %s

#int4 = #model.encoding<int4, group = 64>
!routing = !model.routing<2 of 8>
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, host_arch = "avx2">} {
  model.weight @"w.*" : tensor<8x128x128xf16, #int4>

  // CHECK-LABEL: model.graph @mlp.experts.host_128 host max_tokens 128
  // CHECK-NEXT: %[[X:.*]], %[[ROUTING:.*]] = model.receive : tensor<?x128xf32>
  // CHECK: %[[SLOTS:.*]] = model.tiled_linear {{.*}} %[[X]], {{.*}} experts(%[[ROUTING]] {{.*}} -> tensor<?x2x128xf32>
  // CHECK-NEXT: model.reply %[[SLOTS]]

  // CHECK-LABEL: model.graph @a_batch_waits_after_the_shared_experts
  // CHECK: %[[HELD:.*]] = model.start @mlp.experts.host_128
  // CHECK-NEXT: %[[OWN:.*]] = model.marlin_linear {{.*}} experts(%[[HELD]]
  // CHECK-NEXT: %[[SHARED:.*]] = "test.value"
  // CHECK-NEXT: %[[REST:.*]] = model.add %{{.*}}, %[[SHARED]]
  // CHECK-NEXT: %[[SUM:.*]] = model.wait %[[OWN]], %[[HELD]] residual(%[[REST]]
  // CHECK-NEXT: "test.use"(%[[SUM]])
  model.graph @a_batch_waits_after_the_shared_experts max_tokens 128 {
    %stream = "test.value"() : () -> tensor<?x128xf32>
    %x = "test.value"() : () -> tensor<?x128xbf16>
    %logits = "test.value"() : () -> tensor<?x8xf32>
    %routing = model.route softmax %logits scale 1.0 : tensor<?x8xf32> -> !routing
    %w = model.weight.load @"w.*" : tensor<8x128x128xf16, #int4>
    %slots = model.marlin_linear ["mlp.experts.*.up"] %x, %w experts(%routing : !routing) : tensor<?x128xbf16>, tensor<8x128x128xf16, #int4> -> tensor<?x2x128xbf16>
    %routed = model.combine %slots, %routing : tensor<?x2x128xbf16>, !routing -> tensor<?x128xf32>
    %shared = "test.value"() : () -> tensor<?x128xf32>
    %branch = model.add %routed, %shared : tensor<?x128xf32>
    %sum = model.add %stream, %branch : tensor<?x128xf32>
    "test.use"(%sum) : (tensor<?x128xf32>) -> ()
  }

  // CHECK-NOT: host
  // CHECK-LABEL: model.graph @a_prompt_streams
  // CHECK: %[[HELD:.*]] = model.stream
  // CHECK-NEXT: %[[SLOTS:.*]] = model.marlin_linear {{.*}} experts(%[[HELD]]
  // CHECK-NEXT: model.combine %[[SLOTS]], %[[HELD]]
  model.graph @a_prompt_streams max_tokens 129 {
    %x = "test.value"() : () -> tensor<?x128xbf16>
    %logits = "test.value"() : () -> tensor<?x8xf32>
    %routing = model.route softmax %logits scale 1.0 : tensor<?x8xf32> -> !routing
    %w = model.weight.load @"w.*" : tensor<8x128x128xf16, #int4>
    %slots = model.marlin_linear ["mlp.experts.*.up"] %x, %w experts(%routing : !routing) : tensor<?x128xbf16>, tensor<8x128x128xf16, #int4> -> tensor<?x2x128xbf16>
    %routed = model.combine %slots, %routing : tensor<?x2x128xbf16>, !routing -> tensor<?x128xf32>
    "test.use"(%routed) : (tensor<?x128xf32>) -> ()
  }
}

// -----

!routing = !model.routing<2 of 64>
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, host_arch = "avx2">} {
  model.weight @"w.*" : tensor<64x8x8xbf16>

  // CHECK-LABEL: model.graph @sixteen_rows_an_expert_stay_on_the_host
  // CHECK: model.start @mlp.experts.host_512
  model.graph @sixteen_rows_an_expert_stay_on_the_host max_tokens 512 {
    %x = "test.value"() : () -> tensor<?x8xbf16>
    %logits = "test.value"() : () -> tensor<?x64xf32>
    %routing = model.route softmax %logits scale 1.0 : tensor<?x64xf32> -> !routing
    %w = model.weight.load @"w.*" : tensor<64x8x8xbf16>
    %slots = model.linear ["mlp.experts.*.up"] %x, %w experts(%routing : !routing) : tensor<?x8xbf16>, tensor<64x8x8xbf16> -> tensor<?x2x8xbf16>
    %routed = model.combine %slots, %routing : tensor<?x2x8xbf16>, !routing -> tensor<?x8xf32>
    "test.use"(%routed) : (tensor<?x8xf32>) -> ()
  }
}

// -----

!routing = !model.routing<2 of 64>
module attributes {model.options = #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true, host_arch = "avx2">} {
  model.weight @"w.*" : tensor<64x8x8xbf16>

  model.graph @slots_with_another_user_would_be_undefined max_tokens 1 {
    %x = "test.value"() : () -> tensor<?x8xbf16>
    %logits = "test.value"() : () -> tensor<?x64xf32>
    %routing = model.route softmax %logits scale 1.0 : tensor<?x64xf32> -> !routing
    %w = model.weight.load @"w.*" : tensor<64x8x8xbf16>
    %slots = model.linear ["mlp.experts.*.up"] %x, %w experts(%routing : !routing) : tensor<?x8xbf16>, tensor<64x8x8xbf16> -> tensor<?x2x8xbf16>
    // expected-error @below {{must be the only use of a route's own experts}}
    %routed = model.combine %slots, %routing : tensor<?x2x8xbf16>, !routing -> tensor<?x8xf32>
    "test.use"(%routed, %slots) : (tensor<?x8xf32>, tensor<?x2x8xbf16>) -> ()
  }
}

// -----

// expected-error @below {{needs options with a host_arch and one rank}}
module {
}
