#include "server/http/Rope.h"

#include "support/Units.h"

#include <utility>

namespace mlac::serve {
namespace {

constexpr size_t kBlockBytes = 32 * kKiB;

} // namespace

Rope::Rope(std::string bytes) : length(bytes.size()) {
  if (!bytes.empty())
    blocks.push_back(std::move(bytes));
}

Rope &Rope::operator<<(std::string_view bytes) {
  if (bytes.empty())
    return *this;
  if (blocks.empty() || blocks.back().size() + bytes.size() > kBlockBytes) {
    if (!blocks.empty() && blocks.back().size() <= kBlockBytes)
      blocks.back().shrink_to_fit();
    blocks.emplace_back();
  }
  blocks.back() += bytes;
  length += bytes.size();
  return *this;
}

void Rope::splice(Rope &other) {
  // Each block is one write to a socket, so short ones are joined.
  while (!empty() && !other.empty() && other.size() < kBlockBytes)
    *this << other.takeBlock();
  blocks.splice(blocks.end(), other.blocks);
  length += std::exchange(other.length, 0);
}

std::string Rope::takeBlock() {
  if (blocks.empty())
    return {};
  std::string block = std::move(blocks.front());
  blocks.pop_front();
  length -= block.size();
  return block;
}

} // namespace mlac::serve
