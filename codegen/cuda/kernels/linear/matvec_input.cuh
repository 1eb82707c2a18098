// The input of a matvec, as each block prepares it in shared memory.
#pragma once

#include "attention/merge.cuh"
#include "linear/tiles.cuh"

namespace mlac {

/// A block's warps divide evenly among its tokens, to prepare the input and to finish the output.
template <const auto &S> struct TokenShare {
  static constexpr int kWarps = MatvecTile::kWarps / S.tile.tokens, kThreads = kWarps * kWarpLanes;
  int token, thread;

  MLAC_DEVICE explicit TokenShare(const Place &place)
      : token(S.tile.tokens == 1 ? 0 : static_cast<unsigned>(place.warp) / kWarps),
        thread(S.tile.tokens == 1 ? place.thread : static_cast<unsigned>(place.thread) % kThreads) {}
};

/// For each token, `kSlots` inputs of `S.weights.depth`, each padded with zeros to `kSlotDepth`.
template <const auto &S, int kSlots, int kSlotDepth> struct StagedInput {
  using Pointers = PointersOf<S>;
  using Operand = typename WeightsOf<S>::Operand;
  using Stored = typename RowsOf<S.input>::Element;
  using Share = TokenShare<S>;
  static constexpr int kSize = kSlots * kSlotDepth;
  /// bf16 has the range to take a norm's factor after the product, which saves a pass and a barrier. f16 has not.
  static constexpr bool kScaledFirst = S.norm.exists && kIsSame<Operand, Float16>;

  alignas(128) InputLine lines[S.tile.tokens][kSize / kChunkDepth];
  alignas(16) float warpSquares[S.tile.tokens][Share::kWarps];

  /// What a line's pieces are swizzled by, so that those of a run, for all tokens, cover the banks.
  static MLAC_DEVICE int swizzleOf(int token, unsigned chunk) {
    return token * S.tile.runChunks + chunk % S.tile.runChunks;
  }

  /// Operands go straight to their places.
  static constexpr bool kIsCopied =
      !S.splits.exists && !S.norm.exists && S.weights.depth % 8 == 0 && S.input.align == 8 && kIsSame<Stored, Operand>;

  /// By the whole block, from the first input of each thread's token. A barrier must follow, and where `kIsCopied` a
  /// wait before that.
  MLAC_DEVICE void read(const Place &place, const Pointers &pointers, const Stored *input) {
    const Share share(place);
    if constexpr (kIsCopied)
      return copy(share, input);
    float factor = 1;
    if constexpr (kScaledFirst) {
      shareSquares(place, forEachPiece(share, pointers, input, [](int, const auto &, const auto &) {}));
      ptx::syncBlock();
      factor = normFactor(share.token);
    }
    const float squares = forEachPiece(share, pointers, input, [&](int position, const auto &stored, const auto &norm) {
      auto widened = load<sizeof stored / sizeof stored.at[0]>(stored.at);
      if constexpr (S.norm.exists)
#pragma unroll
        for (unsigned i = 0; i < sizeof norm / sizeof norm.at[0]; ++i)
          widened.at[i] *= kScaledFirst ? factor * norm.at[i] : norm.at[i];
      store(at(share.token, position), widened);
    });
    if constexpr (S.norm.exists && !kScaledFirst)
      shareSquares(place, squares);
  }

  /// The same for the splits of an attention's head.
  template <class Splits, class Scratch>
  MLAC_DEVICE void merge(const Place &place, const Pointers &pointers, const Splits &splitting, int head,
                         Scratch &scratch) {
    for (int column = S.weights.depth + place.thread; column < kSize; column += S.threads())
      store<1>(at(0, column), {});
    mergeSplits<S.threads(), S.weights.depth, S.splits.width>(
        splitting, pointers, head, 0, place.thread, scratch,
        [&](int column, const Floats<4> &mean) { store(at(0, column), mean); });
  }

  /// What the product must still be multiplied by.
  MLAC_DEVICE float remainingFactor(int token) const {
    if constexpr (S.norm.exists && !kScaledFirst)
      return normFactor(token);
    return 1;
  }

private:
  MLAC_DEVICE Operand *at(int token, unsigned position) {
    return reinterpret_cast<Operand *>(lines[token]) + (position ^ swizzleOf(token, position / kChunkDepth) * 8);
  }

  MLAC_DEVICE float normFactor(int token) const {
    return inverseRms(sumOf(warpSquares[token]), S.weights.depth, S.norm.epsilon);
  }

  static MLAC_DEVICE bool isPadding(unsigned position) {
    return S.weights.depth < kSlotDepth && position % kSlotDepth >= S.weights.depth;
  }
  /// In the stored input.
  static MLAC_DEVICE int offsetOf(unsigned position) {
    return kSlots == 1 ? position : position / kSlotDepth * S.input.headStride + position % kSlotDepth;
  }

  MLAC_DEVICE void copy(const Share &share, const Stored *input) {
#pragma unroll
    for (int first = 0; first < kSlotDepth; first += 8 * Share::kThreads)
      if (const int column = first + 8 * share.thread; column < kSlotDepth)
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot)
          ptx::copyAsync16(at(share.token, column) + slot * kSlotDepth,
                           input + lesser(column, S.weights.depth - 8) + slot * S.input.headStride,
                           column < S.weights.depth ? 16 : 0);
    ptx::commitCopies();
  }

  MLAC_DEVICE void shareSquares(const Place &place, float squares) {
    if (const float sum = warpSum(squares); place.lane == 0)
      warpSquares[Share(place).token][place.warp % Share::kWarps] = sum;
  }

  /// Calls `visit(position, stored values, norm weights)` for this thread's share, and returns its sum of squares.
  /// The loads of a batch go first, so that they share their latency.
  template <class Visit>
  MLAC_DEVICE float forEachPiece(const Share &share, const Pointers &pointers, const Stored *input, Visit visit) const {
    constexpr int kLanes = commonDivisor(commonDivisor(S.weights.depth, RowsOf<S.input>::kAlign), 8),
                  kStride = Share::kThreads * kLanes;
    constexpr int kBatch = lesser(ceilDiv(kSize, kStride), S.norm.exists ? 2 : 3);
    float squares = 0;
#pragma unroll 1
    for (int first = share.thread * kLanes; first < kSize; first += kBatch * kStride) {
      Vector<Stored, kLanes> stored[kBatch] = {};
      Floats<kLanes> norms[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const unsigned position = first + i * kStride;
        if (position >= kSize || isPadding(position))
          continue;
        stored[i] = *reinterpret_cast<const Vector<Stored, kLanes> *>(input + offsetOf(position));
        if constexpr (S.norm.exists)
          norms[i] = load<kLanes>(pointers.norm + position);
      }
      if constexpr (kBatch > 1)
        ptx::keepLoadsAbove();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        for (const Stored value : stored[i].at)
          squares += toFloat(value) * toFloat(value);
        if (first + i * kStride < kSize)
          visit(first + i * kStride, stored[i], norms[i]);
      }
    }
    return squares;
  }
};

} // namespace mlac
