// Pools a block of tokens into a cached row, with its norm and its RoPE.
#include "codegen/cpu/KernelBuilder.h"

using namespace mlir;
using namespace mlac::specs;

namespace mlac::cpu {
namespace {

/// Of the tokens before `end`, with weights that are kept relative to the highest gate so far.
void pool(Kernel<CompressSpec> &kernel, Number end, Pointer pooled) {
  const CompressSpec &spec = kernel.spec;
  const int64_t gates = spec.parts * spec.width;
  const Chunk chunk = kernel.chunkOf(kernel.pointers.pending, kernel.block());
  const Number start = end - spec.parts * spec.blockTokens;
  kernel.forVectors(spec.width, [&](Number column, int64_t lanes) {
    const Numbers nothing = {kernel.real(kNoScore, lanes), kernel.real(0, lanes), kernel.real(0, lanes)};
    const Numbers all = loop(greater(start, 0), end, 1, nothing, [&](Number position, const Numbers &sofar) -> Numbers {
      const Number entry = (position - start) / spec.blockTokens * spec.width + column;
      const Pointer row = kernel.rowAt(kernel.pointers.pending, chunk.slotOf(position), kernel.index(0)) + entry;
      const Pointer offsets = kernel.floats(kernel.pointers.offsets) + (position % spec.blockTokens * gates + entry);
      const Number gate = (row + gates).load(lanes) + offsets.load(lanes);
      const Number top = greater(sofar[0], gate);
      const Number kept = exponential(sofar[0] - top);
      const Number weight = exponential(gate - top);
      return {top, sofar[1] * kept + weight, sofar[2] * kept + weight * row.load(lanes)};
    });
    (pooled + column).store(all[2] / all[1]);
  });
}

} // namespace

void emit(Kernel<CompressSpec> &kernel) {
  const CompressSpec &spec = kernel.spec;
  if (2 * spec.turnedPairs > spec.width)
    kernel.reject("turns more entries than it has");
  const Number end = kernel.positionOf(kernel.block()) + 1;
  onlyIf(equals(end % spec.blockTokens, 0), [&] {
    const Pointer row = kernel.stackArray(kernel.builder.getF32Type(), spec.width);
    pool(kernel, end, row);
    const auto valuesAt = [&](Number column, int64_t lanes) { return (row + column).load(lanes); };
    const Number factor = kernel.inverseRms(spec.width, spec.epsilon, valuesAt);
    kernel.forVectors(spec.width, [&](Number column, int64_t lanes) {
      (row + column)
          .store(valuesAt(column, lanes) * factor * (kernel.floats(kernel.pointers.norm) + column).load(lanes));
    });
    repeat(kernel.index(spec.turnedPairs), [&](Number index) {
      const auto [sine, cosine] = sineAndCosine((end - spec.blockTokens).as(kernel.builder.getF32Type()) *
                                                (kernel.floats(kernel.pointers.frequencies) + index).load());
      const Pointer pair = row + (index * 2 + (spec.width - 2 * spec.turnedPairs));
      const Number x = pair.load();
      const Number y = (pair + 1).load();
      pair.store(x * cosine - y * sine);
      (pair + 1).store(x * sine + y * cosine);
    });
    const Pointer output = kernel.rowOf(kernel.pointers.output, kernel.block(), kernel.index(0));
    kernel.forVectors(spec.width,
                      [&](Number column, int64_t lanes) { (output + column).store(valuesAt(column, lanes)); });
  });
}

} // namespace mlac::cpu
