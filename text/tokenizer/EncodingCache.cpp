#include "text/tokenizer/EncodingCache.h"

namespace mlac {
namespace {

/// A shorter stretch is encoded as soon as it is found.
constexpr size_t kLeastStretchBytes = 32;
/// No stretch may push all the others out.
constexpr int64_t kLeastEntries = 8;

} // namespace

void EncodingCache::Scope::recall(std::string_view stretch, const MarkerGuard &guard, std::vector<int32_t> &ids,
                                  const std::function<void()> &encode) const {
  if (!cache || stretch.size() < kLeastStretchBytes || std::ssize(stretch) > cache->maxBytes / kLeastEntries)
    return encode();
  std::string key = std::to_string(name.size()) + ' ' + name + guard.describeWithin(stretch) + ':';
  key += stretch;
  if (cache->appendKnown(key, ids))
    return;
  const int64_t start = std::ssize(ids);
  encode();
  cache->add({std::move(key), {ids.begin() + start, ids.end()}});
}

int64_t EncodingCache::Entry::bytes() const {
  constexpr int64_t kNodeBytes = 192; // in the list and the map, with what the allocator adds
  return kNodeBytes + std::ssize(key) + 4 * std::ssize(ids);
}

bool EncodingCache::appendKnown(std::string_view key, std::vector<int32_t> &ids) {
  const std::scoped_lock lock(mutex);
  const auto found = places.find(key);
  if (found == places.end())
    return false;
  entries.splice(entries.end(), entries, found->second);
  ids.insert(ids.end(), found->second->ids.begin(), found->second->ids.end());
  return true;
}

void EncodingCache::add(Entry entry) {
  entry.key.shrink_to_fit();
  const std::scoped_lock lock(mutex);
  if (places.contains(entry.key)) // another thread was quicker
    return;
  const auto place = entries.insert(entries.end(), std::move(entry));
  places.emplace(place->key, place);
  for (bytes += place->bytes(); bytes > maxBytes; entries.pop_front()) {
    bytes -= entries.front().bytes();
    places.erase(entries.front().key);
  }
}

} // namespace mlac
