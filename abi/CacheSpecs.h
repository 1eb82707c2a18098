// A cache of 8-bit floats, and the kernels that write and expand it.
#pragma once

#include "abi/RowSpecs.h"

namespace mlac::specs {

/// A cached head as a byte for each entry, in one or two runs. A run's scale makes its largest entry the largest code.
///
///     | key's codes | value's codes | zeros | key's scale, value's scale, 8 zeros |
///     0           group           width   scalesAt()                            bytes()
///
/// A latent is one run of e4m3, whose scale stands twice. A key and a value that lie apart are two runs of e3m4: a few
/// large channels make most of such a key's scores, and with e4m3 perplexity would rise four times as much.
/// To a RowLayout, the head is so many entries of bf16.
struct RowCodes {
  Int width = 1, group = 1;
  MLAC_FIELDS(width, group)

  /// Of a run of zeros.
  static constexpr float kLeastScale = 0x1p-100F;

  constexpr bool hasTwoRuns() const { return group < width; }
  constexpr Int mantissaBits() const { return hasTwoRuns() ? 4 : 3; }
  constexpr float largestCode() const { return hasTwoRuns() ? 31 : 448; }
  constexpr Int scalesAt() const { return padTo(width, 16); }
  constexpr Int bytes() const { return scalesAt() + 16; }
};

/// Rounds the step's rows into the cache. Both targets have it.
struct EncodeRowsSpec {
  static constexpr auto kName = "encode_rows", kHeader = "rows/cache_codes.cuh";
  RowGrid grid = {};
  RowCodes codes = {};
  Int tokensPerRow = 1; ///< only the last of them has a row
  RowLayout input = {}, output = {};
  MLAC_FIELDS(grid, codes, tokensPerRow, input, output)

  template <template <class> class To> using Pointers = CopySpec::Pointers<To>;
  static constexpr Int headThreads() { return kWarpLanes; }
};

/// Gives the cached rows of a piece in bf16, for the linears that expand them. A thread takes 8 entries.
struct DecodeRowsSpec {
  static constexpr auto kName = "decode_rows", kHeader = "rows/cache_codes.cuh";
  RowGrid grid = {};
  RowCodes codes = {};
  RowLayout input = {}, output = {};
  MLAC_FIELDS(grid, codes, input, output)

  template <template <class> class To> using Pointers = CopySpec::Pointers<To>;
};

} // namespace mlac::specs
