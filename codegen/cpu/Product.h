// The inner loops of a linear: a strip of 16 channels across the lanes, times a few rows.
#pragma once

#include "codegen/cpu/KernelBuilder.h"
#include "runtime/support/Floats.h"

namespace mlac::cpu {

/// One strip of a matrix in the `strips` layout.
struct Strip {
  Pointer values, groups;
};

/// One row reads each weight once, and would otherwise wait for memory at the start of every page.
constexpr int64_t kPrefetchBytes = 2048;

Coding codingOf(const Spec &kernel);

/// Each gives a vector of sums for each of the `rows`.
Numbers multiplyFloats(KernelBuilder &kernel, const Strip &strip, llvm::ArrayRef<Pointer> rows);
/// For 4-bit weights, and rows that have been rounded to bytes.
Numbers multiplyBytes(KernelBuilder &kernel, const Strip &strip, llvm::ArrayRef<Pointer> rows);

} // namespace mlac::cpu
