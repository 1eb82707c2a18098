#pragma once

#include <cstdint>

namespace mlac {

/// Whether an answer starts with reasoning.
enum class Reasoning : uint8_t {
  None,
  Optional, ///< where the model opens it
  Open      ///< by the prompt
};

} // namespace mlac
