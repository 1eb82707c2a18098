#include "text/jinja/Authorship.h"

#include <algorithm>

namespace mlac::jinja {

size_t Authorship::record(std::string_view text, Author author) {
  constexpr size_t kNodeBytes = 64;
  const auto begin = reinterpret_cast<uintptr_t>(text.data()), end = begin + text.size();
  if (const auto before = runs.find(begin); before != runs.end() && before->second.author == author) {
    auto longer = runs.extract(before);
    longer.key() = end;
    runs.insert(std::move(longer));
    return 0;
  }
  runs.emplace(end, Run{begin, author});
  return kNodeBytes;
}

std::vector<Passage> Authorship::passagesOf(std::string_view text) const {
  std::vector<Passage> passages;
  if (text.empty())
    return passages;
  const auto begin = reinterpret_cast<uintptr_t>(text.data()), end = begin + text.size();
  for (auto run = runs.upper_bound(begin); run != runs.end() && run->second.begin < end; ++run)
    passages.push_back({static_cast<uint32_t>(std::max(run->second.begin, begin) - begin),
                        static_cast<uint32_t>(std::min(run->first, end) - begin), run->second.author});
  return passages;
}

} // namespace mlac::jinja
