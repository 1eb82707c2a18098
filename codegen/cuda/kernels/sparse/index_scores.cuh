// The indexer's scores, and each worker's share of the ranking. A score is the sum over the heads of
// weight * relu(query . key).
#pragma once

#include "sparse/hopper_index_scores.cuh"
#include "sparse/mma_index_scores.cuh"

namespace mlac {

template <const auto &S> using IndexScores = Pick<S.usesWgmma, HopperIndexScores<S>, MmaIndexScores<S>>;

} // namespace mlac
