// The CUDA kernels for attention.
//
// The query heads that share a cached head, of one token after another, are the rows of the tensor cores' tiles. Where
// those rows are too few to fill the GPU, blocks also split the context (split-KV), and a merge joins their results.
#pragma once

#include "abi/CacheSpecs.h"

namespace mlac::specs {

struct AttentionShape {
  Int heads = 1, cachedHeads = 1;
  Int keyWidth = 1, valueOffset = 0, valueWidth = 1;
  Int window = 0; ///< the keys that a token sees, its own included. 0 is all
  Optional<RowCodes> codes = {};
  MLAC_FIELDS(heads, cachedHeads, keyWidth, valueOffset, valueWidth, window, codes)

  constexpr Int groupHeads() const { return heads / cachedHeads; }
  /// Of 16 entries. Among codes, these start with the piece of 16 bytes in which the value does.
  constexpr Int valueSteps() const { return ceilDiv(valueWidth + (codes.exists ? valueOffset % 16 : 0), 16); }
};

/// The first key that a token at `position` sees.
constexpr Int windowStart(Int position, Int window) { return window == 0 ? 0 : greater(position + 1 - window, 0); }

/// A token's own keys: first its window of the `recent` cache, and then its rows of the other, or those selected.
struct KeyList {
  Int recent = 0;       ///< the most of them
  Int tokensPerRow = 0; ///< of the other cache, or 0 where there is none
  Int selected = 0;     ///< the most of those, or 0 for all
  bool hasSinks = false;
  MLAC_FIELDS(recent, tokensPerRow, selected, hasSinks)
};

struct AttentionTile {
  Int rowWarps = 1;    ///< each takes 16 rows
  Int columnWarps = 1; ///< share those rows, each with a part of the key and of the value
  Int keys = 16;       ///< cached rows in a stage
  Int stages = 2;
  Int blocksPerProcessor = 1; ///< that the splits aim for
  bool usesWgmma = false;     ///< and has a warpgroup that fetches
  MLAC_FIELDS(rowWarps, columnWarps, keys, stages, blocksPerProcessor, usesWgmma)
  bool operator==(const AttentionTile &) const = default;

  constexpr Int rows() const { return 16 * rowWarps; }
  constexpr Int threads() const { return rowWarps * columnWarps * kWarpLanes + (usesWgmma ? kGroupThreads : 0); }

  /// The wgmma kernel for keys and values that lie apart. It holds its queries there too.
  constexpr Int groupBytes(const AttentionShape &shape) const {
    return 2 * (rows() * shape.keyWidth + stages * keys * (shape.keyWidth + shape.valueWidth)) + 3 * 1024;
  }

  // The portable kernel's shared memory.

  /// The pieces of 16 bytes that whole steps of 16 entries read from a cached row.
  static constexpr Int readPieces(const AttentionShape &shape) {
    if (shape.codes.exists)
      return shape.codes.bytes() / 16;
    return greater(2 * ceilDiv(shape.keyWidth, 16), shape.valueOffset / 8 + 2 * shape.valueSteps());
  }
  /// The same piece of 8 rows must cover all banks. Rows of bf16 start lines of 128 bytes, as copies want, and are
  /// swizzled. Those of codes start none in the cache either, and have an odd pitch.
  static constexpr Int pitch(const AttentionShape &shape) {
    return shape.codes.exists ? readPieces(shape) | 1 : padTo(readPieces(shape), 8);
  }
  constexpr Int stageBytes(const AttentionShape &shape) const { return keys * 16 * pitch(shape); }
  /// Through these, the warps that share rows add up their scores.
  constexpr Int scoreBytes() const { return columnWarps == 1 ? 0 : 4 * rows() * columnWarps * keys; }
};

/// A step of one token cuts its context into equal splits, one for each block.
struct EvenSplits {
  Int heads = 1, width = 1; ///< of the results
  Int window = 0;
  Int tileKeys = 1;
  Int units = 1; ///< the blocks that one split takes, each with some of the heads
  Int unitHeads = 1;
  Int blocksPerProcessor = 1;
  MLAC_FIELDS(heads, width, window, tileKeys, units, unitHeads, blocksPerProcessor)

  /// It sizes the partial results, whatever the GPU.
  static constexpr Int kMaxBlocks = 320;
  constexpr Int partialRows() const { return heads * greater(kMaxBlocks / units, 1); }
};

/// With lists of keys, tokens share nothing. Each list is cut into as many equal splits as fill the GPU, and a list in
/// one split needs no merge.
struct TokenSplits {
  Int heads = 1, width = 1; ///< of the results
  Int tileKeys = 1;
  Int units = 1; ///< the blocks that one split takes, each with some of the heads
  Int blocksPerProcessor = 1;
  MLAC_FIELDS(heads, width, tileKeys, units, blocksPerProcessor)

