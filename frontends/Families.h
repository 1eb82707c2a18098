// The model families. Each writes its forward pass from its config.
#pragma once

#include "frontends/GraphBuilder.h"

namespace mlac {

constexpr int64_t kMaxLayers = 1024;

void buildDeepSeekV2(const Config &config, GraphBuilder &graph);
void buildDeepSeekV3(const Config &config, GraphBuilder &graph);

inline int64_t readMaxContext(const Config &config) { return config.integer("max_position_embeddings", 1, 1 << 30); }

} // namespace mlac
