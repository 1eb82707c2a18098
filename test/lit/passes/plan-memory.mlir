// RUN: %cases --plan-memory %s | FileCheck %s

// CHECK-LABEL: @a_dead_buffer_is_reused
// CHECK-NEXT: plan.buffer 256 bytes at 0
// CHECK-NEXT: plan.buffer 256 bytes at 256
// CHECK-NEXT: plan.buffer 256 bytes at 0
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @a_dead_buffer_is_reused max_tokens 1 {
  %a = plan.buffer 256 bytes
  %b = plan.buffer 256 bytes
  %c = plan.buffer 256 bytes
  plan.launch @k ["first"] blocks(tokens) reads(input = %a) writes(output = %b)
  plan.launch @k ["second"] blocks(tokens) reads(input = %b) writes(output = %c)
}

// -----

// The first buffer is idle in between, and its last use is through an offset.
// CHECK-LABEL: @a_buffer_lives_until_its_last_use
// CHECK-NEXT: plan.buffer 256 bytes at 0
// CHECK-NEXT: plan.buffer 256 bytes at 256
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @a_buffer_lives_until_its_last_use max_tokens 1 {
  %a = plan.buffer 256 bytes
  %b = plan.buffer 256 bytes
  %inside = plan.offset %a + 128
  %unwritten = plan.result logits width 8
  %unread = plan.result next_tokens width 1
  plan.launch @k ["first"] blocks(tokens) reads(input = %unwritten) writes(output = %a)
  plan.launch @k ["second"] blocks(tokens) reads(input = %unwritten) writes(output = %b)
  plan.launch @k ["third"] blocks(tokens) reads(input = %inside) writes(output = %unread)
}

// -----

// CHECK-LABEL: @launches_that_run_together_share_no_memory
// CHECK-NEXT: plan.buffer 256 bytes at 0
// CHECK-NEXT: plan.buffer 256 bytes at 256
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @launches_that_run_together_share_no_memory max_tokens 1 {
  %a = plan.buffer 256 bytes
  %b = plan.buffer 256 bytes
  %unwritten = plan.result logits width 8
  %unread = plan.result next_tokens width 1
  plan.together {
    plan.launch @k ["first"] blocks(tokens) reads(input = %a) writes(output = %unread)
    plan.launch @k ["second"] blocks(tokens) reads(input = %unwritten) writes(output = %b)
  }
}

// -----

// CHECK-LABEL: @the_largest_goes_first_and_offsets_are_aligned
// CHECK-NEXT: plan.buffer 1 bytes at 512
// CHECK-NEXT: plan.buffer 257 bytes at 0
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @the_largest_goes_first_and_offsets_are_aligned max_tokens 1 {
  %a = plan.buffer 1 bytes
  %b = plan.buffer 257 bytes
  plan.launch @k ["only"] blocks(tokens) reads(input = %a) writes(output = %b)
}

// -----

// The dead buffer leaves a gap of 1,024 bytes. After 768 of them, 512 more do not fit, and 256 do.
// CHECK-LABEL: @a_gap_takes_only_what_fits
// CHECK-NEXT: plan.buffer 1024 bytes at 0
// CHECK-NEXT: plan.buffer 1024 bytes at 1024
// CHECK-NEXT: plan.buffer 768 bytes at 0
// CHECK-NEXT: plan.buffer 512 bytes at 2048
// CHECK-NEXT: plan.buffer 256 bytes at 768
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @a_gap_takes_only_what_fits max_tokens 1 {
  %dead = plan.buffer 1024 bytes
  %live = plan.buffer 1024 bytes
  %a = plan.buffer 768 bytes
  %b = plan.buffer 512 bytes
  %c = plan.buffer 256 bytes
  plan.launch @k ["first"] blocks(tokens) reads(input = %dead) writes(output = %live)
  plan.together {
    plan.launch @k [] blocks(tokens) reads(input = %live) writes(output = %a)
    plan.launch @k [] blocks(tokens) reads(input = %live) writes(output = %b)
    plan.launch @k [] blocks(tokens) reads(input = %live) writes(output = %c)
  }
}

// -----

// CHECK-LABEL: @offsets_pass_32_bits
// CHECK-NEXT: plan.buffer 5368709120 bytes at 0
// CHECK-NEXT: plan.buffer 256 bytes at 5368709120
// CHECK-LABEL: @each_program_starts_at_zero
// CHECK-NEXT: plan.buffer 256 bytes at 0
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @offsets_pass_32_bits max_tokens 1 {
  %a = plan.buffer 5368709120 bytes
  %b = plan.buffer 256 bytes
  plan.launch @k ["only"] blocks(tokens) reads(input = %a) writes(output = %b)
}
plan.program @each_program_starts_at_zero max_tokens 2 {
  %a = plan.buffer 256 bytes
  %unwritten = plan.result logits width 8
  plan.launch @k ["only"] blocks(tokens) reads(input = %unwritten) writes(output = %a)
}

// -----

// 3 x 50 x 2 = 300 bytes, and then 2 x 4 x 32 x 4 = 1,024.
// CHECK-LABEL: plan.weight @weights_follow_each_other plain at 0
// CHECK: plan.weight @second plain at 512
// CHECK: plan.weight @third plain at 1536
model.weight @matrix : tensor<3x50xf16>
model.weight @"stack.*" : tensor<2x4x32xf32>
plan.weight @weights_follow_each_other plain {
  %w = model.weight.load @matrix : tensor<3x50xf16>
  plan.yield %w : tensor<3x50xf16>
}
plan.weight @second plain {
  %w = model.weight.load @"stack.*" : tensor<2x4x32xf32>
  plan.yield %w : tensor<2x4x32xf32>
}
plan.weight @third plain {
  %w = model.weight.constant [1.0] : tensor<1xf32>
  plan.yield %w : tensor<1xf32>
}

// -----

// CHECK-LABEL: @a_collective_keeps_its_buffer_alive
// CHECK-NEXT: plan.buffer 256 bytes at 0
// CHECK-NEXT: plan.buffer 256 bytes at 256
plan.kernel @k = "sample" {width = 8, input = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>}
plan.program @a_collective_keeps_its_buffer_alive max_tokens 1 {
  %a = plan.buffer 256 bytes
  %b = plan.buffer 256 bytes
  %unwritten = plan.result logits width 8
  plan.launch @k [] blocks(tokens) reads(input = %unwritten) writes(output = %a)
  plan.launch @k [] blocks(tokens) reads(input = %unwritten) writes(output = %b)
  plan.all_reduce %a rows(tokens) stride 256
}
