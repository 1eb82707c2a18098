#pragma once

#include "abi/Step.h"
#include "runtime/cache/PagePool.h"

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>

namespace mlac {

/// Stands for the tokens of some whole pages, from position 0 on. No id is used twice; 0 is the empty prefix.
using PrefixId = uint64_t;

/// The pages that one sequence holds.
struct Lease {
  Sequence sequence;
  int listedPages = 0; ///< how many of its first pages `prefix` covers
  PrefixId prefix = 0;
  std::string_view salt; ///< keeps its prefixes apart from those with another
};

/// Deals out the cache's pages, and finds those that already hold a prefix.
///
/// A full page is listed under the prefix before it and its own tokens. A listed page is never written to, any number
/// of sequences may hold it, and with none it stays until the room is needed. In each call, `tokens` are the
/// sequence's, from position 0.
class PageCache {
public:
  explicit PageCache(int pages);

  int freePages() const { return static_cast<int>(free.size()); }
  int cachedPages() const { return static_cast<int>(idle.size()); }
  int availablePages() const { return freePages() + cachedPages(); }
  int usedPages() const { return static_cast<int>(pages.size()) - availablePages(); }
  int holders(int page) const { return pages[page].holders; }

  /// Lengthens the sequence by each whole page of `tokens` that is listed.
  void share(Lease &lease, std::span<const int> tokens);
  /// A sequence's last token must run, for its logits, and that writes to its page. If `tokens` lack just one page,
  /// which is listed and idle, this takes it off the list, and lengthens the sequence to all but that token.
  void claimLastPage(Lease &lease, std::span<const int> tokens);
  /// Gives the sequence the pages for `length` tokens, from those that are available. There must be enough.
  void grow(Lease &lease, int length);
  /// Lists the pages that the sequence has filled.
  void publish(Lease &lease, std::span<const int> tokens);
  /// Takes the sequence's pages off the list, since what they hold is of no use to anybody.
  void withdraw(const Lease &lease);
  /// Takes back all of the sequence's pages.
  void release(Lease &lease);

private:
  /// Only a first page has the salt. The others have it through their prefix.
  using Key = std::tuple<PrefixId, std::string, std::array<int, kPageTokens>>;
  using Listing = std::map<Key, int>;

  struct Page {
    int holders = 0;
    PrefixId prefix = 0; ///< the one that it ends, once it has been listed
    std::optional<Listing::iterator> entry;
    std::list<int>::iterator idlePlace; ///< if it is listed and has no holders
  };

  static Key nextKey(const Lease &lease, std::span<const int> tokens);
  std::optional<int> findNext(const Lease &lease, std::span<const int> tokens) const;
  void hold(Lease &lease, int page);
  void unlist(int page);

  std::vector<Page> pages;
  std::vector<int> free;
  std::list<int> idle; ///< listed pages without holders, the longest unused first
  Listing listing;
  PrefixId lastPrefix = 0;
};

} // namespace mlac
