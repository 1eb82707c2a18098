#include "runtime/engine/Redrawer.h"

#include <algorithm>
#include <cstring>

namespace mlac {
namespace {

/// The masks of 256 rows of the largest vocabularies. It comes out of the engine's headroom.
constexpr int64_t kUsualBytes = 8 * kMiB;

int64_t bytesOf(size_t edits, size_t maskWords) {
  return static_cast<int64_t>(sizeof(RowToRedraw) + edits * sizeof(LogitEdit) + maskWords * sizeof(uint32_t));
}

} // namespace

Redrawer::Redrawer(Device &device, int kernel, int vocabulary)
    : device(device), kernel(kernel), vocabulary(vocabulary),
      capacity(std::max(kUsualBytes, bytesOf(vocabulary, divideUp(vocabulary, 32)))),
      onHost(device.allocateOnHost(capacity)), onDevice(device.allocate(capacity)) {}

/// Returns the bytes.
size_t Redrawer::pack(std::span<const AdjustedRow> rows) {
  size_t used = rows.size() * sizeof(RowToRedraw);
  const auto append = [&](const auto &values) {
    const auto word = static_cast<int>(used / sizeof(uint32_t));
    used = std::ranges::copy(std::as_bytes(std::span(values)), onHost + used).out - onHost;
    return word;
  };
  for (size_t index = 0; index < rows.size(); ++index) {
    const auto &[edits, mask] = *rows[index].adjustment;
    const RowToRedraw entry = {.draw = rows[index].draw,
                               .row = rows[index].row,
                               .width = vocabulary,
                               .mask = mask.empty() ? RowToRedraw::kNoMask : append(mask),
                               .firstEdit = append(edits),
                               .edits = static_cast<int>(edits.size())};
    std::memcpy(onHost + index * sizeof entry, &entry, sizeof entry);
  }
  return used;
}

void Redrawer::run(std::span<const AdjustedRow> rows, std::byte *logits, std::byte *tokens) {
  while (!rows.empty()) {
    int64_t bytes = 0;
    const auto end = std::ranges::find_if(rows, [&](const AdjustedRow &row) {
      return (bytes += bytesOf(row.adjustment->edits.size(), row.adjustment->mask.size())) > capacity;
    });
    const auto count = static_cast<int>(end - rows.begin());
    device.upload({onHost, pack(rows.first(count))}, onDevice);
    const BoundLaunch launch = {kernel, count, {{}, {count}, {logits, tokens, onDevice}, nullptr}};
    device.run({&launch, 1});
    rows = rows.subspan(count);
    if (!rows.empty())
      device.finish();
  }
}

} // namespace mlac
