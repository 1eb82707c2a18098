// The fewest ranks on which a model fits.
#pragma once

#include "dialects/model/Model.h"
#include "runtime/artifact/Plan.h"

#include "mlir/IR/OwningOpRef.h"

#include <optional>

namespace mlac {

/// A model on some number of ranks.
struct Footprint {
  int64_t ranks = 0;
  int64_t neededBytes = 0; ///< on each
  int64_t cacheTokens = 0; ///< what the weights and the scratch memory leave room for
};

struct Fit {
  int64_t gpuBytes = 0;            ///< what each GPU has
  Footprint fewest;                ///< the fewest ranks that fit, or else the most that the model takes
  std::optional<Footprint> chosen; ///< those of --tp, if it is given

  bool holds(const Footprint &footprint) const { return footprint.neededBytes <= gpuBytes; }
};

/// The plan that other options would give the frontend's module. Nothing where a pass fails.
std::optional<Plan> planWith(mlir::ModuleOp unsharded, model::OptionsAttr options);
/// The same with its draft.
std::optional<Plan> wholePlanWith(mlir::ModuleOp unsharded, model::OptionsAttr options);

/// For a short conversation.
int64_t shortCacheBytes(const Plan &plan);

/// The working memory of a decoding batch, which is the least that a server should have.
int64_t batchScratchBytes(const Plan &plan);

/// Refuses a module that is past the point at which it could be sharded.
mlir::OwningOpRef<mlir::ModuleOp> copyForFitting(mlir::ModuleOp module);

/// Plans the model for a few numbers of ranks. Each needs room for its weights, for the scratch memory of a decoding
/// batch, and for `cacheBytes` or else the cache of a short conversation. `hasChosenRanks` tells --tp 1 from no --tp.
Fit fitRanks(mlir::ModuleOp unsharded, int64_t gpuBytes, std::optional<int64_t> cacheBytes, bool hasChosenRanks);

} // namespace mlac
