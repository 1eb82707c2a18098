// How a linear multiplies many rows. It copies them to a panel on the stack, which each strip reads from end to end.
#pragma once

#include "codegen/cpu/Product.h"

#include <memory>

namespace mlac::cpu {

/// The rows of one of AMX's tiles.
constexpr int64_t kAmxRows = 16;

/// A panel is [run, row, word], for the `count` rows that it has.
class Panel {
public:
  virtual ~Panel() = default;

  /// The most that it takes.
  int64_t rows() const { return mostRows; }
  virtual void fill(Pointer input, Number row, Number count) = 0;
  /// Leaves 16 sums for each row, and may write as many as fill its last tile of `kAmxRows`.
  virtual void multiply(const Strip &strip, Number count, Pointer sums) = 0;
  /// Before and after the calls of `multiply`.
  virtual void open() {}
  virtual void close() {}

protected:
  /// With as many of the `wanted` rows as a tile has and the stack holds. A run of a row takes so many `words`.
  Panel(LinearKernel &kernel, int64_t runs, int64_t words, int64_t wanted);

  Pointer placeOf(Number run, Number row, Number count) const { return start + (run * count + row) * words; }
  void clear(Pointer sums, Number count) const;

  LinearKernel &kernel;
  const int64_t runs, words;

private:
  int64_t mostRows;
  Pointer start;
};

/// The fastest that the spec and the processor allow.
std::unique_ptr<Panel> createPanel(LinearKernel &kernel);
/// For a linear that takes bytes, or may round.
std::unique_ptr<Panel> createAmxPanel(LinearKernel &kernel);

} // namespace mlac::cpu
