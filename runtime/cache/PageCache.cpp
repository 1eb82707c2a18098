#include "runtime/cache/PageCache.h"

#include <algorithm>
#include <cassert>
#include <numeric>
#include <ranges>
#include <utility>

namespace mlac {

PageCache::PageCache(int pages) : pages(pages), free(pages) { std::iota(free.rbegin(), free.rend(), 0); }

PageCache::Key PageCache::nextKey(const Lease &lease, std::span<const int> tokens) {
  Key key = {lease.prefix, std::string(lease.listedPages == 0 ? lease.salt : ""), {}};
  std::ranges::copy(tokens.subspan(static_cast<size_t>(lease.listedPages) * kPageTokens, kPageTokens),
                    std::get<2>(key).begin());
  return key;
}

std::optional<int> PageCache::findNext(const Lease &lease, std::span<const int> tokens) const {
  if (std::ssize(lease.sequence.pages) != lease.listedPages || std::ssize(tokens) < lease.sequence.length + kPageTokens)
    return std::nullopt;
  const auto found = listing.find(nextKey(lease, tokens));
  return found == listing.end() ? std::nullopt : std::optional(found->second);
}

void PageCache::hold(Lease &lease, int page) {
  if (pages[page].holders++ == 0 && pages[page].entry)
    idle.erase(pages[page].idlePlace);
  lease.sequence.pages.push_back(page);
}

void PageCache::unlist(int page) {
  if (const std::optional<Listing::iterator> entry = std::exchange(pages[page].entry, std::nullopt))
    listing.erase(*entry);
}

void PageCache::share(Lease &lease, std::span<const int> tokens) {
  while (const std::optional<int> page = findNext(lease, tokens)) {
    hold(lease, *page);
    lease.sequence.length += kPageTokens;
    lease.prefix = pages[*page].prefix;
    ++lease.listedPages;
  }
}

// The page keeps its id, so the pages that follow it are found again once it is published anew.
void PageCache::claimLastPage(Lease &lease, std::span<const int> tokens) {
  if (std::ssize(tokens) != lease.sequence.length + kPageTokens)
    return;
  if (const std::optional<int> page = findNext(lease, tokens); page && pages[*page].holders == 0) {
    hold(lease, *page);
    unlist(*page);
    lease.sequence.length += kPageTokens - 1;
  }
}

void PageCache::grow(Lease &lease, int length) {
  while (std::ssize(lease.sequence.pages) < PagePool::pagesFor(length)) {
    assert(availablePages() > 0);
    const int page = free.empty() ? idle.front() : free.back();
    if (!free.empty())
      free.pop_back();
    hold(lease, page);
    unlist(page);
    pages[page].prefix = 0;
  }
}

void PageCache::publish(Lease &lease, std::span<const int> tokens) {
  for (; lease.listedPages < lease.sequence.length / kPageTokens; ++lease.listedPages) {
    const int own = lease.sequence.pages[lease.listedPages];
    const auto [entry, isNew] = listing.try_emplace(nextKey(lease, tokens), own);
    // If another page has the same tokens, that one stays on the list, and counts as just used.
    Page &listed = pages[entry->second];
    if (isNew)
      listed.entry = entry;
    else if (listed.holders == 0)
      idle.splice(idle.end(), idle, listed.idlePlace);
    if (listed.prefix == 0)
      listed.prefix = ++lastPrefix;
    lease.prefix = listed.prefix;
  }
}

void PageCache::withdraw(const Lease &lease) {
  for (const int page : lease.sequence.pages)
    unlist(page);
}

// A page is of no use without those before it, so the last goes idle first, and is the first to be evicted.
void PageCache::release(Lease &lease) {
  for (const int page : std::views::reverse(lease.sequence.pages)) {
    if (--pages[page].holders > 0)
      continue;
    if (pages[page].entry)
      pages[page].idlePlace = idle.insert(idle.end(), page);
    else
      free.push_back(page);
  }
  lease = {};
}

} // namespace mlac
