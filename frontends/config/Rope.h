#pragma once

#include "frontends/config/Config.h"

namespace mlac {

struct RopeSettings {
  std::vector<float> frequencies; ///< radians for each position, for each pair
  float amplitude = 1;            ///< multiplies cosine and sine
  double scoreFactor = 1;         ///< what DeepSeek's YaRN multiplies the softmax scale by
  /// The `original_max_position_embeddings`, if the model changes its frequencies beyond that.
  std::optional<int64_t> validContext;

  /// Turns back what these frequencies have turned.
  RopeSettings reversed() const;
};

/// The `max_position_embeddings`, or more where YaRN has been added to a config to stretch just that.
int64_t readMaxContext(const Config &config);

/// Reads `rope_theta` and the scaling, in the older spelling (`rope_scaling`) or the newer (`rope_parameters`).
RopeSettings readRope(const Config &config, int64_t width, int64_t maxContext);

/// V4's two, of which only the one for layers with compressed rows is scaled.
struct RopePair {
  RopeSettings near, far;
};
RopePair readRopePair(const Config &config, int64_t width);

} // namespace mlac
