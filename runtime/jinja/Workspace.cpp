#include "runtime/jinja/Workspace.h"

#include "runtime/support/Arithmetic.h"
#include "runtime/support/Error.h"

#include <algorithm>

namespace mlac::jinja {

void Workspace::refuseWork() const {
  if (stepsLeft < 0)
    fail("rendering takes more than the limit of ", limits.steps, " steps");
  fail("rendering nests too deeply for the limit of ", kMaxStackBytes, " bytes of stack");
}

void Workspace::checkText(size_t bytes) const {
  if (bytes > static_cast<size_t>(limits.textBytes))
    fail("the text is longer than the limit of ", limits.textBytes, " bytes");
}

void Workspace::checkItems(size_t count) const {
  if (count > static_cast<size_t>(limits.items))
    fail("a list or dict is longer than the limit of ", limits.items, " items");
}

void Workspace::append(std::string &text, std::string_view more) {
  checkText(text.size() + more.size());
  spendOnBytes(more.size());
  text += more;
}

void Workspace::append(std::vector<Value> &items, Value more) {
  checkItems(items.size() + 1);
  spend();
  items.push_back(more);
}

Value Workspace::string(std::string_view text, bool markup) {
  char *copy = characters(text.size()).data();
  std::ranges::copy(text, copy);
  return Value::string({copy, text.size()}, markup);
}

Value Workspace::sequence(Kind kind, Values items) {
  const std::span<Value> copy = array(items.size());
  std::ranges::copy(items, copy.begin());
  return Value::sequence(kind, copy);
}

std::span<char> Workspace::characters(size_t bytes) {
  checkText(bytes);
  spendOnBytes(bytes);
  return {reinterpret_cast<char *>(allocate(bytes)), bytes};
}

std::span<Value> Workspace::array(size_t count) {
  checkItems(count);
  spendOnBytes(count * sizeof(Value));
  auto *items = reinterpret_cast<Value *>(allocate(count * sizeof(Value)));
  std::uninitialized_default_construct_n(items, count);
  return {items, count};
}

std::string_view Workspace::join(std::string_view left, std::string_view right) {
  const size_t size = left.size() + right.size();
  checkText(size);
  return {reinterpret_cast<const char *>(joinBytes(std::as_bytes(std::span(left)), std::as_bytes(std::span(right)))),
          size};
}

Values Workspace::join(Values left, Values right) {
  const size_t size = left.size() + right.size();
  checkItems(size);
  return {reinterpret_cast<const Value *>(joinBytes(std::as_bytes(left), std::as_bytes(right))), size};
}

const std::byte *Workspace::joinBytes(Bytes left, Bytes right) {
  constexpr size_t kLeastToGrow = 256;
  if (left.empty() || right.empty())
    return left.empty() ? right.data() : left.data();

  const std::byte *start = left.data();
  const size_t size = left.size() + right.size();
  std::span<std::byte> room;
  if (const auto entry = rooms.extract(start + left.size()))
    room = entry.mapped();
  if (room.size() < right.size()) {
    const size_t capacity = size < kLeastToGrow ? size : size + size / 2;
    spendOnBytes(left.size());
    room = {allocate(capacity), capacity};
    start = room.data();
    std::ranges::copy(left, room.begin());
    room = room.subspan(left.size());
  }
  spendOnBytes(right.size());
  std::ranges::copy(right, room.begin());
  room = room.subspan(right.size());
  if (!room.empty())
    rooms.emplace(room.data(), room);
  return start;
}

std::byte *Workspace::allocate(size_t bytes) {
  constexpr size_t kBlockBytes = 64 << 10;
  const auto addBlock = [&](size_t size) {
    bytesLeft -= static_cast<int64_t>(size);
    if (bytesLeft < 0)
      fail("rendering takes more than the limit of ", limits.memoryBytes, " bytes of memory");
    return std::span(blocks.emplace_back(std::make_unique_for_overwrite<std::byte[]>(size)).get(), size);
  };
  bytes = roundUp(static_cast<int64_t>(bytes), alignof(Value));
  if (bytes > kBlockBytes / 8)
    return addBlock(bytes).data();
  if (bytes > unused.size())
    unused = addBlock(kBlockBytes);
  std::byte *start = unused.data();
  unused = unused.subspan(bytes);
  return start;
}

void checkValueDepth(int depth) {
  if (depth > kMaxValueDepth)
    fail("a value nests deeper than the limit of ", kMaxValueDepth, " levels");
}

} // namespace mlac::jinja
