// The rows of a cache, whether they are floats or the codes of abi/CacheSpecs.h.
#pragma once

#include "codegen/cpu/KernelBuilder.h"

namespace mlac::cpu {

class CachedRows {
public:
  enum class Part : uint8_t { Key, Value };

  CachedRows(KernelBuilder &kernel, const Argument &cache, const specs::Optional<specs::RowCodes> &codes)
      : kernel(kernel), codes(codes), element(codes.exists ? kernel.builder.getI8Type() : cache.rows.getElement()) {}

  /// Entries of a head that all lie in one part.
  Number load(Pointer head, Part part, Number column, int64_t lanes) const;
  /// Writes the head's first `columns` in f32.
  void widen(Pointer head, int64_t columns, Pointer to) const;
  /// Asks for the lines of so many columns.
  void prefetch(Pointer head, Number first, int64_t columns) const;

private:
  KernelBuilder &kernel;
  const specs::Optional<specs::RowCodes> &codes;
  mlir::Type element;
};

} // namespace mlac::cpu
