#include "runtime/cache/CacheManager.h"

#include <cassert>
#include <utility>

namespace mlac {
namespace {

Prefix::Key keyOf(Prefix *before, const Lease &lease, std::span<const int> tokens, int start) {
  Prefix::Key key = {before, std::string(start == 0 ? lease.salt : ""), {}};
  std::ranges::copy(tokens.subspan(start, kPageTokens), std::get<2>(key).begin());
  return key;
}

} // namespace

CacheManager::CacheManager(std::span<const CacheGroup> groups, const PageCounts &pages) {
  for (const CacheGroup &group : groups) {
    pools.push_back({group, pools.size()});
    boundaryTokens = std::lcm(boundaryTokens, group.pageTokens());
  }
  resize(pages, {});
}

// The lowest pages are dealt out first, so that memory that is never needed is never touched.
void CacheManager::resize(const PageCounts &pages, std::span<Lease *const> leases) {
  assert(prefixes.empty());
  const PageLists heldLists = heldPages();
  for (Pool &pool : pools) {
    const std::vector<int> &held = heldLists[pool.index];
    pool.pages.assign(pages[pool.index], {});
    pool.free.resize(pool.pages.size() - held.size());
    std::iota(pool.free.rbegin(), pool.free.rend(), static_cast<int>(held.size()));
    for (Lease *lease : leases)
      for (int &page : lease->sequence.tables[pool.index].pages) {
        page = static_cast<int>(std::ranges::lower_bound(held, page) - held.begin());
        ++pool.pages[page].holders;
      }
  }
}

template <class Count> PageCounts CacheManager::countEach(const Count &count) const {
  PageCounts counts;
  for (const Pool &pool : pools)
    counts[pool.index] = static_cast<int>(count(pool));
  return counts;
}

PageCounts CacheManager::freePages() const {
  return countEach([](const Pool &pool) { return pool.free.size(); });
}

PageCounts CacheManager::cachedPages() const {
  return countEach([](const Pool &pool) { return pool.idle.size(); });
}

PageCounts CacheManager::usedPages() const {
  return countEach([](const Pool &pool) { return pool.pages.size() - pool.free.size() - pool.idle.size(); });
}

PageLists CacheManager::heldPages() const {
  PageLists held;
  for (const Pool &pool : pools)
    for (int page = 0; page < std::ssize(pool.pages); ++page)
      if (pool.pages[page].holders > 0)
        held[pool.index].push_back(page);
  return held;
}

PageCounts CacheManager::missingPages(const Lease &lease, int length) const {
  return countEach([&](const Pool &pool) {
    return std::max(pool.group.pagesFor(length) - lease.sequence.tables[pool.index].end(), 0);
  });
}

PageCounts CacheManager::mostMissingPages(const Lease &lease, int length, int stepTokens) const {
  return countEach([&](const Pool &pool) {
    const CacheGroup &group = pool.group;
    const int reach = group.firstPageAt(lease.sequence.length) + group.mostPages(length, stepTokens);
    return std::max(std::min(group.pagesFor(length), reach) - lease.sequence.tables[pool.index].end(), 0);
  });
}

void CacheManager::hold(Pool &pool, PageTable &table, int page) {
  if (pool.pages[page].holders++ == 0 && pool.pages[page].prefix)
    pool.idle.erase(pool.pages[page].idlePlace);
  table.pages.push_back(page);
}

void CacheManager::drop(Pool &pool, int page) {
  if (--pool.pages[page].holders > 0)
    return;
  if (pool.pages[page].prefix)
    pool.pages[page].idlePlace = pool.idle.insert(pool.idle.end(), page);
  else
    pool.free.push_back(page);
}

void CacheManager::dropBefore(Pool &pool, PageTable &table, int first) {
  if (first <= table.first)
    return;
  const auto kept = table.pages.begin() + (std::min(first, table.end()) - table.first);
  std::for_each(table.pages.begin(), kept, [&](int page) { drop(pool, page); });
  table.pages.erase(table.pages.begin(), kept);
  table.first = first;
}

// A page is of no use without those before it, so the last goes idle first, and is the first to be evicted.
void CacheManager::dropFrom(Pool &pool, PageTable &table, int end) {
  for (; !table.pages.empty() && table.end() > end; table.pages.pop_back())
    drop(pool, table.pages.back());
}

void CacheManager::leave(Prefix *prefix) {
  while (prefix && --prefix->users == 0) {
    const auto entry = prefixes.find(*prefix->key);
    prefix = std::get<0>(entry->first);
    prefixes.erase(entry);
  }
}

void CacheManager::setPrefix(Lease &lease, Prefix *prefix, int tokens) {
  if (prefix)
    ++prefix->users;
  leave(std::exchange(lease.prefix, prefix));
  lease.publishedTokens = tokens;
}

void CacheManager::unlist(Pool &pool, int page) {
  if (Prefix *prefix = std::exchange(pool.pages[page].prefix, nullptr)) {
    prefix->pages[pool.index] = Prefix::kNoPage;
    leave(prefix);
  }
}

Prefix *CacheManager::findNext(Prefix *before, const Lease &lease, std::span<const int> tokens, int start) {
  if (prefixes.empty() || std::ssize(tokens) < start + kPageTokens)
    return nullptr;
  const auto found = prefixes.find(keyOf(before, lease, tokens, start));
  return found == prefixes.end() ? nullptr : &found->second;
}

/// The prefixes that follow the sequence's, a block each, up to the furthest boundary from which it could go on.
std::vector<Prefix *> CacheManager::findHit(const Lease &lease, std::span<const int> tokens) {
  std::vector<Prefix *> path;
  size_t hit = 0;
  PageCounts listedFrom; // of each group, the first page after the last that is missing
  int end = lease.sequence.length;
  for (Prefix *prefix = lease.prefix; (prefix = findNext(prefix, lease, tokens, end)) != nullptr;) {
    path.push_back(prefix);
    end += kPageTokens;
    bool hasPages = end % boundaryTokens == 0;
    for (const Pool &pool : pools) {
      if (end % pool.group.pageTokens() == 0 && prefix->pages[pool.index] == Prefix::kNoPage)
        listedFrom[pool.index] = pool.group.pagesFor(end);
      hasPages &= listedFrom[pool.index] <= pool.group.firstPageAt(end);
    }
    hit = hasPages ? path.size() : hit;
  }
  path.resize(hit);
  return path;
}

void CacheManager::share(Lease &lease, std::span<const int> tokens) {
  const int start = lease.sequence.length;
  if (start != lease.publishedTokens || start % boundaryTokens != 0)
    return;
  const std::vector<Prefix *> path = findHit(lease, tokens);
  if (path.empty())
    return;
  const int end = start + static_cast<int>(path.size()) * kPageTokens;
  for (Pool &pool : pools) {
    PageTable &table = lease.sequence.tables[pool.index];
    dropBefore(pool, table, pool.group.firstPageAt(end));
    while (table.end() < pool.group.pagesFor(end)) {
      const int pageEnd = (table.end() + 1) * pool.group.pageTokens();
      hold(pool, table, path[(pageEnd - start) / kPageTokens - 1]->pages[pool.index]);
    }
  }
  lease.sequence.length = end;
  setPrefix(lease, path.back(), end);
}

void CacheManager::claimLastPage(Lease &lease, std::span<const int> tokens) {
  const int start = lease.sequence.length;
  if (start != lease.publishedTokens || std::ssize(tokens) != start + kPageTokens || boundaryTokens != kPageTokens)
    return;
  const Prefix *last = findNext(lease.prefix, lease, tokens, start);
  if (!last)
    return;
  const std::array<int, kMaxCacheGroups> pages = last->pages; // the prefix may go with them
  if (std::ranges::any_of(pools, [&](const Pool &pool) {
        return pages[pool.index] == Prefix::kNoPage || holders(pool.index, pages[pool.index]) > 0;
      }))
    return;
  for (Pool &pool : pools) {
    hold(pool, lease.sequence.tables[pool.index], pages[pool.index]);
    unlist(pool, pages[pool.index]);
  }
  lease.sequence.length += kPageTokens - 1;
  slide(lease);
}

void CacheManager::grow(Lease &lease, int length) {
  for (Pool &pool : pools)
    for (PageTable &table = lease.sequence.tables[pool.index]; table.end() < pool.group.pagesFor(length);) {
      assert(!pool.free.empty() || !pool.idle.empty());
      const int page = pool.free.empty() ? pool.idle.front() : pool.free.back();
      if (!pool.free.empty())
        pool.free.pop_back();
      hold(pool, table, page);
      unlist(pool, page);
    }
}

void CacheManager::settle(Lease &lease, int standing) {
  lease.sequence.length += standing;
  shorten(lease, lease.sequence.length);
}

void CacheManager::publish(Lease &lease, std::span<const int> tokens) {
  for (int end = lease.publishedTokens + kPageTokens; end <= lease.sequence.length; end += kPageTokens) {
    const auto [entry, isNew] = prefixes.try_emplace(keyOf(lease.prefix, lease, tokens, end - kPageTokens));
    Prefix &prefix = entry->second;
    prefix.key = &entry->first;
    if (isNew && lease.prefix)
      ++lease.prefix->users;
    setPrefix(lease, &prefix, end);

    for (Pool &pool : pools) {
      const PageTable &table = lease.sequence.tables[pool.index];
      const int index = pool.group.pagesFor(end) - 1;
      if (end % pool.group.pageTokens() != 0 || index < table.first)
        continue;
      // If another page has the same tokens, that one stays on the list, and counts as just used.
      if (int &listed = prefix.pages[pool.index]; listed == Prefix::kNoPage) {
        listed = table[index];
        pool.pages[listed].prefix = &prefix;
        ++prefix.users;
      } else if (pool.pages[listed].holders == 0) {
        pool.idle.splice(pool.idle.end(), pool.idle, pool.pages[listed].idlePlace);
      }
    }
  }
}

void CacheManager::slide(Lease &lease) {
  for (Pool &pool : pools)
    dropBefore(pool, lease.sequence.tables[pool.index],
               pool.group.firstPageAt(lease.sequence.length - lease.rewindTokens));
}

void CacheManager::shorten(Lease &lease, int length) {
  length = std::min(length, lease.sequence.length);
  if (length < lease.publishedTokens ||
      std::ranges::any_of(
          pools,
          [&](const Pool &pool) { return pool.group.firstPageAt(length) < lease.sequence.tables[pool.index].first; }))
    return release(lease);
  lease.sequence.length = length;
  for (Pool &pool : pools)
    dropFrom(pool, lease.sequence.tables[pool.index], pool.group.pagesFor(length));
}

void CacheManager::withdraw(const Lease &lease) {
  for (Pool &pool : pools)
    for (const int page : lease.sequence.tables[pool.index].pages)
      unlist(pool, page);
}

void CacheManager::release(Lease &lease) {
  for (Pool &pool : pools)
    dropFrom(pool, lease.sequence.tables[pool.index], 0);
  lease.sequence = {};
  setPrefix(lease, nullptr, 0);
}

} // namespace mlac
