#pragma once

#include "support/Units.h"
#include "text/tokenizer/MarkerGuard.h"

#include <functional>
#include <list>
#include <map>
#include <mutex>

namespace mlac {

/// The ids that one tokenizer gave to recent stretches of text between added tokens, since a chat comes again with
/// each turn. Stretches are compared whole, and not by hashes. Any number of threads may use it at once.
class EncodingCache {
public:
  /// A part of the cache, which shares no stretch with a part of another name. Without a cache it keeps nothing.
  struct Scope {
    /// Appends to `ids` what `encode` would. All guards in a scope must have the same markers.
    void recall(std::string_view stretch, const MarkerGuard &guard, std::vector<int32_t> &ids,
                const std::function<void()> &encode) const;

    EncodingCache *cache = nullptr;
    std::string name = {};
  };

  /// The default holds about four million tokens.
  explicit EncodingCache(int64_t maxBytes = 32 * kMiB) : maxBytes(maxBytes) {}

private:
  struct Entry {
    int64_t bytes() const;

    std::string key;
    std::vector<int32_t> ids;
  };

  bool appendKnown(std::string_view key, std::vector<int32_t> &ids);
  void add(Entry entry);

  const int64_t maxBytes;
  std::mutex mutex;
  std::list<Entry> entries; ///< the longest unused first
  std::map<std::string_view, std::list<Entry>::iterator> places;
  int64_t bytes = 0;
};

} // namespace mlac
