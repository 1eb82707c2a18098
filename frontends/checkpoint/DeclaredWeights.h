// Between a module's `model.weight` declarations and a checkpoint.
#pragma once

#include "dialects/model/Shapes.h"
#include "frontends/checkpoint/WeightReader.h"

namespace mlac {

/// `pattern` with its * replaced by `index`.
std::string nameInStack(llvm::StringRef pattern, int64_t index);

/// Matrix `index` of the weight that is declared as `name`.
WeightName weightNamed(llvm::StringRef name, model::Tensor type, int64_t index);

/// Visits each matrix of a stack, or the one matrix or vector.
void forEachMatrix(model::WeightOp weight, llvm::function_ref<void(const WeightName &, int64_t index)> visit);

/// Whether each matrix of `weight` has its columns in the order of the layer that `other` belongs to. An empty `other`
/// stands for the model's own order.
bool haveSameOrder(const WeightReader &weights, model::WeightOp weight, llvm::StringRef other);

/// Refuses a checkpoint that lacks a declared weight, has it zeroed, or stores it in a way that the declaration would
/// misread. A table of experts must name only those that its layer's router has.
void checkDeclaredWeights(mlir::ModuleOp module, const WeightReader &weights);
void checkDeclaredWeight(model::WeightOp weight, const WeightReader &weights);

/// A random checkpoint that fits the declarations.
WeightReader drawRandomWeights(mlir::ModuleOp module, uint64_t seed);

} // namespace mlac
