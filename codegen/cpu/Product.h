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

/// How far ahead of its reading a kernel asks for scales.
constexpr int64_t kPrefetchGroups = 4;
/// Asks for the weights that lie as far beyond these `bytes` as the spec says.
void prefetchWeights(const LinearKernel &kernel, Pointer start, int64_t bytes);

/// Calls one of LLVM's intrinsics. The result has the type of `model`.
Number intrinsic(llvm::StringRef name, Number model, const Numbers &operands);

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

/// FP8 codes as f32, but only `1 / kFp8Factor` of their values, which takes fewer instructions.
Number fp8Fractions(const LinearKernel &kernel, Number codes);
constexpr int64_t kFp8Factor = 256;
/// The scales of one `group` of FP8 or int8 weights.
Number byteScales(LinearKernel &kernel, const Strip &strip, Number group);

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
/// This one needs FP8 weights, and inputs from `roundToWords`.
RunProduct unpackForWords(LinearKernel &kernel, const Strip &strip, Number run);

/// Rounds a run of an input to 16-bit integers, in `wordsOfWordRun` words.
void roundToWords(Pointer input, int64_t columns, Pointer output);
constexpr int64_t wordsOfWordRun(int64_t columns) { return columns / 2 + 1; }

/// Stores a signed byte for each code less its zero point, as [4 columns, channel, 4], and gives their scales.
Number unpackSignedBytes(LinearKernel &kernel, const Strip &strip, Number run, Pointer to);
/// Of an input's run in bytes. It is NaN if one of its values was.
Number scaleOfByteRun(Pointer run, int64_t columns);

/// A matrix of f32 whose entry (row, step) is at `start + row * rowStride + step * stepStride`.
struct Scalars {
  Pointer start;
  int64_t rowStride, stepStride;
};

/// For each of `height` rows, adds to its `sums` each step's `vectors` times the step's scalar, in order.
void addProducts(Pointer sums, int64_t height, Pointer vectors, const Scalars &scalars, Number steps,
                 int64_t lanes = kLanes);

} // namespace mlac::cpu
