#pragma once

#include "passes/lowering/CudaVariants.h"
#include "passes/lowering/GraphLowering.h"
#include "passes/tuning/Sites.h"

namespace mlac {

/// Chooses among the templates in codegen/cuda/kernels, and gives them their constants and grids.
class CudaLowering final : public GraphLowering {
public:
  using GraphLowering::GraphLowering;

private:
  /// An attention's results for each split of the context, which wait to be merged.
  struct Partials {
    Constants splitting;
    mlir::Value values, logSums;
    mlir::Attribute site;
  };

  void shapeRowGrid(Call &call, mlir::AffineExpr rows, model::Tensor type, int64_t lanes) override;
  void shapeDecisionGrid(Call &call, mlir::AffineExpr rows) override;
  mlir::LogicalResult lowerLinear(model::AnyLinear op) override;
  mlir::LogicalResult lowerAttention(model::AttentionOp op) override;
  mlir::LogicalResult lowerExpandingAttention(model::ExpandingAttentionOp op) override;

  /// What a kernel for a linear needs to know of its matrix.
  struct Product {
    llvm::StringRef opName;
    mlir::Value weight, routing;
  };

  /// The tile for a site, and the site's description in a trial. Every layer asks, so the answers are kept.
  template <class Tile> std::pair<Tile, mlir::Attribute> pick(const std::string &site, const std::vector<Tile> &tiles) {
    const auto [entry, isNew] = picks.try_emplace(site);
    if (isNew)
      entry->second = pickVariant(graph->getParentOfType<mlir::ModuleOp>(), site, tiles.size(),
                                  [&](size_t index) { return cuda::nameOf(tiles[index]); });
    return {tiles[entry->second.first], entry->second.second};
  }

  void describeWeights(Call &call, const Product &product);
  void describeNorm(Call &call, model::AnyLinear op);
  void lowerMatvec(model::AnyLinear op);
  Call matmulCall(const Product &product, const View &input, int64_t maxRows);
  void lowerRouter(model::AnyLinear op);

  Partials attendDecodes(model::AttentionOp op, const cuda::AttentionShape &shape, const View &query);
  void mergePartials(model::AttentionOp op, const Partials &partials, const View &output);
  Call promptCall(const cuda::AttentionShape &shape, int64_t cachedHeads);

  const bool isHopper = model::optionsOf(graph).getArch() == "sm_90";
  llvm::DenseMap<mlir::Value, Partials> unmerged;
  llvm::StringMap<std::pair<size_t, mlir::Attribute>> picks;
};

} // namespace mlac
