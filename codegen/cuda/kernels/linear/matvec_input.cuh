// The input of a linear for one token, as each block prepares it in shared memory.
#pragma once

#include "attention/merge.cuh"
#include "linear/one_token.cuh"

namespace mlac {

/// `kSlots` inputs of `S.weights.depth`, each padded with zeros to `kSlotDepth`.
template <const auto &S, int kSlots, int kSlotDepth> struct StagedInput {
  using Pointers = PointersOf<S>;
  using Operand = typename WeightsOf<S>::Operand;
  static constexpr float kScale = OneToken<WeightsOf<S>, S.tile.runChunks>::kInputScale;
  static constexpr int kSize = kSlots * kSlotDepth;
  /// bf16 has the range to take a norm's factor after the product, which saves a pass and a barrier. f16 has not.
  static constexpr bool kScaledFirst = S.norm.exists && kIsSame<Operand, Float16>;

  /// In chunk c, depth 8j + 2t + h lies at 16(t ^ c % 4) + 2j + h. So a lane's B operands are neighbours, and a warp
  /// that writes four chunks covers all banks.
  alignas(16) Operand values[kSize];
  alignas(16) float warpSquares[S.threads() / kWarpLanes];

  /// By the whole block. A barrier must follow.
  MLAC_DEVICE void read(const Place &place, const Pointers &pointers, int firstHead) {
    float factor = 1;
    if constexpr (kScaledFirst) {
      shareSquares(place, forEachPiece(place, pointers, firstHead, [](int, const auto &, const auto &) {}));
      ptx::syncBlock();
      factor = inverseRms(sumOf(warpSquares), S.weights.depth, S.norm.epsilon);
    }
    const float squares =
        forEachPiece(place, pointers, firstHead, [&](int position, const auto &stored, const auto &norm) {
          if constexpr (S.norm.exists || !kIsSame<typename RowsOf<S.input>::Element, Operand> || sizeof stored < 4) {
            auto widened = load<sizeof stored / sizeof stored.at[0]>(stored.at);
            if constexpr (S.norm.exists)
#pragma unroll
              for (unsigned i = 0; i < sizeof norm / sizeof norm.at[0]; ++i)
                widened.at[i] *= kScaledFirst ? factor * norm.at[i] : norm.at[i];
            put(position, widened);
          } else {
            putPairs(position, stored);
          }
        });
    if constexpr (S.norm.exists && !kScaledFirst)
      shareSquares(place, squares);
  }

  /// The same for the splits of an attention's head.
  template <class Splits, class Scratch>
  MLAC_DEVICE void merge(const Place &place, const Pointers &pointers, const Splits &splitting, int head,
                         Scratch &scratch) {
    for (int column = S.weights.depth + place.thread; column < kSize; column += S.threads())
      put<1>(column, {});
    mergeSplits<S.threads(), S.weights.depth, S.splits.width>(
        splitting, pointers, head, 0, place.thread, scratch,
        [&](int column, const Floats<4> &mean) { put(column, mean); });
  }

  /// What the product must still be multiplied by.
  MLAC_DEVICE float remainingFactor() const {
    if constexpr (S.norm.exists && !kScaledFirst)
      return inverseRms(sumOf(warpSquares), S.weights.depth, S.norm.epsilon);
    return 1;
  }

  /// A lane's part of a chunk, as a column of the B operand.
  MLAC_DEVICE void operands(OctetOperands &b, int chunk, int lane) const {
    const Words *words = reinterpret_cast<const Words *>(values) + (8 * chunk + ((lane ^ chunk) & 3) * 2);
    const Words halves[2] = {words[0], words[1]};
#pragma unroll
    for (int i = 0; i < 8; ++i)
      b[i] = halves[i / 4].at[i % 4];
  }

private:
  /// Where entry `position + pair` lies. `pair` is even, and does not carry out of the piece of 8.
  MLAC_DEVICE Operand *at(unsigned position, unsigned pair = 0) {
    return values +
           (((position & ~0x3eU) | ((position >> 1 ^ position >> 6) & 3) << 4 | (position & 0x38) >> 2) ^ pair << 3);
  }

  template <int kLanes> MLAC_DEVICE void put(int position, const Floats<kLanes> &piece) {
    if constexpr (kLanes == 1)
      store<1>(at(position), {piece.at[0] * kScale});
    else
#pragma unroll
      for (int i = 0; i < kLanes; i += 2)
        store<2>(at(position, i), {piece.at[i] * kScale, piece.at[i + 1] * kScale});
  }

  /// For values that are operands already.
  template <int kLanes> MLAC_DEVICE void putPairs(int position, const Vector<Operand, kLanes> &piece) {
#pragma unroll
    for (int i = 0; i < kLanes; i += 2) {
      const unsigned pair = reinterpret_cast<const unsigned *>(&piece)[i / 2];
      *reinterpret_cast<unsigned *>(at(position, i)) =
          kScale == 1 ? pair : ptx::fmaPairs(pair, ptx::roundPair<BFloat16>(kScale, kScale), 0);
    }
  }

  MLAC_DEVICE void shareSquares(const Place &place, float squares) {
    if (const float sum = warpSum(squares); place.lane == 0)
      warpSquares[place.warp] = sum;
  }

  /// Calls `visit(position, stored values, norm weights)` for this thread's share, and returns its sum of squares.
  /// The loads of a batch go first, so that they share their latency.
  template <class Visit>
  MLAC_DEVICE float forEachPiece(const Place &place, const Pointers &pointers, int firstHead, Visit visit) const {
    using Element = typename RowsOf<S.input>::Element;
    constexpr int kLanes = commonDivisor(commonDivisor(S.weights.depth, RowsOf<S.input>::kAlign), 8),
                  kStride = S.threads() * kLanes;
    constexpr int kBatch = lesser(ceilDiv(kSize, kStride), S.norm.exists ? 2 : 3);
    float squares = 0;
#pragma unroll 1
    for (int first = place.thread * kLanes; first < kSize; first += kBatch * kStride) {
      Vector<Element, kLanes> stored[kBatch] = {};
      Floats<kLanes> norms[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const unsigned position = first + i * kStride;
        const unsigned slot = kSlots == 1 ? 0 : position / kSlotDepth;
        const int column = position - slot * kSlotDepth;
        if (position >= kSize || (S.weights.depth < kSlotDepth && column >= S.weights.depth))
          continue;
        stored[i] = *reinterpret_cast<const Vector<Element, kLanes> *>(
            RowsOf<S.input>::from(pointers.input, 0, firstHead + slot) + column);
        if constexpr (S.norm.exists)
          norms[i] = load<kLanes>(pointers.norm + column);
      }
      if constexpr (kBatch > 1)
        ptx::keepLoadsAbove();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        for (const Element value : stored[i].at)
          squares += toFloat(value) * toFloat(value);
        if (first + i * kStride < kSize)
          visit(first + i * kStride, stored[i], norms[i]);
      }
    }
    return squares;
  }
};

} // namespace mlac
