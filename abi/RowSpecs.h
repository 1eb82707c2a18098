// The kernels that work row by row. Both targets have them.
#pragma once

#include "abi/Spec.h"

namespace mlac::specs {

/// The rows that a kernel makes. On a GPU, a thread takes `lanes` neighbours at a time. On the CPU, a block takes a
/// row.
struct RowGrid {
  RowSpace space = RowSpace::Tokens;
  Int heads = 1, width = 1;
  Int lanes = 1, threads = 1;
  MLAC_FIELDS(space, heads, width, lanes, threads)

  auto blocks(auto rows, Int headThreads) const { return (rows * (heads * headThreads)).ceilDiv(threads); }
};

/// Which row of its input a copy reads.
MLAC_ENUM(Gather, SameRow, ByTokenId, ByOutputRow)

/// Converts, gathers rows, and pads with zeros.
struct CopySpec {
  static constexpr auto kName = "copy", kHeader = "rows/elementwise.cuh";
  RowGrid grid = {};
  RowLayout input = {}, output = {};
  Int inputWidth = 1;
  Gather gather = Gather::SameRow;
  MLAC_FIELDS(grid, input, output, inputWidth, gather)

  template <template <class> class To> struct Pointers {
    To<const void> input = {};
    To<void> output = {};
    MLAC_FIELDS(input, output)
  };
};

struct ScaleSpec {
  static constexpr auto kName = "scale", kHeader = "rows/elementwise.cuh";
  RowGrid grid = {};
  RowLayout input = {}, output = {};
  float factor = 1;
  MLAC_FIELDS(grid, input, output, factor)

  template <template <class> class To> using Pointers = CopySpec::Pointers<To>;
};

struct PermuteSpec {
  static constexpr auto kName = "permute", kHeader = "rows/elementwise.cuh";
  RowGrid grid = {};
  RowLayout input = {}, output = {};
  bool routed = false; ///< each head is a slot, and takes its expert's order
  MLAC_FIELDS(grid, input, output, routed)

  template <template <class> class To> struct Pointers {
    To<const int> slotExperts = {};
    To<const void> input = {};
    To<const float> order = {};
    To<void> output = {};
    MLAC_FIELDS(slotExperts, input, order, output)
  };
  constexpr Pointers<Flag> unused() const { return {.slotExperts = !routed}; }
};

MLAC_ENUM(PairOperation, Add, Swiglu)

/// Works on the matching entries of two activations.
struct PairwiseSpec {
  static constexpr auto kName = "pairwise", kHeader = "rows/elementwise.cuh";
  RowGrid grid = {};
  RowLayout left = {}, right = {}, output = {};
  PairOperation operation = PairOperation::Add;
  float limit = 0; ///< of a gate's operands. 0 is none
  MLAC_FIELDS(grid, left, right, output, operation, limit)

  template <template <class> class To> struct Pointers {
    To<const void> left = {}, right = {};
    To<void> output = {};
    MLAC_FIELDS(left, right, output)
  };
};

/// Sums a token's slots in order, so the result does not depend on which expert finished first.
struct CombineSpec {
  static constexpr auto kName = "combine", kHeader = "rows/elementwise.cuh";
  RowGrid grid = {};
  RowLayout input = {}, output = {};
  Optional<RowLayout> residual = {};
  Int slots = 1;
  MLAC_FIELDS(grid, input, output, residual, slots)

  template <template <class> class To> struct Pointers {
    To<const void> input = {};
    To<const float> slotWeights = {};
    To<const void> residual = {};
    To<void> output = {};
    MLAC_FIELDS(input, slotWeights, residual, output)
  };
  constexpr Pointers<Flag> unused() const { return {.residual = !residual.exists}; }
};

struct NormSpec {
  static constexpr auto kName = "norm", kHeader = "rows/norm.cuh";
  RowGrid grid = {};
  RowLayout input = {}, output = {};
  float epsilon = 0;
  MLAC_FIELDS(grid, input, output, epsilon)

  template <template <class> class To> struct Pointers {
    To<const void> input = {};
    To<const float> norm = {};
    To<void> output = {};
    MLAC_FIELDS(input, norm, output)
  };
  constexpr Int headThreads() const { return grid.width >= 1024 ? grid.threads : kWarpLanes; }
};

/// What combine or sum_splits would add to the residual stream, and then the norm of that. Only CUDA has it.
struct SumNormSpec {
  static constexpr auto kName = "sum_norm", kHeader = "rows/sum_norm.cuh";
  static constexpr Int kMaxWidth = 8192;
  Int width = 4; ///< a multiple of 4
  Int parts = 1; ///< the heads of the input
  bool isWeighted = false;
  float epsilon = 0;
  RowLayout input = {}, residual = {}, sum = {}, output = {};
  MLAC_FIELDS(width, parts, isWeighted, epsilon, input, residual, sum, output)

