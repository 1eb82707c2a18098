// A step on its way from rank 0 to the others. All hosts run the same code, so numbers go as they lie in memory.
#pragma once

#include "runtime/engine/StepBuilder.h"

#include <vector>

namespace mlac {

std::vector<std::byte> encodeStep(std::span<const Append> appends, bool isProfiled, Entry entry = Entry::Model);

/// Rank 0's appends, with copies of their sequences. So only rank 0 keeps track of the cache's pages.
/// They have no draws, since nobody reads the other ranks' choices.
class DecodedStep {
public:
  explicit DecodedStep(std::span<const std::byte> message);
  DecodedStep(const DecodedStep &) = delete;
  DecodedStep &operator=(const DecodedStep &) = delete;
  ~DecodedStep() = default;

  std::span<const Append> appends() const { return decoded; }
  bool isProfiled() const { return profiled; }
  Entry entry() const { return entered; }

private:
  bool profiled = false;
  Entry entered = Entry::Model;
  std::vector<Sequence> sequences;
  std::vector<std::vector<int>> tokens;
  std::vector<Append> decoded;
};

} // namespace mlac
