#include "text/jinja/Workspace.h"

#include "support/Arithmetic.h"
#include "support/Error.h"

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

void Workspace::takeMemory(size_t bytes) {
  bytesLeft -= static_cast<int64_t>(bytes);
  if (bytesLeft < 0)
    fail("rendering takes more than the limit of ", limits.memoryBytes, " bytes of memory");
}

void Workspace::setAuthor(std::string_view text, Author author) {
  spend(4);
  if (!text.empty())
    takeMemory(authorship.record(text, author));
}

std::vector<Passage> Workspace::passagesOf(std::string_view text) {
  std::vector<Passage> passages = authorship.passagesOf(text);
  spend(passages.size());
  return passages;
}

void Workspace::copyAuthors(std::string_view original, const char *copy) {
  for (const Passage &passage : passagesOf(original))
    setAuthor({copy + passage.begin, copy + passage.end}, passage.author);
}

void Workspace::addPassage(TracedText &text, Passage passage) {
  std::vector<Passage> &passages = text.passages;
  if (!passages.empty() && passages.back().end == passage.begin && passages.back().author == passage.author) {
    passages.back().end = passage.end;
  } else {
    takeMemory(sizeof passage);
    passages.push_back(passage);
  }
}

void Workspace::append(TracedText &text, std::string_view more) {
  checkText(text.text.size() + more.size());
  spendOnBytes(more.size());
  const auto offset = static_cast<uint32_t>(text.text.size());
  for (const Passage &passage : passagesOf(more))
    addPassage(text, {offset + passage.begin, offset + passage.end, passage.author});
  text.text += more;
}

void Workspace::appendInPlaceOf(TracedText &text, std::string_view more, std::string_view original) {
  const auto leastTrustedIn = [&](std::string_view part) {
    Author author = Author::Template;
    for (const Passage &passage : passagesOf(part))
      author = std::max(author, passage.author);
    return author;
  };
  const Author author = leastTrustedIn(original);
  if (author == Author::Template || more.empty())
    return append(text, more);
  checkText(text.text.size() + more.size());
  spendOnBytes(more.size());
  const auto offset = static_cast<uint32_t>(text.text.size());
  addPassage(text, {offset, static_cast<uint32_t>(offset + more.size()), std::max(author, leastTrustedIn(more))});
  text.text += more;
}

void Workspace::append(std::vector<Value> &items, Value more) {
  checkItems(items.size() + 1);
  spend();
  items.push_back(more);
}

Value Workspace::string(std::string_view text, bool markup) {
  char *copy = characters(text.size()).data();
  std::ranges::copy(text, copy);
  copyAuthors(text, copy);
  return Value::string({copy, text.size()}, markup);
}

Value Workspace::string(const TracedText &text, bool markup, size_t start) {
  const Value copy = string(std::string_view(text.text).substr(start), markup);
  for (auto passage = std::ranges::upper_bound(text.passages, start, {}, &Passage::end); passage != text.passages.end();
       ++passage) {
    const size_t begin = std::max<size_t>(passage->begin, start);
    setAuthor(copy.asText().substr(begin - start, passage->end - begin), passage->author);
  }
  return copy;
}

std::string_view Workspace::repeat(std::string_view text, size_t times) {
  const size_t size = text.size() * times;
  const std::span<char> result = characters(size);
  for (size_t done = 0; done < size;) {
    const std::string_view piece = done == 0 ? text : std::string_view(result.data(), std::min(done, size - done));
    copyAuthors(piece, &result[done]);
    done += piece.copy(&result[done], piece.size());
  }
  return size == 0 ? "" : std::string_view(result.data(), size);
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
  const auto *start =
      reinterpret_cast<const char *>(joinBytes(std::as_bytes(std::span(left)), std::as_bytes(std::span(right))));
  if (!left.empty() && !right.empty()) {
    if (start != left.data())
      copyAuthors(left, start);
    copyAuthors(right, start + left.size());
  }
  return {start, size};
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

const Value *Workspace::findIndexed(Values entries, std::string_view key) {
  constexpr size_t kNodeBytes = 64, kComparisons = 16;
  Index &index = indices[entries.data()];
  for (; index.covered < entries.size(); index.covered += 2) {
    const Value name = entries[index.covered];
    spend();
    if (name.is(Kind::String)) {
      spendOnBytes(kComparisons * name.size());
      takeMemory(kNodeBytes);
      index.places.emplace(name.asText(), index.covered);
    }
  }
  spend(kComparisons * (1 + key.size() / 64));
  const auto found = index.places.find(key);
  return found != index.places.end() && found->second < entries.size() ? &entries[found->second + 1] : nullptr;
}

std::byte *Workspace::allocate(size_t bytes) {
  constexpr size_t kBlockBytes = 64 << 10;
  const auto addBlock = [&](size_t size) {
    takeMemory(size);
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
