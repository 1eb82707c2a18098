#pragma once

#include "text/jinja/Authorship.h"
#include "text/jinja/Limits.h"
#include "text/jinja/Value.h"

#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

namespace mlac::jinja {

/// The memory of one render, freed all at once at its end, and the count of its work. Every limit on a render is
/// checked here, before the memory is taken or the work is done. All text is copied here too, and so keeps its authors.
class Workspace {
public:
  explicit Workspace(const Limits &limits) : limits(limits), stepsLeft(limits.steps), bytesLeft(limits.memoryBytes) {}

  /// Whatever loops or recurses calls this.
  void spend(size_t steps = 1) {
    stepsLeft -= static_cast<int64_t>(steps);
    if (stepsLeft < 0 || stackPointer() + kMaxStackBytes < stackBase)
      refuseWork();
  }
  /// For copying or comparing text.
  void spendOnBytes(size_t bytes) { spend(1 + bytes / 64); }
  /// For searching text, or walking it by characters.
  void spendOnScan(size_t bytes) { spend(1 + bytes / 8); }

  void checkText(size_t bytes) const;
  void checkItems(size_t count) const;

  /// `text` outlives the render.
  void setAuthor(std::string_view text, Author author);

  /// For text and lists under construction.
  void append(TracedText &text, std::string_view more);
  /// Appends what stands in place of `original`, such as its escape, and is trusted no more than that.
  void appendInPlaceOf(TracedText &text, std::string_view more, std::string_view original);
  void append(std::vector<Value> &items, Value more);

  Value string(std::string_view text, bool markup = false);
  /// What `text` holds from `start` on.
  Value string(const TracedText &text, bool markup = false, size_t start = 0);
  Value sequence(Kind kind, Values items);
  /// `items` must outlive the render.
  Value generator(Values items) { return Value::generator(make<Values>(items)); }
  /// Undefined values, to be filled in.
  std::span<Value> array(size_t count);
  std::string_view repeat(std::string_view text, size_t times);

  /// A long result gets room to grow in place, so `text = text + more` in a loop takes linear time.
  std::string_view join(std::string_view left, std::string_view right);
  Values join(Values left, Values right);

  /// The value for a key that is a string, among keys and values in turn, or null. It keeps an index of `entries`,
  /// which may gain more at their end, and must outlive the render.
  const Value *findIndexed(Values entries, std::string_view key);

  template <class Type, class... Arguments> Type *make(Arguments &&...arguments) {
    static_assert(std::is_trivially_destructible_v<Type> && alignof(Type) <= alignof(Value));
    return new (allocate(sizeof(Type))) Type(std::forward<Arguments>(arguments)...);
  }

private:
  using Bytes = std::span<const std::byte>;
  struct Index {
    std::map<std::string_view, size_t> places;
    size_t covered = 0;
  };

  static uintptr_t stackPointer() { return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)); }
  [[noreturn]] void refuseWork() const;
  void takeMemory(size_t bytes);
  std::span<char> characters(size_t bytes);
  std::vector<Passage> passagesOf(std::string_view text);
  void addPassage(TracedText &text, Passage passage);
  void copyAuthors(std::string_view original, const char *copy);
  std::byte *allocate(size_t bytes);
  const std::byte *joinBytes(Bytes left, Bytes right);

  Limits limits;
  int64_t stepsLeft, bytesLeft;
  uintptr_t stackBase = stackPointer();
  std::vector<std::unique_ptr<std::byte[]>> blocks;
  std::span<std::byte> unused;
  /// The room behind each result of `join`, by its address.
  std::unordered_map<const std::byte *, std::span<std::byte>> rooms;
  Authorship authorship;
  /// By the address of a dict's entries.
  std::unordered_map<const Value *, Index> indices;
};

/// Refuses a list or dict at `depth` inside others, if that is past the limit.
void checkValueDepth(int depth);

} // namespace mlac::jinja
