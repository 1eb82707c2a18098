// Choosing experts, and sorting the choices by expert. Both are short, so they are scalar.
#include "codegen/cpu/KernelBuilder.h"

#include <limits>

using namespace mlir;
using namespace mlac::specs;

namespace mlac::cpu {
namespace {

/// The rank of what is out of the running. Every other rank is finite, so a choice is always valid.
constexpr double kOut = -std::numeric_limits<double>::infinity();
constexpr double kLowestRank = -1e30;

/// The index and the rank of the best of `count`, the lowest of equals, which then leaves the running.
Numbers takeBest(KernelBuilder &kernel, Pointer ranks, int64_t count) {
  Numbers best = loop(kernel.index(0), kernel.index(count), 1, {kernel.index(0), kernel.real(kOut)},
                      [&](Number index, const Numbers &sofar) -> Numbers {
                        const Number rank = (ranks + index).load();
                        return {choose(rank > sofar[1], index, sofar[0]), greater(sofar[1], rank)};
                      });
  (ranks + best[0]).store(kernel.real(kOut));
  return best;
}

void computeScores(Kernel<RouteSpec> &kernel, const RoutingRule &rule, Pointer scores) {
  const int64_t experts = rule.experts;
  const Pointer logits = kernel.rowOf(kernel.pointers.logits, kernel.block(), kernel.index(0));
  if (rule.score != ExpertScore::Softmax) {
    kernel.forVectors(experts, [&](Number expert, int64_t lanes) {
      const Number values = (logits + expert).load(lanes);
      (scores + expert).store(rule.score == ExpertScore::Sigmoid ? sigmoid(values) : squareRoot(softplus(values)));
    });
    return;
  }
  const Number top = loop(
      kernel.index(0), kernel.index(experts), 1, {kernel.real(kOut)},
      [&](Number expert, const Numbers &sofar) -> Numbers { return {greater(sofar[0], (logits + expert).load())}; })[0];
  const auto weightsAt = [&](Number expert, int64_t lanes) -> Numbers {
    return {exponential((logits + expert).load(lanes) - top)};
  };
  const Number total = kernel.sumVectors(experts, 1, weightsAt)[0];
  kernel.forVectors(
      experts, [&](Number expert, int64_t lanes) { (scores + expert).store(weightsAt(expert, lanes)[0] / total); });
}

void dropGroups(KernelBuilder &kernel, const RoutingRule &rule, Pointer ranks) {
  const Type f32 = kernel.builder.getF32Type();
  const int64_t groups = rule.groups;
  const int64_t size = rule.experts / groups;
  const Pointer members = kernel.stackArray(f32, size);
  const Pointer groupRanks = kernel.stackArray(f32, groups);
  repeat(kernel.index(groups), [&](Number group) {
    repeat(kernel.index(size),
           [&](Number member) { (members + member).store((ranks + (group * size + member)).load()); });
    (groupRanks + group)
        .store(loop(
            kernel.index(0), kernel.index(rule.groupTop), 1, {kernel.real(0)},
            [&](Number, const Numbers &sum) -> Numbers { return {sum[0] + takeBest(kernel, members, size)[1]}; })[0]);
  });
  // The groups that are still in the running after this are the ones that lost.
  repeat(kernel.index(rule.keptGroups), [&](Number) { takeBest(kernel, groupRanks, groups); });
  repeat(kernel.index(groups * size), [&](Number expert) {
    onlyIf((groupRanks + expert / size).load() > kOut, [&] { (ranks + expert).store(kernel.real(kOut)); });
  });
}

/// The bounds are for an edited dump, in which any weight may stand as the table.
Number lookUp(Kernel<RouteSpec> &kernel, const RoutingRule &rule, Number column) {
  const Number tokenId = (kernel.parameterArray(offsetof(KernelParameters, step.tokenIds)) + kernel.block()).load();
  const Number expert =
      (kernel.floats(kernel.pointers.table) + (lesser(tokenId, rule.tableRows - 1) * rule.chosen + column)).load();
  return lesser(greater(expert.like(0), expert), rule.experts - 1).as(column.element());
}

} // namespace

void emit(Kernel<RouteSpec> &kernel) {
  const RoutingRule &rule = kernel.spec.rule;
  const int64_t experts = rule.experts;
  const int64_t shared = rule.shared;
  const int64_t slots = shared + rule.chosen;
  const Pointer scores = kernel.stackArray(kernel.builder.getF32Type(), experts);
  const Pointer ranks = kernel.stackArray(kernel.builder.getF32Type(), experts);
  computeScores(kernel, rule, scores);
  kernel.forVectors(experts, [&](Number expert, int64_t lanes) {
    Number rank = (scores + expert).load(lanes);
    if (rule.hasBias)
      rank = rank + (kernel.floats(kernel.pointers.rankBias) + expert).load(lanes);
    (ranks + expert).store(greater(rank.like(kLowestRank), rank)); // in this order, a NaN loses
  });
  if (rule.keptGroups < rule.groups)
    dropGroups(kernel, rule, ranks);

  const Pointer slotExperts = kernel.ints(kernel.pointers.slotExperts) + kernel.block() * slots;
  const Pointer slotWeights = kernel.floats(kernel.pointers.slotWeights) + kernel.block() * slots;
  const Number total = loop(kernel.index(shared), kernel.index(slots), 1, {kernel.real(1e-20)},
                            [&](Number slot, const Numbers &sum) -> Numbers {
                              const Number expert = rule.tableRows > 0 ? lookUp(kernel, rule, slot - shared)
                                                                       : takeBest(kernel, ranks, experts)[0];
                              (slotExperts + slot).store(expert);
                              return {sum[0] + (scores + expert).load()};
                            })[0];
  // A logit that overflowed must reach the model's own, even if its expert lost.
  const Pointer logits = kernel.rowOf(kernel.pointers.logits, kernel.block(), kernel.index(0));
  const Number factor =
      kernel.real(rule.scale) / (rule.normalise ? total : kernel.real(1)) + kernel.zeroIfFinite(logits, experts);
  repeat(kernel.index(slots - shared), [&](Number chosen) {
    (slotWeights + shared + chosen).store((scores + (slotExperts + shared + chosen).load()).load() * factor);
  });
  repeat(kernel.index(shared), [&](Number slot) {
    (slotExperts + slot).store(slot + experts);
    (slotWeights + slot).store(kernel.real(1));
  });
}

void emit(Kernel<SortSpec> &kernel) {
  const int64_t experts = kernel.spec.experts;
  const int64_t tileRows = kernel.spec.tileRows;
  const Number matrices = kernel.index(experts + kernel.spec.shared);
  const Number pairs = kernel.parameter(offsetof(KernelParameters, step.tokens)) * kernel.spec.slots;
  const Pointer slotExperts = kernel.ints(kernel.pointers.slotExperts);
  const auto writeTile = [&](Number index, Number matrix, Number first, Number count) {
    const Pointer tile = kernel.ints(kernel.pointers.tiles) + index * (sizeof(ExpertTile) / sizeof(int));
    tile.store(matrix);
    (tile + 1).store(first);
    (tile + 2).store(count);
  };

  // First each expert's count, and then where its next pair goes.
  const Pointer cursors = kernel.stackArray(kernel.builder.getI32Type(), experts + kernel.spec.shared);
  const auto advance = [&](Number pair) {
    const Pointer cursor = cursors + (slotExperts + pair).load();
    const Number before = cursor.load();
    cursor.store(before + 1);
    return before;
  };
  const Number zero = kernel.index(0);
  repeat(matrices, [&](Number matrix) { (cursors + matrix).store(zero); });
  repeat(pairs, advance);
  const Numbers totals =
      loop(zero, matrices, 1, {zero, zero, zero}, [&](Number matrix, const Numbers &sofar) -> Numbers {
        const Number firstPair = sofar[0];
        const Number firstTile = sofar[1];
        const Number count = (cursors + matrix).load();
        Number tiles = (count + (tileRows - 1)) / tileRows;
        if (kernel.spec.pool.exists)
          tiles = choose(equals((kernel.ints(kernel.pointers.places) + matrix).load(), kNotHeld), tiles, zero);
        (cursors + matrix).store(firstPair);
        repeat(tiles, [&](Number tile) {
          writeTile(firstTile + tile + 1, matrix, firstPair + tile * tileRows,
                    lesser(count - tile * tileRows, tileRows));
        });
        return {firstPair + count, firstTile + tiles, sofar[2] + choose(matrix < experts, lesser(count, 1), zero)};
      });
  writeTile(zero, totals[2], zero, totals[1]);
  repeat(pairs, [&](Number pair) { (kernel.ints(kernel.pointers.order) + advance(pair)).store(pair); });
}

} // namespace mlac::cpu
