#pragma once

#include <algorithm>
#include <cassert>
#include <functional>
#include <memory>
#include <vector>

#include <cuda.h>

namespace mlac::cuda {

/// Driver objects, released in the reverse order of their making.
class Resources {
public:
  Resources() = default;
  Resources(const Resources &) = delete;
  Resources &operator=(const Resources &) = delete;
  ~Resources() {
    std::for_each(entries.rbegin(), entries.rend(), [](const Entry &entry) { entry.release(); });
  }

  /// Memory has an `address`, by which it can be released early.
  template <class Handle> Handle keep(Handle handle, CUresult (*release)(Handle), const void *address = nullptr) {
    entries.push_back({[=] { release(handle); }, address});
    return handle;
  }

  template <class Object> Object *keep(std::unique_ptr<Object> object) {
    Object *kept = object.get();
    entries.push_back({[owner = std::shared_ptr<Object>(std::move(object))]() mutable { owner.reset(); }});
    return kept;
  }

  void releaseAt(const void *address) {
    const auto entry = std::ranges::find(entries, address, &Entry::address);
    assert(address && entry != entries.end());
    entry->release();
    entries.erase(entry);
  }

private:
  struct Entry {
    std::function<void()> release;
    const void *address = nullptr;
  };

  std::vector<Entry> entries;
};

} // namespace mlac::cuda
