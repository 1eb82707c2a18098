#pragma once

#include <vector>

namespace mlac {

/// The cached part of one sequence of tokens.
struct Sequence {
  int length = 0;
  std::vector<int> pages;
};

/// Hands out the cache's pages.
class PagePool {
public:
  explicit PagePool(int pages);

  int freePages() const { return static_cast<int>(free.size()); }
  static int pagesFor(int tokens);

  /// Gives `sequence` the pages for `length` tokens. There must be enough.
  void grow(Sequence &sequence, int length);
  /// Forgets the tokens from `length` on, and takes back their pages.
  void truncate(Sequence &sequence, int length);

private:
  std::vector<int> free;
};

} // namespace mlac
