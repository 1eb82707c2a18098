// The plan dialect: the launches of a step, and the memory that they use.
#pragma once

#include "dialects/model/Model.h"

#include "mlir/Interfaces/InferTypeOpInterface.h"

#include "dialects/PlanDialect.h.inc"
#include "dialects/PlanEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/PlanAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/PlanTypes.h.inc"
#define GET_OP_CLASSES
#include "dialects/PlanOps.h.inc"

namespace mlac::plan {

/// Buffers and packed weights start at multiples of this: a GPU's widest access pattern, and whole cache lines.
constexpr int64_t kAlignment = 256;

/// The symbols of a launch's `blocks`.
struct StepSizes {
  explicit StepSizes(mlir::MLIRContext *context);
  mlir::AffineMap leastOf(llvm::ArrayRef<mlir::AffineExpr> bounds) const;

  mlir::AffineExpr tokens, sequences, decodes, outputs, processors, piecePages, decodeRows;
};

/// The op that a pointer starts from, and how many bytes it lies past that.
std::pair<mlir::Operation *, int64_t> rootOf(mlir::Value pointer);

/// The launches that run as one grid: `op` itself, or those in a `plan.together`. Empty for other ops.
llvm::SmallVector<LaunchOp> partsOf(mlir::Operation *op);

/// Whether `later` must wait for `earlier`, since it reads what that writes or writes what that reads.
bool dependsOn(LaunchOp later, LaunchOp earlier);

} // namespace mlac::plan