  /// Of all tokens together, where any has more than one.
  constexpr Int maxSplits() const { return greater(EvenSplits::kMaxBlocks / units, 1); }
};

/// Any other step lays its decodes' work end to end, and gives each gang of blocks an equal stretch (stream-K):
///
///     units    |  sequence 0  |  1  |            sequence 2            |
///     gangs    |   0   |   1   |   2   |   3   |   4   |   5   |   6   |
///
/// A unit is some rows of one sequence, over all their keys. A gang's share of a unit is a task. The members of a gang
/// take the same keys at the same time, for other heads, so that they find them in the L2 cache. Only a gang's first
/// and last tasks can be splits, so it has two slots for partial results. All other tasks write the output themselves.
struct Gangs {
  AttentionShape shape = {};
  Int tileRows = 1, tileKeys = 1;
  Int cachedHeads = 1; ///< of one unit
  Int blocksPerProcessor = 1;
  MLAC_FIELDS(shape, tileRows, tileKeys, cachedHeads, blocksPerProcessor)

  /// It sizes the tables and the partial results, whatever the GPU.
  static constexpr Int kMaxProcessors = 160;

  /// For each of its cached heads. It has all rows of a token.
  constexpr Int unitRows() const { return padTo(shape.groupHeads(), tileRows); }
  constexpr Int members() const { return cachedHeads * unitRows() / tileRows; }
  static constexpr Int count(Int processors, Int blocksPerProcessor, Int members) {
    return greater(lesser(processors, kMaxProcessors) * blocksPerProcessor / members, 1);
  }
  constexpr Int maxCount() const { return count(kMaxProcessors, blocksPerProcessor, members()); }
  /// No fewer than `count` gangs.
  auto blocks(auto processors) const { return (processors * blocksPerProcessor).ceilDiv(members()) * members(); }
  constexpr Int slotRows() const { return cachedHeads * unitRows(); }
  constexpr Int partialRows() const { return 2 * maxCount() * slotRows(); }
  /// Each gang's first task, and then a place for the first task of each unit.
  constexpr Int maxTasks(Int rows) const { return maxCount() + rows * (shape.cachedHeads / cachedHeads); }
};

constexpr int kNoSlot = -1;

struct alignas(16) AttentionTask {
  StepSequence sequence;
  int cachedHead, firstRow; ///< where the unit starts
  int firstKey, endKey;
  int slot; ///< or kNoSlot
  int next; ///< the gang's next task, or 0
};

/// A unit that several gangs share. A table of these has a header as its first entry, whose `splits` counts them.
struct alignas(16) SplitUnit {
  int firstToken, tokens; ///< of its sequence
  int cachedHead, firstRow;
  int firstSlot; ///< each further split has the first slot of the next gang
  int splits;
};

/// A step's decodes of one token, or those of several.
MLAC_ENUM(Decodes, Singles, ShortChunks)

/// Works out the gangs' tasks, once in a step for all layers. It is one block, with a thread for each sequence.
struct ScheduleSpec {
  static constexpr auto kName = "schedule", kHeader = "attention/schedule.cuh";
  Gangs gangs = {};
  Decodes decodes = Decodes::Singles;
  Int maxSequences = 1;
  Int group = 0; ///< of the cache
  MLAC_FIELDS(gangs, decodes, maxSequences, group)

  template <template <class> class To> struct Pointers {
    To<AttentionTask> tasks = {};
    To<SplitUnit> splitUnits = {};
    MLAC_FIELDS(tasks, splitUnits)
  };
  constexpr Int threads() const { return greater(padTo(maxSequences, kWarpLanes), 256); }
};

/// A latent that is expanded piece by piece. The key's first `ownWidth` entries and the value then lie in scratch rows.
struct Expansion {
  Int ownWidth = 1;
  bool isDecoded = false; ///< so does the rest of the key, where the cache holds codes
  MLAC_FIELDS(ownWidth, isDecoded)
};

/// Causal flash attention over the paged cache. It takes the decodes that `splits` or `gangs` share out, or with a
/// `list` all tokens, or else the prompt chunks.
struct AttentionSpec {
  static constexpr auto kName = "attention", kHeader = "attention/attention.cuh";
  AttentionShape shape = {};
  float scale = 1;
  AttentionTile tile = {};
  bool sharesSm = false; ///< it leaves half the registers to another block
  Optional<EvenSplits> splits = {};
  Optional<Gangs> gangs = {};
  Optional<Expansion> expansion = {};
  Optional<KeyList> list = {};
  Optional<TokenSplits> tokenSplits = {};
  RowLayout query = {}, cache = {};
  Optional<RowLayout> recent = {}, sharedQuery = {}, keys = {}, values = {}, output = {};
  MLAC_FIELDS(shape, scale, tile, sharesSm, splits, gangs, expansion, list, tokenSplits, query, cache, recent,
              sharedQuery, keys, values, output)

