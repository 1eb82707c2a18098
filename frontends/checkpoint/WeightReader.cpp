#include "frontends/checkpoint/WeightReader.h"

#include "frontends/checkpoint/ZeroedTensors.h"
#include "support/Arithmetic.h"
#include "support/Error.h"

#include <algorithm>
#include <numeric>

namespace mlac {
namespace {

bool isInputOrder(const WeightName &weight) { return weight.name == weight.sibling(WeightReader::kInputOrder); }

bool fillsEachGroup(const std::vector<int> &groupsOfColumns, int64_t group) {
  const int64_t columns = std::ssize(groupsOfColumns);
  std::vector<int64_t> room(divideUp(columns, group), group);
  room.back() -= roundUp(columns, group) - columns;
  return std::ranges::all_of(groupsOfColumns,
                             [&](int index) { return index >= 0 && index < std::ssize(room) && --room[index] >= 0; });
}

} // namespace

WeightReader::WeightReader(std::unique_ptr<TensorStore> store, FormatHints common, LayerHints byLayer)
    : store(std::move(store)), hints([common, byLayer = std::move(byLayer)](const WeightName &weight, Coding coding) {
        return byLayer ? byLayer(weight.layer(), coding).value_or(common) : common;
      }) {}

std::string WeightReader::groupIndexOf(const WeightName &weight) const {
  return weight.sibling(store->find(weight.sibling("weight_packed")) ? "weight_g_idx" : "g_idx");
}

std::vector<int> WeightReader::groupsOfColumns(const WeightName &weight) const {
  const CheckedTensors tensors(*store);
  const std::string name = groupIndexOf(weight);
  if (!weight.columns || !tensors.find(name))
    return {};
  tensors.requireWords(name, {*weight.columns});
  std::vector<int> groups = tensors.read<int>(name, {0, *weight.columns, 0, 1});
  // compressed-tensors starts with -1 everywhere, and may save that.
  if (std::ranges::count(groups, -1) == std::ssize(groups))
    groups.clear();
  return groups;
}

std::vector<int> WeightReader::sortByGroup(const WeightName &weight) const {
  const std::vector<int> groups = groupsOfColumns(weight);
  if (std::ranges::is_sorted(groups))
    return {};
  std::vector<int> order(groups.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int column) { return std::pair(groups[column], column); });
  return order;
}

WeightReader::Order WeightReader::recentOrder(const WeightName &weight) const {
  constexpr size_t kKept = 64; // a gate and an up for each packing thread
  std::unique_lock lock(recent->mutex);
  for (const auto &[name, order] : recent->byWeight)
    if (name == weight.name)
      return order;
  lock.unlock();
  Order order = std::make_shared<std::vector<int>>(sortByGroup(weight));
  lock.lock();
  recent->byWeight.emplace_front(weight.name, order);
  recent->byWeight.resize(std::min(recent->byWeight.size(), kKept));
  return order;
}

WeightFormat WeightReader::formatOf(const WeightName &weight) const {
  if (isInputOrder(weight))
    return {FloatKind::F32};
  const CheckedTensors tensors(*store);
  const WeightFormat format = findWeight(tensors, weight, hints)->format();
  if (format.group != 0 && format.group < weight.columns && format.coding == Coding::Int4 &&
      hints(weight, format.coding).hasActOrder)
    tensors.require(groupIndexOf(weight), {weight.columns.value_or(1)});
  if (format.group != 0)
    if (const std::vector<int> groups = groupsOfColumns(weight);
        !groups.empty() && !fillsEachGroup(groups, format.group))
      tensors.reject(groupIndexOf(weight), concat("does not put ", format.group, " inputs into each group"));
  return format;
}

void WeightReader::refuseZeroed(const WeightName &weight) const {
  if (isInputOrder(weight))
    return;
  const CheckedTensors tensors(*store);
  refuseZeroedTensors(tensors, weight, findWeight(tensors, weight, hints)->scalesName(),
                      [&](int64_t firstRow, int64_t rows) { return read(weight, firstRow, rows); });
}

WeightRows WeightReader::read(const WeightName &weight, int64_t firstRow, int64_t rows) const {
  const std::vector<int> order = inputOrder(weight);
  if (isInputOrder(weight)) {
    WeightRows result(rows, weight.columns.value_or(1), 0);
    for (int64_t i = 0; i < std::ssize(result.values); ++i)
      result.values[i] = static_cast<float>(order.empty() ? i % result.columns : order[i % result.columns]);
    return result;
  }
  const CheckedTensors tensors(*store);
  WeightRows result = findWeight(tensors, weight, hints)->read(firstRow, rows);
  if (!order.empty() && result.group != 0) {
    const std::vector<uint8_t> scattered = result.codes;
    for (int64_t start = 0; start < std::ssize(scattered); start += result.columns)
      std::ranges::transform(order, &result.codes[start], [&](int column) { return scattered[start + column]; });
  }
  return result;
}

WeightRows WeightReader::readDecoded(const WeightName &weight, int64_t firstRow, int64_t rows) const {
  WeightRows stored = read(weight, firstRow, rows);
  if (stored.group == 0)
    return stored;
  WeightRows result = stored.decoded();
  if (const std::vector<int> order = inputOrder(weight); !order.empty()) {
    const std::vector<float> sorted = result.values;
    for (int64_t start = 0; start < std::ssize(sorted); start += result.columns)
      for (int64_t i = 0; i < result.columns; ++i)
        result.values[start + order[i]] = sorted[start + i];
  }
  return result;
}

} // namespace mlac
