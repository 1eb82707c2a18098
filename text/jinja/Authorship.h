#pragma once

#include "text/tokenizer/TracedText.h"

#include <map>
#include <string_view>

namespace mlac::jinja {

/// Who wrote the bytes at each address. A string neither moves nor changes during a render, so whatever is cut from it
/// keeps its authors at no cost, and only a copy has to be recorded.
class Authorship {
public:
  /// `text` is not empty, and has no author yet. Returns the bytes of memory that this took.
  size_t record(std::string_view text, Author author);
  /// Counted from the start of `text`.
  std::vector<Passage> passagesOf(std::string_view text) const;

private:
  struct Run {
    uintptr_t begin;
    Author author;
  };

  /// By their ends.
  std::map<uintptr_t, Run> runs;
};

} // namespace mlac::jinja