  template <template <class> class To> struct Pointers {
    To<const void> query = {}, sharedQuery = {}, cache = {}, recent = {}, keys = {}, values = {};
    To<const int> selection = {};
    To<const float> sinks = {};
    To<const AttentionTask> tasks = {};
    To<void> output = {};
    To<float> partials = {}, logSums = {};
    MLAC_FIELDS(query, sharedQuery, cache, recent, keys, values, selection, sinks, tasks, output, partials, logSums)
  };
  constexpr Pointers<Flag> unused() const {
    const bool isWhole = !splits.exists && !gangs.exists && !expansion.exists && !list.exists;
    return {.sharedQuery = !expansion.exists,
            .recent = list.recent == 0,
            .keys = !expansion.exists,
            .values = !expansion.exists,
            .selection = list.selected == 0,
            .sinks = !list.hasSinks,
            .tasks = !gangs.exists,
            .output = splits.exists,
            .partials = isWhole,
            .logSums = isWhole};
  }
  constexpr Int threads() const { return tile.threads(); }
  constexpr Int blocksPerSm() const { return sharesSm ? 2 : 1; }
};

/// A merging thread's four sums, with their top and weight.
constexpr Int kMergeBytesPerThread = 24;

/// Joins the splits of one token. A block takes some columns of a head, and its threads share out the splits.
struct MergeSpec {
  static constexpr auto kName = "merge", kHeader = "attention/merge.cuh";
  EvenSplits splits = {};
  RowLayout output = {};
  MLAC_FIELDS(splits, output)

  template <template <class> class To> struct Pointers {
    To<const float> partials = {}, logSums = {};
    To<void> output = {};
    MLAC_FIELDS(partials, logSums, output)
  };
  /// There is a split for each SM, so a block takes few columns, though enough that 128 SMs take all blocks at once.
  constexpr Int columns() const {
    const Int share = padTo(ceilDiv(splits.width, greater(128 / splits.heads, 1)), 32);
    return lesser(splits.width, lesser(greater(share, 64), 128));
  }
  constexpr Int threads() const { return 4 * padTo(greater(columns(), 64), 8); }
  constexpr Int pieces() const { return ceilDiv(splits.width, columns()); }
  constexpr Int blocks() const { return splits.heads * pieces(); }
};

/// The same for each token with a list.
struct MergeTokensSpec {
  static constexpr auto kName = "merge_tokens", kHeader = "attention/merge.cuh";
  KeyList list = {};
  TokenSplits tokenSplits = {};
  RowLayout output = {};
  MLAC_FIELDS(list, tokenSplits, output)

  template <template <class> class To> using Pointers = MergeSpec::Pointers<To>;
  static constexpr Int threads() { return 256; }
  constexpr Int columns() const { return lesser(tokenSplits.width, 256); }
  constexpr Int pieces() const { return ceilDiv(tokenSplits.width, columns()); }
};

/// The same for the units that gangs have split. Each block takes its share of their rows, a piece at a time.
struct MergeUnitsSpec {
  static constexpr auto kName = "merge_units", kHeader = "attention/merge.cuh";
  Gangs gangs = {};
  Int maxColumns = 4;       ///< of a piece. Where splits are many, fewer columns leave more threads to share them
  bool expectsMany = false; ///< splits, which pays for the registers to load more at once
  RowLayout output = {};
  MLAC_FIELDS(gangs, maxColumns, expectsMany, output)

  template <template <class> class To> struct Pointers {
    To<const SplitUnit> splitUnits = {};
    To<const float> partials = {}, logSums = {};
    To<void> output = {};
    MLAC_FIELDS(splitUnits, partials, logSums, output)
  };
  constexpr Int threads() const { return expectsMany ? 256 : 128; }
  constexpr Int columns() const { return lesser(gangs.shape.valueWidth, maxColumns); }
  constexpr Int pieces() const { return ceilDiv(gangs.shape.valueWidth, columns()); }
};

} // namespace mlac::specs
