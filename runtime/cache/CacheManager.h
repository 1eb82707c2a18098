#pragma once

#include "runtime/cache/Sequence.h"

#include <list>
#include <map>
#include <span>
#include <string>
#include <tuple>

namespace mlac {

/// The tokens of some whole blocks of kPageTokens, from position 0 on. It is the prefix before it and one block more.
struct Prefix {
  /// Only a first block has the salt. The others have it through the prefix before them.
  using Key = std::tuple<Prefix *, std::string, std::array<int, kPageTokens>>;
  static constexpr int kNoPage = -1;

  Prefix() { pages.fill(kNoPage); }

  const Key *key = nullptr;
  std::array<int, kMaxCacheGroups> pages; ///< of each group, the listed page that ends where this does
  int users = 0;                          ///< those pages, longer prefixes and leases
};

/// The pages that one sequence holds.
struct Lease {
  Sequence sequence;
  Prefix *prefix = nullptr; ///< as much of the sequence as has been published
  int publishedTokens = 0;
  std::string_view salt; ///< keeps its prefixes apart from those with another
  int rewindTokens = 0;  ///< its windows keep enough to shorten it by this many
};

/// Deals out the pages of each cache group, and finds those that already hold a prefix.
///
/// A full page is listed under the prefix that it ends. A listed page is never written to, any number of sequences may
/// hold it, and with none it stays until the room is needed. In each call, `tokens` are the sequence's, from position
/// 0.
class CacheManager {
public:
  CacheManager(std::span<const CacheGroup> groups, const PageCounts &pages);
  CacheManager(const CacheManager &) = delete;
  CacheManager &operator=(const CacheManager &) = delete;
  ~CacheManager() = default;

  /// Gives each group this many pages, and numbers the `heldPages` anew from 0, also in `leases`, which must be all
  /// that hold any. No page may be listed.
  void resize(const PageCounts &pages, std::span<Lease *const> leases);

  PageCounts freePages() const;
  PageCounts cachedPages() const;
  PageCounts availablePages() const { return freePages() + cachedPages(); }
  PageCounts usedPages() const;
  PageLists heldPages() const;
  int holders(size_t group, int page) const { return pools[group].pages[page].holders; }

  /// What the sequence lacks to reach `length` tokens in one step.
  PageCounts missingPages(const Lease &lease, int length) const;
  /// The most that it lacks at any time on its way there, in steps of up to `stepTokens`.
  PageCounts mostMissingPages(const Lease &lease, int length, int stepTokens) const;

  /// Lengthens the sequence to the furthest boundary in `tokens` at which every group has the pages that it needs.
  void share(Lease &lease, std::span<const int> tokens);
  /// A sequence's last token must run, for its logits, and that writes to its pages. If `tokens` lack just one block,
  /// whose pages are listed and idle, this takes them off the list, and lengthens the sequence to all but that token.
  void claimLastPage(Lease &lease, std::span<const int> tokens);
  /// Gives the sequence the pages for `length` tokens, from those that are available. There must be enough.
  void grow(Lease &lease, int length);
  /// Ends a step, of whose tokens the first `standing` stay. Takes back the pages of the others.
  void settle(Lease &lease, int standing);
  /// Lists the pages that the sequence has filled.
  void publish(Lease &lease, std::span<const int> tokens);
  /// Takes back the pages that have left their windows. Those that are listed stay so.
  void slide(Lease &lease);
  /// Forgets the tokens from `length` on. It forgets all if it cannot go on from there, because a window has moved
  /// past or the pages are published.
  void shorten(Lease &lease, int length);
  /// Takes the sequence's pages off the list, since what they hold is of no use to anybody.
  void withdraw(const Lease &lease);
  /// Takes back all of the sequence's pages.
  void release(Lease &lease);

private:
  struct Page {
    int holders = 0;
    Prefix *prefix = nullptr;           ///< if it is listed
    std::list<int>::iterator idlePlace; ///< if it is listed and has no holders
  };
  struct Pool {
    CacheGroup group;
    size_t index = 0;
    std::vector<Page> pages = {};
    std::vector<int> free = {};
    std::list<int> idle = {}; ///< listed pages without holders, the longest unused first
  };

  template <class Count> PageCounts countEach(const Count &count) const;
  Prefix *findNext(Prefix *before, const Lease &lease, std::span<const int> tokens, int start);
  std::vector<Prefix *> findHit(const Lease &lease, std::span<const int> tokens);
  void setPrefix(Lease &lease, Prefix *prefix, int tokens);
  void leave(Prefix *prefix);
  void unlist(Pool &pool, int page);
  static void hold(Pool &pool, PageTable &table, int page);
  static void drop(Pool &pool, int page);
  static void dropBefore(Pool &pool, PageTable &table, int first);
  static void dropFrom(Pool &pool, PageTable &table, int end);

  std::vector<Pool> pools;
  int boundaryTokens = kPageTokens; ///< a page of every group ends at each multiple of this
  std::map<Prefix::Key, Prefix> prefixes;
};

} // namespace mlac
