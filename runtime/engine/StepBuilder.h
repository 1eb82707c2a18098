#pragma once

#include "abi/Step.h"
#include "runtime/artifact/Plan.h"
#include "runtime/cache/Sequence.h"

#include <cstdint>
#include <span>

namespace mlac {

/// Which of an append's tokens need logits.
enum class Outputs : uint8_t { None, Last, All };

/// Which of a plan's entry points a step runs.
enum class Entry : uint8_t { Model, Draft };

/// A token of a step, by its append and its place in that.
struct StepToken {
  int append = 0, token = 0;
};

/// Tokens to append to a sequence.
struct Append {
  const Sequence *sequence = nullptr; ///< it has the pages for them
  std::span<const int> tokens;
  Outputs outputs = Outputs::Last;
  std::span<const Draw> draws = {}; ///< for its last outputs. Any others are greedy
  StepToken firstState = {};        ///< for a draft: its tokens get the last step's states, from this one on

  int size() const { return static_cast<int>(tokens.size()); }
  int outputCount() const { return outputs == Outputs::All ? size() : static_cast<int>(outputs == Outputs::Last); }
};

/// Lays out a step's arrays one after the other, so that one copy takes them to the device. Their addresses depend
/// only on the step's sizes, which lets a recorded step replay.
class StepBuilder {
public:
  /// `pages` counts those of all groups.
  static int64_t capacity(int maxTokens, int64_t groups, int64_t pages) {
    return (3 + kDrawInts + groups * (1 + kSequenceInts)) * maxTokens + pages;
  }

  /// `host` and `device` each have room for `capacity` ints.
  StepBuilder(int *host, const int *device) : host(host), device(device) {}

  /// Output rows follow the order of `appends`. The step's piece is all of the prompt chunks' pages
  /// in the first group.
  Step build(std::span<const Append> appends, const Decoding &decoding, std::span<const CacheGroup> groups);
  std::span<const int> written() const { return {host, used}; }

  struct Rows {
    int first, count;
  };
  /// Where each append's tokens lie among the step's.
  const std::vector<Rows> &rows() const { return placed; }

private:
  static constexpr int kSequenceInts = sizeof(StepSequence) / sizeof(int), kDrawInts = sizeof(Draw) / sizeof(int);

  int *host;
  const int *device;
  size_t used = 0;
  std::vector<Rows> placed;
};

} // namespace mlac
