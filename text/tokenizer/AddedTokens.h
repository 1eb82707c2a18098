#pragma once

#include "text/tokenizer/MarkerGuard.h"

#include <bitset>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace mlac {

struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool takesSpaceBefore = false, takesSpaceAfter = false; ///< `lstrip` and `rstrip`
  bool isWholeWord = false;                               ///< `single_word`
};

/// Tokens that are cut out of a text before it is split and merged.
class AddedTokens {
public:
  /// Bounds the work at each byte of a text.
  static constexpr size_t kMaxContentBytes = 1024;

  AddedTokens() = default;
  /// No content is empty. Of two with the same content, the later counts.
  explicit AddedTokens(const std::vector<AddedToken> &all);

  /// Goes through `text` in order. It appends the id of each added token, leftmost first and then longest, and hands
  /// each stretch between them to `encodeRest`. A token that `guard` does not allow is no token there.
  void encode(std::string_view text, const MarkerGuard &guard, std::vector<int32_t> &ids,
              const std::function<void(std::string_view)> &encodeRest) const;

private:
  const AddedToken *longestAtStartOf(std::string_view text, const MarkerGuard &guard) const;

  std::vector<AddedToken> tokens; ///< sorted by content
  std::bitset<256> firstBytes;
};

} // namespace mlac
