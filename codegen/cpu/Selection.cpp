// The indexer's scores and their ranking. A block is one of the workers of abi/SparseSpecs.h, and lists floats.
#include "codegen/cpu/Product.h"

#include <limits>

using namespace mlir;
using namespace mlac::specs;

namespace mlac::cpu {
namespace {

static_assert(Ranking::kTileRows == kLanes, "a list is whole vectors");

/// What fills the rest of a list. Every score is at least kNoScore, so a choice is always valid.
constexpr double kUnlisted = -std::numeric_limits<double>::infinity();

/// The tokens that a launch takes, and the splits of each.
struct Tokens {
  Tokens(KernelBuilder &kernel, const Ranking &ranking)
      : decodeRows(kernel.parameter(offsetof(KernelParameters, step.decodeRows))),
        first(ranking.takesPrompts ? decodeRows : kernel.index(0)),
        count((ranking.takesPrompts ? kernel.rowCount(RowSpace::Tokens) : decodeRows) - first),
        workers(lesser(kernel.parameter(offsetof(KernelParameters, step.processors)) * ranking.workersPerProcessor,
                       ranking.maxWorkers)),
        splits(greater(workers / count, 1)) {}

  Number decodeRows, first, count;
  Number workers, splits;
};

/// One token's rows.
struct Rows {
  Rows(KernelBuilder &kernel, const Ranking &ranking, Number token, Number splits)
      : count((kernel.positionOf(token) + 1) / ranking.tokensPerRow),
        splitRows((greater(count, 1) - 1) / (splits * kLanes) * kLanes + kLanes),
        usedSplits((count + splitRows - 1) / splitRows), listLength(lesser(splitRows, ranking.capacity())) {}

  Number count, splitRows;
  Number usedSplits, listLength;
};

class List {
public:
  List(auto &kernel, Number start)
      : scores(kernel.floats(kernel.pointers.listedScores) + start),
        slots(kernel.ints(kernel.pointers.listedSlots) + start), kernel(kernel), kept(kernel.spec.ranking.kept) {}

  void fill(Number from, Number end) const {
    repeat(end - from, [&](Number index) { (scores + (from + index)).store(kernel.real(kUnlisted)); });
  }

  /// Moves the best to the front in their order, with their slots in `to`, and returns the worst of their scores. Of
  /// its equals, the earliest are kept. `length` is whole vectors.
  Number keepBest(Number length, Pointer to, bool movesScores) const {
    const Number worst = findWorstKept(length);
    const Numbers start = {kernel.index(0), kernel.index(kept) - countAbove(worst, length)};
    loop(kernel.index(0), length, 1, start, [&](Number index, const Numbers &sofar) -> Numbers {
      const Number score = (scores + index).load();
      const Number isAbove = score > worst;
      const Number isWantedEqual = equals(isAbove | (score < worst), 0) & (sofar[1] > 0);
      onlyIf(isAbove | isWantedEqual, [&] {
        (to + sofar[0]).store((slots + index).load());
        if (movesScores)
          (scores + sofar[0]).store(score);
      });
      return {sofar[0] + (isAbove | isWantedEqual).as(index.element()), sofar[1] - isWantedEqual.as(index.element())};
    });
    return worst;
  }

  const Pointer scores, slots;

private:
  Number countAbove(Number bound, Number length) const {
    const Number none = kernel.index(0).as(kernel.builder.getI32Type()).spread(kLanes);
    const Numbers counts = loop(kernel.index(0), length, kLanes, {none}, [&](Number first, const Numbers &sofar) {
      return Numbers{sofar[0] + ((scores + first).load(kLanes) > bound).as(none.element())};
    });
    return counts[0].sum().as(length.element());
  }

  /// Numbers the floats in their order, and finds the last that enough scores are above, bit by bit.
  Number findWorstKept(Number length) const {
    constexpr int64_t kSign = int64_t{1} << 31;
    const auto floatNumbered = [&](Number number) {
      return choose(number < kSign, kernel.index(2 * kSign - 1) - number, number - kSign)
          .as(kernel.builder.getI32Type())
          .bitsAs(kernel.builder.getF32Type());
    };
    const Numbers below =
        loop(kernel.index(0), kernel.index(32), 1, {kernel.index(0)}, [&](Number bit, const Numbers &sofar) -> Numbers {
          const Number tried = sofar[0] | kernel.index(kSign) >> bit;
          return {choose(countAbove(floatNumbered(tried), length) < kept, sofar[0], tried)};
        });
    return floatNumbered(below[0] + 1);
  }

  KernelBuilder &kernel;
  int64_t kept;
};

/// One split of one token. The heads lie across the lanes, so a score's bits depend on nothing but its own row.
class Scorer {
public:
  Scorer(Kernel<IndexScoresSpec> &kernel, Number token, Number listStart)
      : kernel(kernel), ranking(kernel.spec.ranking), token(token), chunk(kernel.chunkOf(kernel.pointers.keys, token)),
        list(kernel, listStart), selection(kernel.ints(kernel.pointers.selection) + token * ranking.kept),
        width(kernel.spec.width), headRuns(ceilDiv(kernel.spec.heads, kLanes)),
        queries(stack(headRuns * width * kLanes)), weights(stack(headRuns * kLanes)), keys(stack(kLanes * width)),
        products(stack(kLanes * kLanes)), sums(stack(kLanes * kLanes)) {}