  template <template <class> class To> struct Pointers {
    To<const void> input = {}, residual = {};
    To<const float> slotWeights = {}, norm = {};
    To<void> sum = {}, output = {};
    MLAC_FIELDS(input, residual, slotWeights, norm, sum, output)
  };
  constexpr Pointers<Flag> unused() const { return {.slotWeights = !isWeighted}; }
  constexpr Int threads() const { return lesser(padTo(width / 4, kWarpLanes), 1024); }
};

struct LayerNormSpec {
  static constexpr auto kName = "layer_norm", kHeader = "rows/layer_norm.cuh";
  RowGrid grid = {};
  RowLayout input = {}, output = {};
  float epsilon = 0;
  MLAC_FIELDS(grid, input, output, epsilon)

  template <template <class> class To> struct Pointers {
    To<const void> input = {};
    To<const float> norm = {}, bias = {};
    To<void> output = {};
    MLAC_FIELDS(input, norm, bias, output)
  };
  static constexpr Int headThreads() { return kWarpLanes; }
};

struct RopeSpec {
  static constexpr auto kName = "rope", kHeader = "rows/rope.cuh";
  RowGrid grid = {};
  RowLayout input = {}, output = {};
  bool adjacent = false;
  float amplitude = 1;
  bool normsFirst = false; ///< only on CUDA, where a head's threads divide a warp
  float epsilon = 0;
  MLAC_FIELDS(grid, input, output, adjacent, amplitude, normsFirst, epsilon)

  template <template <class> class To> struct Pointers {
    To<const void> input = {};
    To<const float> frequencies = {}, norm = {};
    To<void> output = {};
    MLAC_FIELDS(input, frequencies, norm, output)
  };
  constexpr Pointers<Flag> unused() const { return {.norm = !normsFirst}; }
  constexpr Int threadPairs() const { return commonDivisor(grid.lanes, grid.width / 2); }
  constexpr Int headThreads() const { return grid.width / 2 / threadPairs(); }
};

struct JoinStreamsSpec {
  static constexpr auto kName = "join_streams", kHeader = "rows/streams.cuh";
  RowGrid grid = {};
  RowLayout input = {}, logits = {}, output = {};
  Int streams = 1;
  float epsilon = 0;
  MLAC_FIELDS(grid, input, logits, output, streams, epsilon)

  template <template <class> class To> struct Pointers {
    To<const void> input = {}, logits = {};
    To<const float> scale = {}, base = {};
    To<void> output = {};
    MLAC_FIELDS(input, logits, scale, base, output)
  };
};

/// Its grid has one head, and the streams as its width. On a GPU, a thread takes a row of the matrix.
struct StreamMixtureSpec {
  static constexpr auto kName = "stream_mixture", kHeader = "rows/streams.cuh";
  RowGrid grid = {};
  RowLayout logits = {}, output = {};
  Int iterations = 1;
  float epsilon = 0;
  MLAC_FIELDS(grid, logits, output, iterations, epsilon)

  template <template <class> class To> struct Pointers {
    To<const void> logits = {};
    To<const float> scale = {}, base = {};
    To<void> output = {};
    MLAC_FIELDS(logits, scale, base, output)
  };
  /// A power of two, for the shuffles.
  constexpr Int headThreads() const { return grid.width > 4 ? 8 : 4; }
};

/// Its grid has one head, so that each stream is read once for all that are made.
struct MixStreamsSpec {
  static constexpr auto kName = "mix_streams", kHeader = "rows/streams.cuh";
  RowGrid grid = {};
  RowLayout input = {}, branch = {}, mixture = {}, output = {};
  Int streams = 1;
  MLAC_FIELDS(grid, input, branch, mixture, output, streams)

  template <template <class> class To> struct Pointers {
    To<const void> input = {}, branch = {}, mixture = {};
    To<void> output = {};
    MLAC_FIELDS(input, branch, mixture, output)
  };
};

template <class Spec>
concept RowSpec = requires(Spec spec) { spec.grid.lanes; };

/// The GPU's threads that share one head of one row.
template <RowSpec Spec> constexpr Int headThreadsOf(const Spec &spec) {
  if constexpr (requires { spec.headThreads(); })
    return spec.headThreads();
  else
    return spec.grid.width / spec.grid.lanes;
}

} // namespace mlac::specs
