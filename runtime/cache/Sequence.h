#pragma once

#include "runtime/artifact/CacheGroup.h"

#include <array>
#include <numeric>
#include <vector>

namespace mlac {

/// A sequence's pages in one cache group.
struct PageTable {
  std::vector<int> pages = {};
  int first = 0; ///< how many pages before these have left the window

  int end() const { return first + static_cast<int>(pages.size()); }
  /// `index` counts from position 0.
  int operator[](int index) const { return pages[index - first]; }
};

/// The cached part of one sequence of tokens.
struct Sequence {
  int length = 0;
  std::array<PageTable, kMaxCacheGroups> tables = {};
};

/// Some pages of each cache group, in ascending order.
using PageLists = std::array<std::vector<int>, kMaxCacheGroups>;

/// A number of pages for each cache group.
struct PageCounts {
  std::array<int, kMaxCacheGroups> counts = {};

  int &operator[](size_t group) { return counts[group]; }
  int operator[](size_t group) const { return counts[group]; }
  int total() const { return std::reduce(counts.begin(), counts.end()); }
  /// In any group.
  bool exceeds(const PageCounts &other) const { return !std::ranges::equal(counts, other.counts, std::less_equal()); }

  PageCounts &operator+=(const PageCounts &other) {
    std::ranges::transform(counts, other.counts, counts.begin(), std::plus());
    return *this;
  }
  PageCounts &operator-=(const PageCounts &other) {
    std::ranges::transform(counts, other.counts, counts.begin(), std::minus());
    return *this;
  }
  friend PageCounts operator+(PageCounts left, const PageCounts &right) { return left += right; }
};

} // namespace mlac
