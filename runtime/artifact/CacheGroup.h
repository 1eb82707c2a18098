#pragma once

#include "abi/Spec.h"
#include "support/Arithmetic.h"

#include <algorithm>

namespace mlac {

constexpr int kMaxCacheGroups = 8;

/// Caches that have one policy, and so share their page tables.
struct CacheGroup {
  int64_t rowBytes = 0; ///< of all its caches together
  int tokensPerRow = 1;
  int window = 0; ///< the tokens that a query sees, its own included. 0 keeps all

  int pageRows() const { return static_cast<int>(specs::pageRowsOf(tokensPerRow)); }
  int pageTokens() const { return pageRows() * tokensPerRow; }
  int64_t pageBytes() const { return pageRows() * rowBytes; }
  /// The pages up to the end of `tokens` tokens, whether they are kept or not.
  int pagesFor(int64_t tokens) const { return static_cast<int>(divideUp(tokens, pageTokens())); }
  /// The first page that a query at `position` reads.
  int firstPageAt(int position) const { return window == 0 ? 0 : std::max(position - window + 1, 0) / pageTokens(); }
  /// The most pages that a sequence of up to `length` tokens needs at once, if it takes `stepTokens` in a step.
  /// Those and the window before them may begin at the last row of a page.
  int mostPages(int64_t length, int stepTokens) const {
    return window == 0 ? pagesFor(length) : std::min(pagesFor(length), pagesFor(int64_t{window} + stepTokens - 2) + 1);
  }
};

} // namespace mlac
