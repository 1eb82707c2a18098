#include "text/tokenizer/MarkerGuard.h"

#include "text/tokenizer/Nfc.h"

#include <algorithm>

namespace mlac {

std::span<const std::string_view> MarkerGuard::touchedBy(std::string_view part) const {
  const auto first = std::ranges::partition_point(
      guarded, [&](std::string_view stretch) { return stretch.data() + stretch.size() <= part.data(); });
  const auto last = std::partition_point(
      first, guarded.end(), [&](std::string_view stretch) { return stretch.data() < part.data() + part.size(); });
  return {first, last};
}

MarkerGuard MarkerGuard::within(std::string_view part) const {
  return guarded.empty() ? *this : MarkerGuard(*markers, touchedBy(part));
}

std::string MarkerGuard::describeWithin(std::string_view part) const {
  const auto placeOf = [&](const char *byte) {
    return std::to_string(std::clamp<ptrdiff_t>(byte - part.data(), 0, std::ssize(part)));
  };
  std::string bounds;
  for (const std::string_view stretch : touchedBy(part))
    bounds += placeOf(stretch.data()) + '-' + placeOf(stretch.data() + stretch.size()) + ' ';
  return bounds;
}

MarkerGuard MarkerGuard::overAllOf(const std::string_view &copy) const {
  return guarded.empty() ? *this : MarkerGuard(*markers, {&copy, 1});
}

MarkerGuard MarkerGuard::normalise(std::string_view part, std::string &normal,
                                   std::vector<std::string_view> &stretches) const {
  // The part is normalised in chunks, each of which ends with a guarded stretch and the marks that cling to it. A
  // chunk's result is guarded from where it differs from what the text before the stretch would give alone.
  std::vector<std::pair<size_t, size_t>> bounds;
  size_t done = 0;
  normal.clear();
  for (const std::string_view stretch : touchedBy(part)) {
    const size_t begin = std::max<ptrdiff_t>(stretch.data() - part.data(), static_cast<ptrdiff_t>(done));
    size_t end = std::min<size_t>(stretch.data() + stretch.size() - part.data(), part.size());
    if (end <= done)
      continue;
    end += firstNfcBoundary(part.substr(end));
    const std::string before = toNfc(part.substr(done, begin - done)), chunk = toNfc(part.substr(done, end - done));
    const size_t unchanged = std::ranges::mismatch(before, chunk).in1 - before.begin();
    bounds.emplace_back(normal.size() + unchanged, chunk.size() - unchanged);
    normal += chunk;
    done = end;
  }
  normal += toNfc(part.substr(done));

  stretches.clear();
  for (const auto &[begin, size] : bounds)
    stretches.push_back(std::string_view(normal).substr(begin, size));
  return stretches.empty() ? MarkerGuard() : MarkerGuard(*markers, stretches);
}

} // namespace mlac
