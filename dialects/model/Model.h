// The model dialect: what a language model computes in one step.
#pragma once

#include "dialects/model/Rules.h"
#include "support/Floats.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlac::model {
bool isActivation(mlir::Type type);
bool isWeight(mlir::Type type);
bool isTokenIds(mlir::Type type);
} // namespace mlac::model

#include "dialects/ModelDialect.h.inc"
#include "dialects/ModelEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/ModelAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/ModelTypes.h.inc"

#include "dialects/ModelInterfaces.h.inc"
#define GET_OP_CLASSES
#include "dialects/ModelOps.h.inc"

namespace mlac::model {

// The attributes of the module itself.
constexpr llvm::StringLiteral kOptionsName = "model.options";
constexpr llvm::StringLiteral kPassesName = "model.passes";          ///< the passes that have run
constexpr llvm::StringLiteral kMaxContextName = "model.max_context"; ///< the longest sequence that the model takes
constexpr llvm::StringLiteral kContextKeyName = "model.context_key"; ///< the config's key that shortens it, if any
constexpr llvm::StringLiteral kEndTokensName = "model.end_tokens";   ///< the ids that end an answer

/// The options of the module that is or holds `op`. Where it has none: CUDA, sm_80, and the flags' defaults.
/// In a host's graph, they are those of its CPU.
OptionsAttr optionsOf(mlir::Operation *op);

/// The name of the first checkpoint tensor that a weight comes from; empty for a constant.
llvm::StringRef sourceOf(mlir::Value weight);

/// The declaration of the cache that a history comes from.
CacheOp cacheOf(mlir::Value history);

/// Whether `op` is one of those that the compiler folds into the packed weights.
bool isWeightOp(mlir::Operation *op);

/// Whether `value` is the step's logits, or a rank's part of them.
bool isLogits(mlir::Value value);

/// Whether `routing`, which may be null, is for experts that lie in the host's memory.
bool isOffloaded(mlir::Value routing);

/// What `model.combine` and `model.wait` ask of their operands.
mlir::LogicalResult verifyCombination(mlir::Operation *op, mlir::Value slots, RoutingType routing,
                                      mlir::Value residual);

/// The values that `--arch` takes for a target.
llvm::SmallVector<llvm::StringRef> architecturesOf(Target target);

} // namespace mlac::model
