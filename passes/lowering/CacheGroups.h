#pragma once

#include "abi/CacheSpecs.h"
#include "dialects/model/Model.h"

namespace mlac {

/// Puts the caches of one policy into a group, in which they lie side by side and share their pages.
class CacheGroups {
public:
  struct Place {
    int64_t group, window, tokensPerRow;
    int64_t offset, bytes; ///< within one row of the group
    mlir::Type element;
    int64_t headStride; ///< in elements
    specs::Optional<specs::RowCodes> codes;
  };

  /// Places the caches that the module's graphs append to. Reports a policy that no op can serve.
  mlir::LogicalResult assign(mlir::ModuleOp module);
  const Place &placeOf(model::AppendOp op) const { return places.at(op.getCacheAttr()); }

private:
  llvm::DenseMap<mlir::Attribute, Place> places;
};

} // namespace mlac
