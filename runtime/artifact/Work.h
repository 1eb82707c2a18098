// What a kernel must read, write and compute, so that a profile can set its time against the device's limits.
#pragma once

#include "abi/Step.h"

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace mlac {

/// The rows that a kernel works on. The first four are those of RowSpace. Singles and short chunks are the decodes.
enum class WorkRows : uint8_t { Tokens, Outputs, Decodes, Piece, Prompts, Singles, ShortChunks };
constexpr std::array<std::string_view, 7> kWorkRowsNames = {"tokens",  "outputs", "decodes",     "piece",
                                                            "prompts", "singles", "short_chunks"};

/// What the result needs, whatever the kernel pads or reads twice. An operation is a product's multiply or add.
struct Cost {
  double bytes = 0, operations = 0;

  Cost &operator+=(const Cost &other) { return *this = {bytes + other.bytes, operations + other.operations}; }
};

/// The weights are counted apart, since a launch may pick among them.
struct Work {
  std::string op; ///< of the model dialect, such as "model.linear"
  WorkRows rows = WorkRows::Tokens;
  int64_t rowBytes = 0, rowOperations = 0;
  int64_t keyBytes = 0;       ///< of attention, for each cached token
  int64_t pairOperations = 0; ///< of attention, for each token and each key that it sees
  int64_t window = 0;         ///< of attention: the keys that a token sees at most. 0 is all

  /// `sequences` is the host's copy of the first group's list.
  Cost costIn(const Step &step, std::span<const StepSequence> sequences) const;
};

} // namespace mlac
