// The inner loops of a linear: a strip of 16 channels across the lanes, times a few rows.
#pragma once

#include "codegen/cpu/KernelBuilder.h"
#include "support/Floats.h"

namespace mlac::cpu {

using LinearKernel = Kernel<specs::CpuLinearSpec>;

/// One strip of a matrix in the `strips` layout.
struct Strip {
  Pointer values, groups;
};

/// How far ahead of its reading a kernel asks for weights. The processor alone would wait at the start of every page.
constexpr int64_t kPrefetchBytes = 1024;
/// The same for scales, in groups.
constexpr int64_t kPrefetchGroups = 4;

Coding codingOf(const LinearKernel &kernel);
/// The columns in a run, which lies within one group of the weights.
int64_t runColumnsOf(const LinearKernel &kernel);
/// Refuses `columns` unless they make whole runs of `length`.
int64_t runColumnsOf(const KernelBuilder &kernel, int64_t columns, int64_t length);

/// An FP4 code's level is twice its value plus this, which makes it an unsigned integer.
constexpr int64_t kFp4ZeroLevel = 12;
/// For words with a code in each byte, the same with levels.
Number fp4Levels(Number codes);
/// What a level is worth in one `group`, for so many `lanes` of the strip's channels from `first` on.
Number fp4Steps(LinearKernel &kernel, const Strip &strip, Number group, int64_t first, int64_t lanes);

/// Gives a vector of sums for each of the `rows`, whatever the shape. It decodes each weight in a register.
Numbers multiplyFloats(LinearKernel &kernel, const Strip &strip, llvm::ArrayRef<Pointer> rows);

// The others take one run of a strip. Those for bytes need 4-bit weights, and an input from round_to_bytes.

/// Adds the run's products with one row to its 16 `sums`.
void addFloatRun(LinearKernel &kernel, const Strip &strip, Number run, Pointer row, Pointer sums);
void addByteRun(LinearKernel &kernel, const Strip &strip, Number run, Pointer row, Pointer sums);

/// Adds the run's products to the `sums` of `height` rows, whose `inputs` for this run follow one another.
using RunProduct = std::function<void(Pointer inputs, Pointer sums, int64_t height)>;
/// Decodes the run to the stack, once for any number of rows.
RunProduct unpackForFloats(LinearKernel &kernel, const Strip &strip, Number run);
RunProduct unpackForBytes(LinearKernel &kernel, const Strip &strip, Number run);

/// A matrix of f32 whose entry (row, step) is at `start + row * rowStride + step * stepStride`.
struct Scalars {
  Pointer start;
  int64_t rowStride, stepStride;
};

/// For each of `height` rows, adds to its `sums` each step's `vectors` times the step's scalar, in order.
void addProducts(Pointer sums, int64_t height, Pointer vectors, const Scalars &scalars, Number steps,
                 int64_t lanes = kLanes);

} // namespace mlac::cpu
