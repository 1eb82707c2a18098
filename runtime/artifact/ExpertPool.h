#pragma once

#include <cstdint>
#include <vector>

namespace mlac {

/// One of an expert's matrices.
struct ExpertMatrix {
  int kernel = 0, blocks = 0; ///< that repack it for the GPU
  int64_t hostBytes = 0, gpuBytes = 0;

  bool operator==(const ExpertMatrix &) const = default;
};

/// The offloaded layers whose experts have the same shapes, and so can take each other's places on the GPU.
/// Its experts are numbered layer by layer.
struct ExpertPool {
  int layerExperts = 0, picks = 0;
  std::vector<ExpertMatrix> matrices;
  /// For each layer, where its stack of each matrix starts among the host's weights.
  std::vector<std::vector<int64_t>> layers;

  int experts() const { return layerExperts * static_cast<int>(layers.size()); }
  /// Of one expert.
  int64_t hostBytes() const { return sumOf(&ExpertMatrix::hostBytes); }
  int64_t gpuBytes() const { return sumOf(&ExpertMatrix::gpuBytes); }

private:
  int64_t sumOf(int64_t ExpertMatrix::*bytes) const {
    int64_t sum = 0;
    for (const ExpertMatrix &matrix : matrices)
      sum += matrix.*bytes;
    return sum;
  }
};

/// The experts that a GPU holds of a pool, for a share from 0 to 1.
inline int seatsOf(const ExpertPool &pool, double share) { return static_cast<int>(share * pool.experts() + 1e-6); }

struct ExpertLayer {
  int pool = 0, layer = 0;
};

} // namespace mlac
