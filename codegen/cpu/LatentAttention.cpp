// Attention for many heads over one cached row. The heads lie across the lanes, so both products multiply a vector by
// one cached value at a time, and the softmax needs nothing across lanes. The products take a page of keys by a few
// columns, which are widened once for all heads and stay in the first cache.
#include "codegen/cpu/CachedRows.h"
#include "codegen/cpu/ListedKeys.h"
#include "codegen/cpu/Product.h"
#include "codegen/cpu/WeightedSums.h"

using namespace mlir;
using namespace mlac::specs;
using namespace mlac::plan;

namespace mlac::cpu {
namespace {

constexpr int64_t kPatchColumns = 64;
static_assert(LatentSplits::kLaneHeads == kLanes);

/// A step of few tokens shares out its blocks among them, so that each thread has work.
Number splitsOf(KernelBuilder &kernel) {
  return greater(kernel.index(LatentSplits::kBlocks) / kernel.parameter(offsetof(KernelParameters, step.tokens)), 1);
}

/// What both kernels know: the token's context in splits of whole pages, and the state that a run of 16 heads has for
/// each.
class Splits {
protected:
  Splits(auto &kernel, Number token)
      : builder(kernel), partials(kernel.pointers.partials), output(kernel.pointers.output),
        heads(kernel.spec.splits.heads), token(token), valueWidth(kernel.spec.splits.valueWidth),
        headRuns(kernel.spec.splits.headRuns()), stateSize(kernel.spec.splits.stateSize()), splits(splitsOf(kernel)),
        keys(keysSeenBy(kernel, kernel.spec.list, token)),
        splitKeys(((keys - 1) / (splits * kPageTokens) + 1) * kPageTokens) {}

  Pointer partialOf(Number split, Number run) const {
    return builder.floats(partials) + ((token * splits + split) * headRuns + run) * stateSize;
  }
  /// A context that fits one split needs no merge.
  Number isSplit() const { return splitKeys < keys; }

  WeightedSums sumsIn(Pointer state) const { return {builder, state, valueWidth, kLanes}; }
  Number headsIn(Number run) const { return lesser(builder.index(heads) - run * kLanes, kLanes); }

  void writeResult(Number run, Pointer state) const {
    repeat(headsIn(run),
           [&](Number lane) { sumsIn(state).writeResult(lane, builder.rowOf(output, token, run * kLanes + lane)); });
  }

  KernelBuilder &builder;
  Argument partials, output;
  int64_t heads;
  Number token;
  int64_t valueWidth, headRuns, stateSize;
  Number splits, keys, splitKeys;
};

class LatentAttention : Splits {
public:
  LatentAttention(Kernel<LatentAttentionSpec> &kernel, Number token)
      : Splits(kernel, token), kernel(kernel), keyWidth(kernel.spec.keyWidth),
        queries(stack(headRuns * keyWidth * kLanes)), patch(stack(kPageTokens * kPatchColumns)),
        weights(stack(headRuns * kPageTokens * kLanes)), states(stack(headRuns * stateSize)) {}

  void emit() {
    const Number split = kernel.block() % splits;
    const Number begin = split * splitKeys;
    const Number end = lesser(begin + splitKeys, keys);
    onlyIf(begin < end, [&] {
      const Chunk chunk = kernel.chunkOf(kernel.pointers.cache, token);
      const std::optional<ListedKeys> list =
          kernel.spec.list.exists ? std::optional(ListedKeys(kernel, token)) : std::nullopt;
      forHeadRuns([&](Number run, Pointer state) { start(run, state, split); });
      loop(begin, end, kPageTokens, {}, [&](Number firstKey, const Numbers &) {
        const Page page = list ? listedPage(*list, firstKey, end) : cachedPage(chunk, firstKey, end);
        score(page);
        forHeadRuns([&](Number run, Pointer state) { sumsIn(state).soften(weightsOf(run), page.keys); });
        weigh(page);
        return Numbers();
      });
      forHeadRuns([&](Number run, Pointer state) {
        onlyIf(isSplit(), [&] { copy(state, stateSize, partialOf(split, run)); });
        onlyIf(equals(isSplit(), 0), [&] { writeResult(run, state); });
      });
    });
  }

private:
  /// So many keys, and as many to ask for ahead.
  struct Page {
    std::function<Pointer(Number key)> rowAt, nextRowAt;
    Number keys;
  };

  Page cachedPage(const Chunk &chunk, Number firstKey, Number end) const {
    const auto rowsAround = [&](Number key) {
      const Pointer first =
          kernel.rowAt(kernel.pointers.cache, chunk.slotOf(key / kPageTokens * kPageTokens), kernel.index(0));
      return [first, stride = kernel.pointers.cache.rows.getStride()](Number own) { return first + own * stride; };
    };
    return {rowsAround(firstKey), rowsAround(lesser(firstKey + kPageTokens, end - 1)),
            lesser(end - firstKey, kPageTokens)};
  }

  Page listedPage(const ListedKeys &list, Number firstKey, Number end) const {
    const Pointer table = list.makeTable(int64_t{2} * kPageTokens);
    const Number listed = lesser(end - firstKey, 2 * kPageTokens);
    list.fill(table, firstKey, listed, kernel.index(0));
    return {[&list, table](Number key) { return list.rowIn(table, key); },
            [&list, table, listed](Number key) { return list.rowIn(table, lesser(key + kPageTokens, listed - 1)); },
            lesser(listed, kPageTokens)};
  }

