#pragma once

#include "abi/Step.h"
#include "runtime/artifact/Plan.h"
#include "runtime/cache/PagePool.h"

#include <cstdint>
#include <span>

namespace mlac {

/// Which of a request's tokens need logits.
enum class Outputs : uint8_t { None, Last, All };

/// Tokens to append to a sequence.
struct Request {
  Sequence *sequence = nullptr;
  std::span<const int> tokens;
  Outputs outputs = Outputs::Last;
  Draw draw = {}; ///< for its last token. Any other output is greedy

  int size() const { return static_cast<int>(tokens.size()); }
  int outputCount() const { return outputs == Outputs::All ? size() : static_cast<int>(outputs == Outputs::Last); }
};

/// Lays out a step's arrays one after the other, so that one copy takes them to the device. Their addresses depend
/// only on the step's sizes, which lets a recorded step replay.
class StepBuilder {
public:
  static int64_t capacity(int maxTokens, int pages) {
    return int64_t{4 + kSequenceInts + kDrawInts} * maxTokens + pages;
  }

  /// `host` and `device` each have room for `capacity` ints.
  StepBuilder(int *host, const int *device) : host(host), device(device) {}

  /// The sequences must have their pages. Output rows follow the order of `requests`. The step's piece is all of the
  /// prompt chunks' pages.
  Step build(std::span<const Request> requests, const Decoding &decoding);
  std::span<const int> written() const { return {host, used}; }

private:
  static constexpr int kSequenceInts = sizeof(StepSequence) / sizeof(int), kDrawInts = sizeof(Draw) / sizeof(int);

  int *host;
  const int *device;
  size_t used = 0;
};

} // namespace mlac
