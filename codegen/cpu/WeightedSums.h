// The running softmax of attention that has a query in each lane, and so needs nothing across lanes.
#pragma once

#include "codegen/cpu/KernelBuilder.h"

namespace mlac::cpu {

/// A vector for each column of the values, then the highest score so far, and then the total weight. The weights are
/// relative to that score.
struct WeightedSums {
  KernelBuilder &kernel;
  Pointer start;
  int64_t valueWidth, lanes;

  Pointer highest() const { return start + valueWidth * lanes; }
  Pointer total() const { return start + (valueWidth + 1) * lanes; }

  void clear() const {
    kernel.fill(start, (valueWidth + 2) * lanes, 0);
    kernel.fill(highest(), lanes, kNoScore);
  }

  /// Turns the scores of more keys into their weights, and scales the earlier sums to match.
  void soften(Pointer scores, Number keys) const {
    const auto overKeys = [&](Number initial, llvm::function_ref<Number(Pointer, Number)> step) {
      return loop(kernel.index(0), keys, 1, {initial}, [&](Number key, const Numbers &sofar) -> Numbers {
        return {step(scores + key * lanes, sofar[0])};
      })[0];
    };
    const Number before = highest().load(lanes);
    const Number after =
        overKeys(before, [&](Pointer score, Number sofar) { return greater(sofar, score.load(lanes)); });
    const Number kept = exponential(before - after);
    highest().store(after);
    total().store(overKeys(total().load(lanes) * kept, [&](Pointer score, Number sofar) {
      const Number weight = exponential(score.load(lanes) - after);
      score.store(weight);
      return sofar + weight;
    }));
    repeat(kernel.index(valueWidth),
           [&](Number column) { (start + column * lanes).store((start + column * lanes).load(lanes) * kept); });
  }

  void writeResult(Number lane, Pointer row) const {
    const Number factor = kernel.real(1) / (total() + lane).load();
    repeat(kernel.index(valueWidth),
           [&](Number column) { (row + column).store((start + (column * lanes + lane)).load() * factor); });
  }
};

} // namespace mlac::cpu
