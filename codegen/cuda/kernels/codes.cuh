// Reads the cached rows that abi/CacheSpecs.h describes.
#pragma once

#include "common.cuh"

#include "abi/CacheSpecs.h"

namespace mlac {

/// Makes two pairs of f16 from a word of four codes. Each is exactly its code's value over `kUnit`.
template <auto kCodes> struct CodeWord {
  using Format = Float8<kCodes.mantissaBits()>;
  static constexpr bool kHasInstruction = ptx::kWidensBytes && kCodes.mantissaBits() == 3;
  static constexpr float kUnit = kHasInstruction ? 1 : Format::kMovedUnit;
  using Pairs = Vector<unsigned, 2>;

  /// In the order that is cheapest, in which `byteOf` finds each half.
  static MLAC_DEVICE Pairs widen(unsigned word) {
    if constexpr (kHasInstruction)
      return ptx::widenBytes(word);
    else
      return {Format::moved(word << 8), Format::moved(word)};
  }
  static constexpr int byteOf(int pair, int half) { return kHasInstruction ? 2 * pair + half : pair + 2 * half; }

  /// The bytes 0 and 2, and then 1 and 3.
  static MLAC_DEVICE Pairs widenAlternate(unsigned word) {
    return widen(kHasInstruction ? ptx::pickBytes(word, 0x3120) : word);
  }
};

/// A thread's share of one run of a cached head: 8 neighbours in each of `kPanels` panels of 64 columns. It loads them
/// as it is made, so that several can wait for the memory together.
template <auto kCodes, int kPanels> class CodedPieces {
public:
  CodedPieces() = default;
  MLAC_DEVICE CodedPieces(const BFloat16 *head, int firstColumn) {
    constexpr int kScalesAt = kCodes.scalesAt(), kGroup = kCodes.group;
    const auto *bytes = reinterpret_cast<const char *>(head);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      words[panel] = *reinterpret_cast<const Vector<unsigned, 2> *>(bytes + firstColumn + 64 * panel);
    scale = reinterpret_cast<const float *>(bytes + kScalesAt)[firstColumn < kGroup ? 0 : 1];
  }

  /// In bf16.
  MLAC_DEVICE Vector<unsigned, 4> decode(int panel) const {
    Vector<unsigned, 4> piece;
#pragma unroll
    for (int word = 0; word < 2; ++word) {
      const auto pairs = Word::widen(words[panel].at[word]);
      float values[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        values[Word::byteOf(i / 2, i % 2)] =
            toFloat(Float16{static_cast<unsigned short>(pairs.at[i / 2] >> i % 2 * 16)}) * (scale * Word::kUnit);
      piece.at[2 * word] = ptx::roundPair<BFloat16>(values[0], values[1]);
      piece.at[2 * word + 1] = ptx::roundPair<BFloat16>(values[2], values[3]);
    }
    return piece;
  }

private:
  using Word = CodeWord<kCodes>;
  Vector<unsigned, 2> words[kPanels];
  float scale;
};

} // namespace mlac
