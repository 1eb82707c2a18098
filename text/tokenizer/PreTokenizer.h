#pragma once

#include "text/tokenizer/Pattern.h"
#include "text/tokenizer/Setting.h"

namespace mlac {

/// Cuts a text into the pieces that no token crosses. Each step cuts every piece that the one before leaves, and its
/// pattern sees that piece alone.
class PreTokenizer {
public:
  explicit PreTokenizer(const Setting &setting);

  /// No piece is empty. They point into `text`, or into `storage` where a space is put before them.
  std::vector<std::string_view> split(std::string_view text, std::string &storage) const;

private:
  /// What becomes of a match, in the file's words.
  enum class Behavior : uint8_t { Isolated, Removed, MergedWithPrevious, MergedWithNext, Contiguous };

  struct Split {
    std::vector<std::string_view> apply(const std::vector<std::string_view> &pieces) const;
    bool joins(bool previousMatches, bool matches) const;

    Pattern pattern;
    Behavior behavior = Behavior::Isolated;
    /// The behaviour applies to what lies between the matches.
    bool inverts = false;
  };

  static Split readSplit(const Setting &step);

  std::vector<Split> splits;
  // The last step, ByteLevel, may put a space before each piece and then cut it by GPT-2's pattern.
  bool addsSpace = false;
  std::optional<Split> lastSplit;
};

} // namespace mlac
