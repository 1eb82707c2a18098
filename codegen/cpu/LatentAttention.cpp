// Attention for many heads over one cached row. The heads lie across the lanes, so both products multiply a vector by
// one cached value at a time, and the softmax needs nothing across lanes. A tile of rows is widened once for all heads.
#include "codegen/cpu/KernelBuilder.h"
#include "dialects/plan/Layouts.h"
#include "runtime/Step.h"

#include <numeric>

using namespace mlir;
using namespace mlac::plan;

namespace mlac::cpu {
namespace {

constexpr int64_t kTileKeys = 16;
constexpr double kNoScore = -1e30;
static_assert(kLaneHeads == kLanes && kPageTokens % kTileKeys == 0, "a tile of keys lies within a page");

/// What both kernels know: the token's context in splits, and the state that a run of 16 heads has for each.
class Splits {
protected:
  Splits(KernelBuilder &kernel, Number token)
      : kernel(kernel), token(token), valueWidth(kernel.count("value_width")), splits(kernel.count("splits")),
        headRuns(divideUp(kernel.count("heads"), kLanes)), stateSize((valueWidth + kStateExtras) * kLanes),
        keys((kernel.parameterArray(offsetof(KernelParameters, step.positions)) + token).load() + 1),
        // A split of less than a page would spend its time on the query and the result.
        splitKeys(greater((keys + (splits * kTileKeys - 1)) / (splits * kTileKeys) * kTileKeys, kPageTokens)) {}

  Pointer highestIn(Pointer state) const { return state + valueWidth * kLanes; }
  Pointer totalIn(Pointer state) const { return state + (valueWidth + 1) * kLanes; }
  Number headsIn(Number run) const { return lesser(kernel.index(kernel.count("heads")) - run * kLanes, kLanes); }

  void fill(Pointer to, int64_t count, double value) const {
    kernel.forVectors(count, [&](Number index, int64_t lanes) { (to + index).store(kernel.real(value, lanes)); });
  }

  void writeResult(Number run, Pointer state) const {
    repeat(headsIn(run), [&](Number lane) {
      const Pointer output = kernel.rowOf("output", token, run * kLanes + lane);
      const Number factor = kernel.real(1) / (totalIn(state) + lane).load();
      repeat(kernel.index(valueWidth),
             [&](Number column) { (output + column).store((state + (column * kLanes + lane)).load() * factor); });
    });
  }

  KernelBuilder &kernel;
  Number token;
  int64_t valueWidth, splits, headRuns, stateSize;
  Number keys, splitKeys;
};

class LatentAttention : Splits {
public:
  explicit LatentAttention(KernelBuilder &kernel)
      : Splits(kernel, kernel.block() / kernel.count("splits")), keyWidth(kernel.count("key_width")),
        rowWidth(std::max(keyWidth, kernel.integer("value_offset") + valueWidth)),
        // Eight registers of sums keep two multipliers busy.
        chains(kernel.processor.hasWideRegisters() ? 8 : 4), queries(stack(headRuns * keyWidth * kLanes)),
        tile(stack(kTileKeys * rowWidth)), weights(stack(kTileKeys * kLanes)),
        states(splits == 1 ? stack(headRuns * stateSize)
                           : kernel.floats("partials") + kernel.block() * (headRuns * stateSize)) {}

  void emit() {
    const Number begin = kernel.block() % splits * splitKeys;
    const Number end = lesser(begin + splitKeys, keys);
    onlyIf(begin < end, [&] {
      const Pointer pages = kernel.pagesOf(token);
      forHeadRuns([&](Number run, Pointer state) { start(run, state); });
      loop(begin, end, kTileKeys, {}, [&](Number firstKey, const Numbers &) {
        const Number count = lesser(end - firstKey, kTileKeys);
        widen((pages + firstKey / kPageTokens).load() * kPageTokens + firstKey % kPageTokens, count);
        forHeadRuns([&](Number run, Pointer state) {
          score(queries + run * (keyWidth * kLanes), count);
          weigh(state, soften(state));
        });
        return Numbers();
      });
      if (splits == 1)
        forHeadRuns([&](Number run, Pointer state) { writeResult(run, state); });
    });
  }

private:
  Pointer stack(int64_t count) const { return kernel.stackArray(kernel.builder.getF32Type(), count); }

  void forHeadRuns(function_ref<void(Number run, Pointer state)> body) const {
    repeat(kernel.index(headRuns), [&](Number run) { body(run, states + run * stateSize); });
  }

  /// Spare lanes repeat the last head.
  void start(Number run, Pointer state) const {
    fill(state, stateSize, 0);
    fill(highestIn(state), kLanes, kNoScore);
    repeat(kernel.index(kLanes), [&](Number lane) {
      const Pointer query = kernel.rowOf("query", token, run * kLanes + lesser(lane, headsIn(run) - 1));
      repeat(kernel.index(keyWidth), [&](Number column) {
        (queries + ((run * keyWidth + column) * kLanes + lane)).store((query + column).load() * kernel.number("scale"));
      });
    });
  }