  void take(const Rows &rows, Number split) const {
    const Number first = split * rows.splitRows;
    const Number end = lesser(first + rows.splitRows, rows.count);
    onlyIf(rows.count < ranking.kept + 1,
           [&] { repeat(end - first, [&](Number row) { (selection + (first + row)).store(slotOf(first + row)); }); });
    onlyIf((rows.count > ranking.kept) & (first < end), [&] {
      loadQuery();
      const Number listed = listRows(first, end);
      list.fill(listed, rows.listLength);
      onlyIf(equals(rows.usedSplits, 1), [&] { list.keepBest(rows.listLength, selection, /*movesScores=*/false); });
    });
  }

private:
  Pointer stack(int64_t count) const { return kernel.stackArray(kernel.builder.getF32Type(), count); }
  Number slotOf(Number row) const { return chunk.slotOf(row, ranking.tokensPerRow); }

  /// Spare lanes have no weight.
  void loadQuery() const {
    kernel.fill(queries, headRuns * width * kLanes, 0);
    kernel.fill(weights, headRuns * kLanes, 0);
    repeat(kernel.index(kernel.spec.heads), [&](Number head) {
      (weights + head).store((kernel.rowOf(kernel.pointers.headWeights, token, kernel.index(0)) + head).load());
      const Pointer query = kernel.rowOf(kernel.pointers.query, token, head);
      repeat(kernel.index(width), [&](Number column) {
        (queries + ((head / kLanes * width + column) * kLanes + head % kLanes)).store((query + column).load());
      });
    });
  }

  /// Returns how many are left in the list.
  Number listRows(Number first, Number end) const {
    const Pointer threshold = stack(1);
    threshold.store(kernel.real(kUnlisted));
    return loop(first, end, kLanes, {kernel.index(0)}, [&](Number tile, const Numbers &before) {
      const Number isFull = before[0] > ranking.capacity() - kLanes;
      onlyIf(isFull, [&] {
        list.fill(before[0], kernel.index(ranking.capacity()));
        threshold.store(list.keepBest(kernel.index(ranking.capacity()), list.slots, /*movesScores=*/true));
      });
      const Number count = lesser(end - tile, kLanes);
      score(tile, count);
      const Numbers start = {choose(isFull, kernel.index(ranking.kept), before[0])};
      return loop(kernel.index(0), count, 1, start, [&](Number row, const Numbers &listed) -> Numbers {
        const Number total = greater(kernel.real(kNoScore), (sums + row * kLanes).load(kLanes).sum()); // a NaN loses
        const Number isListed = total > threshold.load();
        onlyIf(isListed, [&] {
          (list.scores + listed[0]).store(total);
          (list.slots + listed[0]).store(slotOf(tile + row));
        });
        return {listed[0] + isListed.as(row.element())};
      });
    })[0];
  }

  /// Leaves a vector for each row, whose sum is its score.
  void score(Number first, Number count) const {
    repeat(count, [&](Number row) {
      const Pointer key = kernel.rowAt(kernel.pointers.keys, slotOf(first + row), kernel.index(0));
      kernel.forVectors(width, [&](Number column, int64_t lanes) {
        (keys + (row * width + column)).store((key + column).load(lanes));
      });
    });
    kernel.fill(sums, kLanes * kLanes, 0);
    repeat(kernel.index(headRuns), [&](Number run) {
      kernel.fill(products, kLanes * kLanes, 0);
      kernel.forRegisterTiles(count, [&](Number row, int64_t height) {
        addProducts(products + row * kLanes, height, queries + run * (width * kLanes), {keys + row * width, width, 1},
                    kernel.index(width));
      });
      repeat(count, [&](Number row) {
        const Number positive = greater((products + row * kLanes).load(kLanes), 0);
        (sums + row * kLanes)
            .store((sums + row * kLanes).load(kLanes) + positive * (weights + run * kLanes).load(kLanes));
      });
    });
  }

  Kernel<IndexScoresSpec> &kernel;
  const Ranking &ranking;
  Number token;
  Chunk chunk;
  List list;
  Pointer selection;
  int64_t width, headRuns;
  Pointer queries;        ///< [head run, column, head]
  Pointer weights;        ///< [head]
  Pointer keys;           ///< [row, column]
  Pointer products, sums; ///< [row, head of a run]
};

} // namespace

void emit(Kernel<IndexScoresSpec> &kernel) {
  const Ranking &ranking = kernel.spec.ranking;
  const Tokens tokens(kernel, ranking);
  const Number worker = kernel.block();
  repeat((tokens.count * tokens.splits + tokens.workers - 1 - worker) / tokens.workers, [&](Number turn) {
    const Number task = turn * tokens.workers + worker;
    const Number own = task / tokens.splits;
    const Number split = task % tokens.splits;
    const Rows rows(kernel, ranking, tokens.first + own, tokens.splits);
    const Number listStart = (worker - split) * ranking.capacity() + split * rows.listLength;
    Scorer(kernel, tokens.first + own, listStart).take(rows, split);
  });
}

void emit(Kernel<IndexMergeSpec> &kernel) {
  const Ranking &ranking = kernel.spec.ranking;
  const Tokens tokens(kernel, ranking);
  const Number token = tokens.first + kernel.block();
  const Rows rows(kernel, ranking, token, tokens.splits);
  onlyIf((rows.count > ranking.kept) & (rows.usedSplits > 1), [&] {
    List(kernel, kernel.block() * tokens.splits * ranking.capacity())
        .keepBest(rows.usedSplits * rows.listLength, kernel.ints(kernel.pointers.selection) + token * ranking.kept,
                  /*movesScores=*/false);
  });
}

} // namespace mlac::cpu