  Pointer stack(int64_t count) const { return kernel.stackArray(kernel.builder.getF32Type(), count); }
  Pointer weightsOf(Number run) const { return weights + run * (kPageTokens * kLanes); }

  void copy(Pointer from, int64_t count, Pointer to) const {
    kernel.forVectors(count, [&](Number index, int64_t lanes) { (to + index).store((from + index).load(lanes)); });
  }

  void forHeadRuns(function_ref<void(Number run, Pointer state)> body) const {
    repeat(kernel.index(headRuns), [&](Number run) { body(run, states + run * stateSize); });
  }

  /// Spare lanes repeat the last head. A sink is a key without a value, in the first split.
  void start(Number run, Pointer state, Number split) const {
    sumsIn(state).clear();
    repeat(kernel.index(kLanes), [&](Number lane) {
      const Number head = run * kLanes + lesser(lane, headsIn(run) - 1);
      if (kernel.spec.list.hasSinks)
        onlyIf(equals(split, 0), [&] {
          (sumsIn(state).highest() + lane).store((kernel.floats(kernel.pointers.sinks) + head).load());
          (sumsIn(state).total() + lane).store(kernel.real(1));
        });
      const Pointer query = kernel.rowOf(kernel.pointers.query, token, head);
      repeat(kernel.index(keyWidth), [&](Number column) {
        (queries + ((run * keyWidth + column) * kLanes + lane)).store((query + column).load() * kernel.spec.scale);
      });
    });
  }

  /// Widens the page's keys or values, a patch at a time, and calls `visit(first, columns)` for each.
  void forPatches(const Page &page, CachedRows::Part part, function_ref<void(Number, int64_t)> visit) const {
    const CachedRows cached(kernel, kernel.pointers.cache, kernel.spec.codes);
    const int64_t offset = part == CachedRows::Part::Key ? 0 : kernel.spec.valueOffset;
    const int64_t width = part == CachedRows::Part::Key ? keyWidth : valueWidth;
    const auto take = [&](Number first, int64_t columns) {
      repeat(page.keys, [&](Number key) {
        cached.prefetch(page.nextRowAt(key), first + offset, columns);
        (patch + key * kPatchColumns).store(cached.load(page.rowAt(key), part, first + offset, columns));
      });
      visit(first, columns);
    };
    repeat(kernel.index(width / kPatchColumns), [&](Number index) { take(index * kPatchColumns, kPatchColumns); });
    if (const int64_t rest = width % kPatchColumns; rest != 0)
      take(kernel.index(width - rest), rest);
  }

  void score(const Page &page) const {
    kernel.fill(weights, headRuns * kPageTokens * kLanes, 0);
    forPatches(page, CachedRows::Part::Key, [&](Number first, int64_t columns) {
      forHeadRuns([&](Number run, Pointer) {
        kernel.forRegisterTiles(page.keys, [&](Number key, int64_t height) {
          addProducts(weightsOf(run) + key * kLanes, height, queries + (run * keyWidth + first) * kLanes,
                      {patch + key * kPatchColumns, kPatchColumns, 1}, kernel.index(columns));
        });
      });
    });
  }

  void weigh(const Page &page) const {
    forPatches(page, CachedRows::Part::Value, [&](Number first, int64_t columns) {
      forHeadRuns([&](Number run, Pointer state) {
        kernel.forRegisterTiles(kernel.index(columns), [&](Number column, int64_t height) {
          addProducts(state + (first + column) * kLanes, height, weightsOf(run), {patch + column, 1, kPatchColumns},
                      page.keys);
        });
      });
    });
  }

  Kernel<LatentAttentionSpec> &kernel;
  int64_t keyWidth;
  Pointer queries; ///< [head run, column, head], times the scale
  Pointer patch;   ///< [key, column]
  Pointer weights; ///< [head run, key, head]: first the scores, then their weights
  Pointer states;  ///< [head run, column or extra, head]
};

class Merge : Splits {
public:
  explicit Merge(Kernel<LatentMergeSpec> &kernel) : Splits(kernel, kernel.block() / kernel.spec.splits.headRuns()) {}

  void emit() const {
    onlyIf(isSplit(), [&] { merge(builder.block() % headRuns); });
  }

private:
  void merge(Number run) const {
    const Number used = (keys + splitKeys - 1) / splitKeys;
    const Number highest = loop(builder.index(0), used, 1, {builder.real(kNoScore, kLanes)},
                                [&](Number split, const Numbers &sofar) -> Numbers {
                                  return {greater(sofar[0], sumsIn(partialOf(split, run)).highest().load(kLanes))};
                                })[0];
    const Pointer merged = builder.stackArray(builder.builder.getF32Type(), stateSize);
    builder.fill(merged, stateSize, 0);
    repeat(used, [&](Number split) {
      const Pointer state = partialOf(split, run);
      const Number share = exponential(sumsIn(state).highest().load(kLanes) - highest);
      builder.forVectors(stateSize, [&](Number index, int64_t) {
        (merged + index).store((merged + index).load(kLanes) + share * (state + index).load(kLanes));
      });
    });
    writeResult(run, merged);
  }
};

} // namespace

void emit(Kernel<LatentAttentionSpec> &kernel) {
  const Number token = kernel.block() / splitsOf(kernel);
  onlyIf(token < kernel.parameter(offsetof(KernelParameters, step.tokens)),
         [&] { LatentAttention(kernel, token).emit(); });
}

void emit(Kernel<LatentMergeSpec> &kernel) { Merge(kernel).emit(); }

} // namespace mlac::cpu
