#pragma once

#include "text/tokenizer/MarkerGuard.h"
#include "text/tokenizer/Vocabulary.h"

#include <array>
#include <span>

namespace mlac {

/// Byte-pair encoding. A piece starts as one token for each byte. The pair of neighbours that comes first in the list
/// of merges, and the leftmost of equal pairs, becomes one token, until no pair is in the list.
class Bpe {
public:
  /// Refuses a model of another kind. Call it before reading the vocabulary, whose form depends on the kind.
  static void checkSupported(const Setting &model);

  Bpe(const Setting &model, const Vocabulary &vocabulary);

  /// Takes time n log n for a piece of n bytes. A merge that `guard` does not allow in a piece is not made.
  void encode(std::span<const std::string_view> pieces, const MarkerGuard &guard, std::vector<int32_t> &ids) const;

private:
  static constexpr int32_t kNone = -1;

  struct Merge {
    int32_t left = kNone, right = kNone, rank = kNone, result = kNone;
  };
  class Piece;

  void readMerges(const Setting &list);
  /// The pair's place in `merges`, or the free one that it would take.
  size_t slotOf(int32_t left, int32_t right) const;

  const Vocabulary &vocabulary;
  std::array<int32_t, 256> byteTokens{};
  /// A hash table with linear probing, at most half full.
  std::vector<Merge> merges;
  /// Stands for a byte without a token. Without it, such a byte is dropped.
  std::optional<int32_t> unknown;
  bool fusesUnknown, prefersWholePieces;
};

} // namespace mlac
