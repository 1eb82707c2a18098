#pragma once

#include "dialects/model/Model.h"

namespace mlac {

/// Makes a model's graph fit for tuning, where only its kernels matter.
///
/// A block is what adds one branch to the residual stream. Each block goes that has the same shapes as an earlier one,
/// and the same predecessor, so that a model of any depth fits one GPU and each kernel keeps its neighbours. Routers
/// then read the embeddings, so that no variant's rounding can tip a choice between experts. Attention gets
/// sharper, since with random weights it would average its values to almost nothing.
void shortenModel(mlir::ModuleOp module);

} // namespace mlac
