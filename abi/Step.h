// What the runtime hands to every kernel. NVRTC compiles this file too, so it includes nothing.
// Kernels in stored artifacts have these layouts compiled in, so a change here needs a new kArtifactVersion.
#pragma once

namespace mlac {

/// Tokens in one page of the cache.
constexpr int kPageTokens = 64;
/// The most kernels that share one launch, and the most pointers that they take together.
constexpr int kMaxParts = 6, kMaxPointers = 28;

/// The choice for a row of logits that are not all finite.
constexpr int kNoToken = -1;

/// One sequence's share of a step.
struct StepSequence {
  int firstToken; ///< its first row among the step's tokens
  int tokens;     ///< how many rows it has
  int context;    ///< its length once they are added
  int firstPage;  ///< where its pages start in Step::pages
};

/// How one output row's token is chosen. The filters apply in this order, each to what the one before leaves.
struct Draw {
  float temperature = 0; ///< 0 takes the largest logit, whatever the rest says
  int topK = 0;          ///< keeps the k largest, and their equals; 0 keeps all
  float topP = 1;        ///< keeps each token whose likelier ones together have less than this probability
  float minP = 0;        ///< keeps those at least this share as likely as the likeliest
  unsigned key = 0;      ///< seeds this one draw
};

/// A ragged batch. Its sequences come in three runs, and their tokens and pages in the same order:
///
///     | decodes of one token | short chunks: decodes of several | prompt chunks |
///     0                   decodes                           decodeRows        tokens
///
/// Each cache group has slots and a list of sequences of its own, which follow those of the group before. Where a group
/// keeps a window, a sequence's `firstPage` counts as if the pages before it were still listed, and may be negative.
/// The arrays are in device memory, so that a recorded step replays with new contents.
struct Step {
  const int *tokenIds;              ///< for each token
  const int *positions;             ///< for each token
  const int *slots;                 ///< for each group and token: the row that it falls in, among all pages
  const int *outputRows;            ///< the tokens that need logits
  const Draw *draws;                ///< for each of those
  const StepSequence *sequenceList; ///< for each group and sequence
  const int *pages;
  int tokens, sequences, decodes, outputs;
  int processors; ///< SMs on a GPU, threads on a CPU
  /// Inside a loop over pieces: the run of `pages` that this turn takes. Pieces are of the first group's prompt chunks.
  int pieceStart, piecePages;
  int decodeRows;
};

/// Some of the (token, slot) pairs that go to one expert. A table of these has a header as its first entry, in
/// which `count` is the number of tiles and `matrix` the number of routed experts that have any.
struct alignas(16) ExpertTile {
  int matrix;
  int first; ///< in the list of pairs sorted by expert
  int count;
};

/// When a launch ran, in nanoseconds on the device's clock.
struct LaunchTimes {
  unsigned long long start, end;
};

struct KernelParameters {
  Step step;
  int blocks[kMaxParts]; ///< the launch's blocks go to its parts in order
  void *pointers[kMaxPointers];
  LaunchTimes *times; ///< null, unless the step is being profiled
};

} // namespace mlac
