#pragma once

#include "passes/lowering/CudaVariants.h"
#include "passes/lowering/GraphLowering.h"
#include "passes/lowering/Sites.h"

namespace mlac {

/// Chooses among the templates in codegen/cuda/kernels, and gives them their specs and grids.
class CudaLowering final : public GraphLowering {
public:
  CudaLowering(model::GraphOp graph, Declarations &declarations)
      : GraphLowering(graph, declarations, shortChunksFor(graph)) {}

private:
  /// What a kernel for a linear needs to know of its matrix.
  struct Product {
    specs::WeightKind kind;
    mlir::Value weight, routing;
    mlir::Value inputScales = {}; ///< of an input of bytes
  };
  /// One token's attention for each split of the context, which waits to be merged.
  struct Partials {
    specs::Optional<specs::EvenSplits> splits;
    mlir::Value values, logSums;
    mlir::Attribute site;
  };
  /// An activation in FP8. An element of the view is two codes.
  struct RoundedRows {
    View codes;
    mlir::Value scales;
  };
  struct Schedule {
    mlir::Value tasks, splitUnits;
  };
  /// What all launches of one attention share.
  struct Attention {
    model::AttentionOp op;
    specs::AttentionShape shape;
    View query, cache;
  };

  mlir::LogicalResult lowerLinear(model::AnyLinear op) override;
  mlir::LogicalResult lowerRounding(model::ConvertOp op) override;
  mlir::LogicalResult lowerAttention(model::AttentionOp op) override;
  mlir::LogicalResult lowerExpandingAttention(model::ExpandingAttentionOp op) override;

  /// The tile for a site, and the site's description in a trial. Every layer asks, so the answers are kept.
  template <class Tile, class List> std::pair<Tile, mlir::Attribute> pick(const std::string &site, List listVariants) {
    const auto [entry, isNew] = picks.try_emplace(site);
    if (isNew) {
      const auto module = graph->getParentOfType<mlir::ModuleOp>();
      const std::vector<Tile> tiles = listVariants(tunedVariant(module, site));
      const auto [index, description] =
          pickVariant(module, site, llvm::map_to_vector(tiles, [](const Tile &tile) { return cuda::nameOf(tile); }));
      entry->second = {tiles[index], description};
    }
    return {std::get<Tile>(entry->second.first), entry->second.second};
  }

  void lowerMatvec(model::AnyLinear op);
  /// `gate` bounds the blocks of its launches, or is null.
  void lowerMatmul(model::AnyLinear op, const View &input, int64_t maxRows, mlir::AffineExpr gate);
  Call sumSplitsCall(model::AnyLinear op, const View &parts, int64_t splits, const LinearEnd &end);
  std::pair<cuda::ProductTile, mlir::Attribute> pickProductTile(const Product &product, int64_t maxRows);
  Call matmulCall(const Product &product, const std::pair<cuda::ProductTile, mlir::Attribute> &picked,
                  const View &input, const LinearEnd &end);
  void lowerRouter(model::AnyLinear op);

  static plan::ShortChunksAttr shortChunksFor(model::GraphOp graph);
  std::pair<specs::AttentionTile, mlir::Attribute> pickDecodeTile(const specs::AttentionShape &shape);
  Call attentionCall(const Attention &attention, specs::AttentionSpec spec, Operands<specs::AttentionSpec> operands);
  Partials attendOneToken(const Attention &attention);
  void mergeOneToken(const Attention &attention, const Partials &partials, const View &output);
  Schedule scheduleOf(const specs::ScheduleSpec &spec, mlir::AffineExpr rows);
  void attendDecodes(const Attention &attention, specs::Decodes decodes, const View &output);
  void attendToLists(const Attention &attention, const View &output);
  std::pair<Call, View> decodePiece(mlir::Value history, int64_t pages);
  void shapePromptGrid(Call &call, const specs::AttentionSpec &spec) const;

  llvm::DenseMap<mlir::Value, Partials> unmerged;
  llvm::DenseMap<mlir::Value, RoundedRows> rounded;
  llvm::DenseSet<mlir::Value> settledTables; ///< of experts' tiles, which a launched product has waited for
  llvm::DenseMap<mlir::Attribute, Schedule> schedules;
  llvm::StringMap<std::pair<std::variant<specs::MatvecTile, cuda::ProductTile, specs::AttentionTile>, mlir::Attribute>>
      picks;
};

} // namespace mlac
