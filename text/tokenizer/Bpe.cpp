#include "text/tokenizer/Bpe.h"

#include "support/Json.h"

#include <bit>
#include <queue>

namespace mlac {
namespace {

/// Llama 3, with 128,000 tokens, has 280,000 merges.
constexpr size_t kMaxMerges = size_t{4} * Vocabulary::kMaxTokens;

bool occursInUtf8(int byte) { return byte != 0xc0 && byte != 0xc1 && byte < 0xf5; }

/// A merge is written "a b" or ["a", "b"].
std::optional<std::pair<std::string, std::string>> halvesOf(const Json &merge) {
  if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string())
    return std::pair(merge[0].get<std::string>(), merge[1].get<std::string>());
  if (!merge.is_string())
    return std::nullopt;
  const auto &text = merge.get_ref<const std::string &>();
  const size_t space = text.find(' ');
  if (space == std::string::npos || space != text.rfind(' '))
    return std::nullopt;
  return std::pair(text.substr(0, space), text.substr(space + 1));
}

} // namespace

/// The tokens of a piece as a linked list, and the merges that they allow in a heap. One serves many pieces in turn.
class Bpe::Piece {
public:
  Piece(const Bpe &bpe, const MarkerGuard &guard) : bpe(bpe), guard(guard) {}

  void encode(std::string_view bytes, std::vector<int32_t> &ids) {
    source = bytes;
    spell(bytes);
    for (int32_t position = 0; position < end(); ++position)
      offer(position);
    while (!candidates.empty()) {
      const uint64_t best = candidates.top();
      candidates.pop();
      const auto position = static_cast<int32_t>(best);
      // An earlier merge may have taken either half.
      if (symbols[position].rank == static_cast<int32_t>(best >> 32))
        mergeWithNext(position);
    }
    for (int32_t position = 0; position < end(); position = symbols[position].next)
      ids.push_back(symbols[position].id);
  }

private:
  struct Symbol {
    int32_t id, previous, next;
    /// Of the merge with the next symbol.
    int32_t rank = kNone, result = kNone;
  };

  int32_t end() const { return static_cast<int32_t>(symbols.size()); }

  void spell(std::string_view bytes) {
    symbols.clear();
    bool followsUnknown = false;
    for (const char byte : bytes) {
      const int32_t id = bpe.byteTokens[static_cast<uint8_t>(byte)];
      if (id != kNone)
        symbols.push_back({id, end() - 1, end() + 1});
      else if (bpe.unknown && !(followsUnknown && bpe.fusesUnknown))
        symbols.push_back({*bpe.unknown, end() - 1, end() + 1});
      followsUnknown = id == kNone;
    }
  }

  void offer(int32_t position) {
    Symbol &symbol = symbols[position];
    const Merge merge = symbol.next == end() ? Merge() : bpe.merges[bpe.slotOf(symbol.id, symbols[symbol.next].id)];
    symbol.rank = merge.rank != kNone && guard.allows(merge.result, source) ? merge.rank : kNone;
    symbol.result = merge.result;
    if (symbol.rank != kNone)
      candidates.push(static_cast<uint64_t>(merge.rank) << 32 | position);
  }

  void mergeWithNext(int32_t position) {
    Symbol &left = symbols[position];
    Symbol &right = symbols[left.next];
    left.id = left.result;
    left.next = right.next;
    right.rank = kNone;
    if (left.next != end())
      symbols[left.next].previous = position;
    if (left.previous >= 0)
      offer(left.previous);
    offer(position);
  }

  const Bpe &bpe;
  MarkerGuard guard;
  std::string_view source;
  std::vector<Symbol> symbols;
  /// The rank in the high half and the position in the low one, so the least is the merge to make.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> candidates;
};

void Bpe::checkSupported(const Setting &model) {
  // Early files, such as GPT-2's, do not name the model's type.
  if (model["type"].isSet() && model.type() != "BPE")
    model["type"].unsupported("byte-level BPE");
  if (model["byte_fallback"].flag())
    model["byte_fallback"].unsupported("byte-level BPE, and not SentencePiece's");
  if (model["dropout"].isSet() && model["dropout"].json() != 0)
    model["dropout"].unsupported("BPE without dropout");
  for (const char *affix : {"continuing_subword_prefix", "end_of_word_suffix"})
    if (model[affix].isSet() && !model[affix].text().empty())
      model[affix].unsupported("BPE without marks on its tokens");
}

Bpe::Bpe(const Setting &model, const Vocabulary &vocabulary)
    : vocabulary(vocabulary), fusesUnknown(model["fuse_unk"].flag()),
      prefersWholePieces(model["ignore_merges"].flag()) {
  bool lacksBytes = false;
  for (int byte = 0; byte < 256; ++byte) {
    byteTokens[byte] = vocabulary.findInModel(spellBytes(std::string(1, static_cast<char>(byte)))).value_or(kNone);
    lacksBytes |= byteTokens[byte] == kNone && occursInUtf8(byte);
  }
  if (const Setting token = model["unk_token"]; token.isSet() && lacksBytes) {
    unknown = vocabulary.findInModel(token.text());
    if (!unknown)
      token.mustBe("in model.vocab");
  }
  readMerges(model["merges"]);
}

void Bpe::readMerges(const Setting &list) {
  if (!list.json().is_array())
    list.mustBe("a list");
  const size_t count = list.json().size();
  if (count > kMaxMerges)
    fail(list.name(), " has ", count, " entries, and the limit is ", kMaxMerges);
  merges.resize(std::bit_ceil(2 * count + 1));

  for (size_t rank = 0; rank < count; ++rank) {
    const Json &entry = list.json()[rank];
    // The first line of a merges.txt, which some converters keep.
    if (entry.is_string() && entry.get_ref<const std::string &>().starts_with("#version"))
      continue;
    const auto halves = halvesOf(entry);
    if (!halves || halves->first.empty() || halves->second.empty())
      list[rank].mustBe(R"(two tokens, as "a b" or ["a", "b"])");
    const auto idOf = [&](const std::string &spelling) {
      const std::optional<int32_t> id = vocabulary.findInModel(spelling);
      if (!id)
        fail(list[rank].name(), " needs the token ", excerpt(spelling), ", which is not in model.vocab");
      return *id;
    };
    const auto &[left, right] = *halves;
    const Merge merge{idOf(left), idOf(right), static_cast<int32_t>(rank), idOf(left + right)};
    merges[slotOf(merge.left, merge.right)] = merge;
  }
}

size_t Bpe::slotOf(int32_t left, int32_t right) const {
  // Fibonacci hashing: the multiplier is 2^64 over the golden ratio, and the product's high bits are well mixed.
  const uint64_t pair = static_cast<uint64_t>(left) * Vocabulary::kMaxTokens + right;
  for (size_t probe = pair * 0x9e3779b97f4a7c15 >> 40;; ++probe) {
    const size_t slot = probe & (merges.size() - 1);
    if (merges[slot].rank == kNone || (merges[slot].left == left && merges[slot].right == right))
      return slot;
  }
}

void Bpe::encode(std::span<const std::string_view> pieces, const MarkerGuard &guard, std::vector<int32_t> &ids) const {
  Piece piece(*this, guard);
  for (const std::string_view bytes : pieces) {
    const auto whole = prefersWholePieces ? vocabulary.findInModel(spellBytes(bytes)) : std::nullopt;
    if (whole && guard.allows(*whole, bytes))
      ids.push_back(*whole);
    else
      piece.encode(bytes, ids);
  }
}

} // namespace mlac
