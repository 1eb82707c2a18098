// RUN: %cases --merge-launches %s | FileCheck %s

// CHECK-LABEL: @writes_to_parts_of_one_buffer_share_a_grid
// CHECK: plan.offset
// CHECK-NEXT: plan.together {
// CHECK-NEXT: ["first"]
// CHECK-NEXT: ["second"]
// CHECK-NEXT: }
// CHECK-NEXT: ["reader"]
#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
plan.kernel @copy = "copy" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 32}, input = #rows, output = #rows, input_width = 8, gather = "same_row"}
plan.program @writes_to_parts_of_one_buffer_share_a_grid max_tokens 1 {
  %a = plan.buffer 64 bytes
  %b = plan.buffer 64 bytes
  %unread = plan.result next_tokens width 1
  plan.launch @copy ["first"] blocks(tokens) reads(input = %a) writes(output = %b)
  %rest = plan.offset %b + 32
  plan.launch @copy ["second"] blocks(tokens) reads(input = %a) writes(output = %rest)
  plan.launch @copy ["reader"] blocks(tokens) reads(input = %b) writes(output = %unread)
}

// -----

// CHECK-LABEL: @a_read_waits_for_a_write_to_any_part_of_its_buffer
// CHECK-NOT: plan.together
// CHECK: ["second"]
#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
plan.kernel @copy = "copy" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 32}, input = #rows, output = #rows, input_width = 8, gather = "same_row"}
plan.program @a_read_waits_for_a_write_to_any_part_of_its_buffer max_tokens 1 {
  %a = plan.buffer 64 bytes
  %b = plan.buffer 64 bytes
  %rest = plan.offset %b + 32
  %unread = plan.result next_tokens width 1
  plan.launch @copy ["first"] blocks(tokens) reads(input = %a) writes(output = %rest)
  plan.launch @copy ["second"] blocks(tokens) reads(input = %b) writes(output = %unread)
}

// -----

// CHECK-LABEL: @a_write_waits_for_a_read
// CHECK-NOT: plan.together
// CHECK: ["second"]
#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
plan.kernel @copy = "copy" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 32}, input = #rows, output = #rows, input_width = 8, gather = "same_row"}
plan.program @a_write_waits_for_a_read max_tokens 1 {
  %a = plan.buffer 64 bytes
  %b = plan.buffer 64 bytes
  %unwritten = plan.result logits width 8
  plan.launch @copy ["first"] blocks(tokens) reads(input = %a) writes(output = %b)
  plan.launch @copy ["second"] blocks(tokens) reads(input = %unwritten) writes(output = %a)
}

// -----

// CHECK-LABEL: @blocks_of_different_sizes_stay_apart
// CHECK-NOT: plan.together
// CHECK: ["second"]
#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
plan.kernel @copy = "copy" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 32}, input = #rows, output = #rows, input_width = 8, gather = "same_row"}
plan.kernel @wider = "copy" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 64}, input = #rows, output = #rows, input_width = 8, gather = "same_row"}
plan.program @blocks_of_different_sizes_stay_apart max_tokens 1 {
  %a = plan.buffer 64 bytes
  %b = plan.buffer 64 bytes
  %unwritten = plan.result logits width 8
  plan.launch @copy ["first"] blocks(tokens) reads(input = %unwritten) writes(output = %a)
  plan.launch @wider ["second"] blocks(tokens) reads(input = %unwritten) writes(output = %b)
}

// -----

// CHECK-LABEL: @a_large_kernel_stays_alone
// CHECK-NOT: plan.together
// CHECK: ["second"]
#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
plan.kernel @copy = "copy" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 1024}, input = #rows, output = #rows, input_width = 8, gather = "same_row"}
plan.kernel @large = "sample" {width = 8, input = #rows}
plan.program @a_large_kernel_stays_alone max_tokens 1 {
  %a = plan.buffer 64 bytes
  %b = plan.buffer 64 bytes
  %unwritten = plan.result logits width 8
  %unread = plan.result next_tokens width 1
  plan.launch @copy ["first"] blocks(tokens) reads(input = %unwritten) writes(output = %a)
  plan.launch @large ["large"] blocks(tokens) reads(input = %unwritten) writes(output = %unread)
  plan.launch @copy ["second"] blocks(tokens) reads(input = %unwritten) writes(output = %b)
}

// -----

// CHECK-LABEL: @the_cpu_merges_nothing
// CHECK-NOT: plan.together
// CHECK: ["second"]
#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
module attributes {model.options = #model.options<target = cpu, arch = "generic", precision = fast, marlin_rule = strict, absorb = true>} {
  plan.kernel @copy = "copy" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 32}, input = #rows, output = #rows, input_width = 8, gather = "same_row"}
  plan.program @the_cpu_merges_nothing max_tokens 1 {
    %a = plan.buffer 64 bytes
    %b = plan.buffer 64 bytes
    %unwritten = plan.result logits width 8
    plan.launch @copy ["first"] blocks(tokens) reads(input = %unwritten) writes(output = %a)
    plan.launch @copy ["second"] blocks(tokens) reads(input = %unwritten) writes(output = %b)
  }
}

// -----

// The verifier would refuse a group of them all.
// CHECK-LABEL: @a_full_group_is_followed_by_another
// CHECK: plan.together {
// CHECK: plan.together {
#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
plan.kernel @copy = "copy" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 32}, input = #rows, output = #rows, input_width = 8, gather = "same_row"}
plan.program @a_full_group_is_followed_by_another max_tokens 1 {
  %unwritten = plan.result logits width 8
  %unread = plan.result next_tokens width 1
  plan.launch @copy ["1"] blocks(tokens) reads(input = %unwritten) writes(output = %unread)
  plan.launch @copy ["2"] blocks(tokens) reads(input = %unwritten) writes(output = %unread)
  plan.launch @copy ["3"] blocks(tokens) reads(input = %unwritten) writes(output = %unread)
  plan.launch @copy ["4"] blocks(tokens) reads(input = %unwritten) writes(output = %unread)
  plan.launch @copy ["5"] blocks(tokens) reads(input = %unwritten) writes(output = %unread)
  plan.launch @copy ["6"] blocks(tokens) reads(input = %unwritten) writes(output = %unread)
  plan.launch @copy ["7"] blocks(tokens) reads(input = %unwritten) writes(output = %unread)
  plan.launch @copy ["8"] blocks(tokens) reads(input = %unwritten) writes(output = %unread)
  plan.launch @copy ["9"] blocks(tokens) reads(input = %unwritten) writes(output = %unread)
  plan.launch @copy ["10"] blocks(tokens) reads(input = %unwritten) writes(output = %unread)
}

// -----

// CHECK-LABEL: @no_group_spans_a_collective
// CHECK-NOT: plan.together
// CHECK: ["after"]
#rows = #plan.rows<f32, stride = 8, head_stride = 0, align = 8>
plan.kernel @copy = "copy" {grid = {space = "tokens", heads = 1, width = 8, lanes = 4, threads = 32}, input = #rows, output = #rows, input_width = 8, gather = "same_row"}
plan.program @no_group_spans_a_collective max_tokens 1 {
  %a = plan.buffer 64 bytes
  %b = plan.buffer 64 bytes
  %unwritten = plan.result logits width 8
  plan.launch @copy ["before"] blocks(tokens) reads(input = %unwritten) writes(output = %a)
  plan.all_reduce %a rows(tokens) stride 64
  plan.launch @copy ["after"] blocks(tokens) reads(input = %unwritten) writes(output = %b)
}
