#pragma once

#include <cstdint>
#include <span>

namespace mlac {

/// Which tokens may come next in one sequence. It is for one thread at a time.
class Constraint {
public:
  virtual ~Constraint() = default;

  /// Sets bit `t % 32` of word `t / 32` for each token t that may come next, and clears all others. Returns false, and
  /// may leave the mask as it is, where every token may.
  virtual bool fillMask(std::span<uint32_t> mask) = 0;
  /// Moves past the token. Returns false, and stays, where it may not come next.
  virtual bool accept(int token) = 0;
  /// Takes back the last `count` tokens that were accepted.
  virtual void rollBack(int count) = 0;
};

} // namespace mlac
