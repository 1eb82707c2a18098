#include "passes/model/sharding/Cuts.h"

#include "dialects/model/Linear.h"
#include "support/Arithmetic.h"

#include <numeric>

using namespace mlir;
using namespace mlac::model;

namespace mlac::sharding {
namespace {

/// Rows that start at multiples of this let kernels use their widest loads.
constexpr int64_t kAligned = 8;

const TileRule &ruleOf(OptionsAttr options) {
  return options.getTarget() == Target::Cuda ? marlinRule() : cpuTileRule();
}

/// The fewest items of `width` that make each of `units`, and then one item.
Units inItemsOf(int64_t width, ArrayRef<int64_t> units) {
  Units items = llvm::map_to_vector(units, [&](int64_t unit) { return std::lcm(unit, width) / width; });
  items.push_back(1);
  return items;
}

} // namespace

Units columnUnits(Tensor weight, OptionsAttr options) {
  const TileRule &rule = ruleOf(options);
  // `quantise-weights` comes later, and likes groups of 64 or 32.
  if (!weight.isQuantised())
    return options.getQuantise() ? Units{std::lcm(rule.columnMultiple, 64), 64, 32, kAligned, 1} : Units{kAligned, 1};
  // A share of the only group is a group itself, and one of FP8 or FP4 must be a multiple of 16.
  if (weight.groups() == 1)
    return {rule.columnMultiple, 32, 16};
  const int64_t tile = std::lcm(rule.columnMultiple, weight.group());
  return TileRule::takesGroupOf(weight) ? Units{tile, weight.group()} : Units{weight.group()};
}

Units rowUnits(Tensor weight, OptionsAttr options) {
  return weight.isQuantised() ? Units{ruleOf(options).rowMultiple, kAligned, 1} : Units{kAligned, 1};
}

Cut cutEvenly(int64_t length, ArrayRef<int64_t> units, int64_t ranks) {
  const int64_t unit = *llvm::find_if(units, [&](int64_t each) { return divideUp(length, each) >= ranks; });
  const int64_t count = divideUp(length, unit);
  Cut cut;
  for (int64_t rank = 0, first = 0; rank < ranks; ++rank, first += cut.sizes.back()) {
    cut.firsts.push_back(first);
    cut.sizes.push_back(std::min(unit * divideUp(count - rank, ranks), length - first));
  }
  return cut;
}

Cut cutHeads(int64_t heads, int64_t cachedHeads, int64_t width, ArrayRef<int64_t> units, int64_t ranks) {
  const int64_t groupHeads = heads / cachedHeads;
  if (cachedHeads >= ranks)
    return cutEvenly(cachedHeads, inItemsOf(groupHeads * width, units), ranks).times(groupHeads);
  Cut cut;
  for (const int64_t group : llvm::seq(cachedHeads)) {
    const Cut within = cutEvenly(groupHeads, inItemsOf(width, units), divideUp(ranks - group, cachedHeads));
    for (const int64_t first : within.firsts)
      cut.firsts.push_back(group * groupHeads + first);
    llvm::append_range(cut.sizes, within.sizes);
  }
  return cut;
}

} // namespace mlac::sharding
