#include "text/tokenizer/AddedTokens.h"

#include "text/tokenizer/Pattern.h"
#include "text/tokenizer/Trim.h"
#include "text/tokenizer/Unicode.h"
#include "text/tokenizer/Utf8.h"

#include <algorithm>
#include <map>
#include <span>

namespace mlac {
namespace {

bool isWordCharacter(std::string_view character) {
  static const Pattern word = Pattern::regex(R"([\w\x{200c}\x{200d}])");
  return word.matchesStartOf(character);
}

bool touchesWord(std::string_view before, std::string_view after) {
  std::string last, first;
  if (!before.empty())
    appendCharacter(last, takeLastCharacter(before));
  if (!after.empty())
    appendCharacter(first, takeCharacter(after));
  return isWordCharacter(last) || isWordCharacter(first);
}

} // namespace

AddedTokens::AddedTokens(const std::vector<AddedToken> &all) {
  std::map<std::string_view, const AddedToken *> byContent;
  for (const AddedToken &token : all)
    byContent[token.content] = &token;
  for (const auto &[content, token] : byContent) {
    tokens.push_back(*token);
    firstBytes.set(static_cast<uint8_t>(content[0]));
  }
}

const AddedToken *AddedTokens::longestAtStartOf(std::string_view text, const MarkerGuard &guard) const {
  // The candidates agree with the text so far. One that ends here sorts first.
  const AddedToken *longest = nullptr;
  std::span<const AddedToken> candidates = tokens;
  for (size_t i = 0; i < text.size() && !candidates.empty(); ++i) {
    const auto byteOf = [i](const AddedToken &token) { return static_cast<uint8_t>(token.content[i]); };
    candidates = std::ranges::equal_range(candidates, static_cast<uint8_t>(text[i]), {}, byteOf);
    if (!candidates.empty() && candidates.front().content.size() == i + 1) {
      if (guard.allows(candidates.front().id, text.substr(0, i + 1)))
        longest = &candidates.front();
      candidates = candidates.subspan(1);
    }
  }
  return longest;
}

void AddedTokens::encode(std::string_view text, const MarkerGuard &guard, std::vector<int32_t> &ids,
                         const std::function<void(std::string_view)> &encodeRest) const {
  size_t done = 0, spaceEnd = 0;
  const auto findStart = [&](size_t from) {
    while (from < text.size() && !firstBytes[static_cast<uint8_t>(text[from])])
      ++from;
    return from;
  };
  for (size_t position = findStart(0); position < text.size(); position = findStart(position)) {
    const AddedToken *token = longestAtStartOf(text.substr(position), guard);
    const size_t start = position;
    position += token ? token->content.size() : 1;
    if (!token || (token->isWholeWord && touchesWord(text.substr(0, start), text.substr(position))))
      continue;

    // As in `tokenizers`, the search goes on inside the space that a token took, so `done` may be past `start`.
    std::string_view before = start > done ? text.substr(done, start - done) : "";
    if (token->takesSpaceBefore)
      before = withoutTrailing(before, isWhiteSpace);
    if (!before.empty())
      encodeRest(before);
    if (token->takesSpaceAfter && spaceEnd < position)
      spaceEnd = text.size() - withoutLeading(text.substr(position), isWhiteSpace).size();
    const size_t end = token->takesSpaceAfter ? spaceEnd : position;
    if (!token->takesSpaceBefore || end > done)
      ids.push_back(token->id);
    done = end;
  }
  if (done < text.size())
    encodeRest(text.substr(done));
}

} // namespace mlac
