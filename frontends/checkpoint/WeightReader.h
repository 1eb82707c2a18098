#pragma once

#include "frontends/checkpoint/Layouts.h"

#include <deque>
#include <mutex>

namespace mlac {

/// The hints of a layer that has settings of its own. It refuses a layer that mlac cannot read.
using LayerHints = std::function<std::optional<FormatHints>(const std::string &layer, Coding)>;

/// The weights of a checkpoint, whatever their format. Several threads may read at once.
///
/// With act-order, a group's columns lie scattered over a row. Kernels want them together, so such a weight is read
/// with its columns sorted by group, and its input must be permuted to match. The layer's `input_order` says how: it
/// reads like a tensor of the checkpoint, with one row of column numbers.
class WeightReader {
public:
  static constexpr std::string_view kInputOrder = "input_order";

  /// `common` is for each weight that `byLayer` has nothing for.
  WeightReader(std::unique_ptr<TensorStore> store, FormatHints common, LayerHints byLayer = {});

  std::string origin() const { return store->origin(); }
  const TensorStore &tensors() const { return *store; }
  bool contains(const std::string &name) const { return hasTensorsFor(CheckedTensors(*store), {name, 0, {}}); }
  /// Refuses a weight whose tensors are missing, or have another shape or an unsupported type.
  WeightFormat formatOf(const WeightName &weight) const;
  /// Refuses zeros where no model has them, as in a part of a file that was never written.
  void refuseZeroed(const WeightName &weight) const;
  /// For each column that `read` gives of this layer, the model's column. Empty where they are the same.
  std::vector<int> inputOrder(const WeightName &weight) const { return *recentOrder(weight); }

  /// The rows in their stored format.
  WeightRows read(const WeightName &weight, int64_t firstRow, int64_t rows) const;
  /// The rows' values, in the model's own order of columns.
  WeightRows readDecoded(const WeightName &weight, int64_t firstRow, int64_t rows) const;

private:
  using Order = std::shared_ptr<const std::vector<int>>;
  /// A matrix is read in many pieces, by several threads, and soon afterwards never again.
  struct RecentOrders {
    std::mutex mutex;
    std::deque<std::pair<std::string, Order>> byWeight;
  };

  Order recentOrder(const WeightName &weight) const;
  std::vector<int> sortByGroup(const WeightName &weight) const;
  /// Each column's group. Empty where the checkpoint does not say.
  std::vector<int> groupsOfColumns(const WeightName &weight) const;
  std::string groupIndexOf(const WeightName &weight) const;

  std::unique_ptr<TensorStore> store;
  HintSource hints;
  std::unique_ptr<RecentOrders> recent = std::make_unique<RecentOrders>();
};

} // namespace mlac