  /// Rows past the end repeat the last, since the cache may hold anything there.
  void widen(Number firstSlot, Number count) const {
    repeat(kernel.index(kTileKeys), [&](Number key) {
      const Pointer row = kernel.rowAt("cache", firstSlot + lesser(key, count - 1), kernel.index(0));
      kernel.forVectors(rowWidth, [&](Number column, int64_t lanes) {
        (tile + (key * rowWidth + column)).store((row + column).load(lanes));
      });
    });
  }

  void score(Pointer query, Number count) const {
    loop(kernel.index(0), kernel.index(kTileKeys), chains, {}, [&](Number first, const Numbers &) {
      const Numbers zeros(chains, kernel.real(0, kLanes));
      const Numbers scores = loop(kernel.index(0), kernel.index(keyWidth), 1, zeros, [&](Number column, Numbers sums) {
        const Number entries = (query + column * kLanes).load(kLanes);
        for (int64_t key = 0; key < chains; ++key)
          sums[key] = sums[key] + entries * (tile + (first * rowWidth + column) + key * rowWidth).load();
        return sums;
      });
      for (int64_t key = 0; key < chains; ++key)
        (weights + (first + key) * kLanes).store(choose(first + key < count, scores[key], kernel.real(kNoScore)));
      return Numbers();
    });
  }

  /// Turns the tile's scores into weights relative to the highest so far, and returns what is left of earlier ones.
  Number soften(Pointer state) const {
    const Number before = highestIn(state).load(kLanes);
    const auto overKeys = [&](Number initial, function_ref<Number(Pointer, Number)> step) {
      return loop(
          kernel.index(0), kernel.index(kTileKeys), 1, {initial},
          [&](Number key, const Numbers &sofar) -> Numbers { return {step(weights + key * kLanes, sofar[0])}; })[0];
    };
    const Number highest =
        overKeys(before, [](Pointer score, Number sofar) { return greater(sofar, score.load(kLanes)); });
    const Number kept = exponential(before - highest);
    highestIn(state).store(highest);
    totalIn(state).store(overKeys(totalIn(state).load(kLanes) * kept, [&](Pointer score, Number sofar) {
      const Number weight = exponential(score.load(kLanes) - highest);
      score.store(weight);
      return sofar + weight;
    }));
    return kept;
  }

  void weigh(Pointer state, Number kept) const {
    const int64_t columns = std::gcd(chains, valueWidth);
    loop(kernel.index(0), kernel.index(valueWidth), columns, {}, [&](Number first, const Numbers &) {
      const Pointer values = tile + (first + kernel.integer("value_offset"));
      Numbers earlier;
      for (int64_t column = 0; column < columns; ++column)
        earlier.push_back((state + (first + column) * kLanes).load(kLanes) * kept);
      const Numbers added = loop(kernel.index(0), kernel.index(kTileKeys), 1, earlier, [&](Number key, Numbers sums) {
        const Number weight = (weights + key * kLanes).load(kLanes);
        for (int64_t column = 0; column < columns; ++column)
          sums[column] = sums[column] + weight * (values + key * rowWidth + column).load();
        return sums;
      });
      for (int64_t column = 0; column < columns; ++column)
        (state + (first + column) * kLanes).store(added[column]);
      return Numbers();
    });
  }

  int64_t keyWidth, rowWidth, chains;
  Pointer queries; ///< [head run, column, head], times the scale
  Pointer tile;    ///< [key, column]
  Pointer weights; ///< [key, head]: first the scores, then their weights
  Pointer states;  ///< [head run, column or extra, head]
};

class Merge : Splits {
public:
  explicit Merge(KernelBuilder &kernel) : Splits(kernel, kernel.block() / divideUp(kernel.count("heads"), kLanes)) {}

  void emit() const {
    const Number run = kernel.block() % headRuns;
    const Number used = (keys + splitKeys - 1) / splitKeys;
    const auto stateOf = [&](Number split) {
      return kernel.floats("partials") + ((token * splits + split) * headRuns + run) * stateSize;
    };
    const Number highest = loop(kernel.index(0), used, 1, {kernel.real(kNoScore, kLanes)},
                                [&](Number split, const Numbers &sofar) -> Numbers {
                                  return {greater(sofar[0], highestIn(stateOf(split)).load(kLanes))};
                                })[0];
    const Pointer merged = kernel.stackArray(kernel.builder.getF32Type(), stateSize);
    fill(merged, stateSize, 0);
    repeat(used, [&](Number split) {
      const Pointer state = stateOf(split);
      const Number share = exponential(highestIn(state).load(kLanes) - highest);
      kernel.forVectors(stateSize, [&](Number index, int64_t) {
        (merged + index).store((merged + index).load(kLanes) + share * (state + index).load(kLanes));
      });
    });
    writeResult(run, merged);
  }
};

} // namespace

void emitLatentAttention(KernelBuilder &kernel) { LatentAttention(kernel).emit(); }
void emitMerge(KernelBuilder &kernel) { Merge(kernel).emit(); }

} // namespace mlac::cpu
