#pragma once

#include "frontends/checkpoint/TensorStore.h"
#include "frontends/checkpoint/Weight.h"

#include <functional>
#include <unordered_map>

namespace mlac {

/// A checkpoint of random weights, in the formats of a real one. Each element is a hash of the seed, the tensor's
/// name and its position, so nothing is kept and the order of reading does not matter.
///
/// Linears keep the size of their input and have no preferred direction, and the embedding dominates the residual
/// stream. So activations stay finite, and routers see the token rather than a common drift.
class RandomTensors final : public TensorStore {
public:
  explicit RandomTensors(uint64_t seed) : seed(seed) {}

  /// `isTable` marks an embedding, whose rows are used as they are.
  void add(const WeightName &weight, WeightFormat format, bool isTable);

  /// Gives each row of `table` different ones among `experts`.
  void addExpertTable(const WeightName &table, int64_t experts);

  /// Scatters the groups of a 4-bit weight over its columns. Weights with the same `orderName` get the same order.
  void addActOrder(const WeightName &weight, int64_t group, const std::string &orderName);

  std::string origin() const override { return "the random weights"; }
  const StoredTensor *find(const std::string &name) const override;
  void read(const std::string &name, const Window &window, void *to) const override;

private:
  struct Entry {
    StoredTensor tensor;
    std::function<void(const Window &, void *to)> fill;
  };
  /// Each element is `fromBits` of 32 random bits.
  template <class FromBits> void addCodes(const std::string &name, StoredTensor tensor, FromBits fromBits);
  /// Uniform within `spread` of `mean`.
  void addFloats(const std::string &name, std::vector<int64_t> shape, FloatKind element, float mean, float spread);
  void addFp4(const WeightName &weight, WeightFormat format, float deviation);
  uint64_t keyOf(const std::string &name) const;

  uint64_t seed;
  std::unordered_map<std::string, Entry> tensors;
};

} // namespace mlac
