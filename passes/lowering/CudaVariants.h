// The tiles that tuning may choose among. In each list, the first is the one that follows from the shapes alone.
// A list also has the tile named `tuned` if that can run, so that a stored tuning outlives changes to the others.
#pragma once

#include "passes/lowering/HopperTiles.h"

#include <variant>

namespace mlac::cuda {

using ProductTile = std::variant<MatmulTile, HopperTile>;

std::vector<MatvecTile> matvecVariants(const model::Linear &linear, int64_t maxTokens, const Architecture &gpu,
                                       const std::string &tuned);
std::vector<ProductTile> productVariants(const ProductShape &product, const Architecture &gpu,
                                         const std::string &tuned);
/// The shape must have a portable tile.
std::vector<AttentionTile> decodeVariants(const AttentionShape &shape, AttentionUse use, int64_t maxRows,
                                          const Architecture &gpu, const std::string &tuned);

// Tuning files hold the names below, so a name must keep its meaning.

std::string nameOf(const MatvecTile &tile);
std::string nameOf(const ProductTile &tile);
std::string nameOf(const AttentionTile &tile);

/// Such as "2048x2816 int4/64, 8 of 66 experts".
std::string nameOfMatrices(model::Tensor weight, model::RoutingType routing);
std::string nameOf(const AttentionShape &shape);

} // namespace mlac::cuda
