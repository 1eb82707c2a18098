#include "text/tokenizer/PreTokenizer.h"

#include "text/tokenizer/Utf8.h"

#include <algorithm>
#include <array>

namespace mlac {
namespace {

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Digits goes by the tables of Rust, which has the numbers of Unicode 17 too.
constexpr std::string_view kDigitPattern = R"([\p{N}\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}])";

Pattern readPattern(const Setting &setting) {
  const bool isRegex = setting["Regex"].isSet();
  const Setting source = setting[isRegex ? "Regex" : "String"];
  const std::string &text = source.text();
  try {
    return isRegex ? Pattern::regex(text) : Pattern::literal(text);
  } catch (const Error &error) {
    fail(source.name(), ": ", error.what());
  }
}

/// Calls `visit(part, matches)` for each match, which may be empty, and for what lies between them.
template <class Visitor> void visitParts(Pattern::Search &search, std::string_view text, const Visitor &visit) {
  size_t done = 0;
  bool followsMatch = false;
  for (size_t from = 0; from <= text.size();) {
    const std::optional<Pattern::Match> match = search.find(text, from);
    if (!match)
      break;
    // An empty match straight after another match does not count, and the search moves on by a character.
    if (followsMatch && match->end == done) {
      for (++from; from < text.size() && isContinuationByte(text[from]);)
        ++from;
      continue;
    }
    if (match->begin > done)
      visit(text.substr(done, match->begin - done), false);
    visit(text.substr(match->begin, match->end - match->begin), true);
    from = done = match->end;
    followsMatch = true;
  }
  if (done < text.size())
    visit(text.substr(done), false);
}

void putSpaceBefore(std::vector<std::string_view> &pieces, std::string &storage) {
  size_t bytes = pieces.size();
  for (const std::string_view piece : pieces)
    bytes += piece.size();
  storage.clear();
  storage.reserve(bytes); // so the pieces never move
  for (std::string_view &piece : pieces) {
    if (piece.starts_with(' '))
      continue;
    const size_t start = storage.size();
    piece = std::string_view(storage.append(" ").append(piece)).substr(start);
  }
}

} // namespace

PreTokenizer::PreTokenizer(const Setting &setting) {
  bool isByteLevel = false;
  for (const Setting &step : setting.steps("pretokenizers")) {
    const std::string &type = step.type();
    if (type != "Split" && type != "Digits" && type != "ByteLevel")
      step["type"].unsupported("Split, Digits and ByteLevel");
    if (isByteLevel)
      fail(step.name(), " is a ", type, " after ByteLevel, which is not supported");

    if (type == "Split") {
      splits.push_back(readSplit(step));
    } else if (type == "Digits") {
      const bool eachAlone = step["individual_digits"].flag();
      splits.push_back({Pattern::regex(kDigitPattern), eachAlone ? Behavior::Isolated : Behavior::Contiguous});
    } else {
      isByteLevel = true;
      addsSpace = step["add_prefix_space"].flag(true);
      if (step["use_regex"].flag(true))
        lastSplit = Split{Pattern::regex(kGpt2Pattern)};
    }
  }
  if (!isByteLevel)
    fail(setting.name(), " has no ByteLevel step, and only byte-level BPE is supported");
}

PreTokenizer::Split PreTokenizer::readSplit(const Setting &step) {
  constexpr std::array<std::string_view, 5> kBehaviors = {"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext",
                                                          "Contiguous"};
  const size_t behavior = std::ranges::find(kBehaviors, step["behavior"].text()) - kBehaviors.begin();
  if (behavior == kBehaviors.size())
    step["behavior"].mustBe("Isolated, Removed, MergedWithPrevious, MergedWithNext or Contiguous");
  return {readPattern(step["pattern"]), static_cast<Behavior>(behavior), step["invert"].flag()};
}

bool PreTokenizer::Split::joins(bool previousMatches, bool matches) const {
  switch (behavior) {
  case Behavior::MergedWithPrevious:
    return matches && !previousMatches;
  case Behavior::MergedWithNext:
    return previousMatches && !matches;
  case Behavior::Contiguous:
    return matches == previousMatches;
  default:
    return false;
  }
}

std::vector<std::string_view> PreTokenizer::Split::apply(const std::vector<std::string_view> &pieces) const {
  Pattern::Search search(pattern);
  std::vector<std::string_view> parts;
  parts.reserve(pieces.size());
  for (const std::string_view piece : pieces) {
    std::optional<bool> previousMatches;
    visitParts(search, piece, [&](std::string_view part, bool isMatch) {
      const bool matches = isMatch != inverts;
      if (previousMatches && joins(*previousMatches, matches))
        parts.back() = {parts.back().data(), parts.back().size() + part.size()};
      else if (!matches || behavior != Behavior::Removed)
        parts.push_back(part);
      previousMatches = matches;
    });
  }
  std::erase(parts, "");
  return parts;
}

std::vector<std::string_view> PreTokenizer::split(std::string_view text, std::string &storage) const {
  if (text.empty())
    return {};
  std::vector<std::string_view> pieces = {text};
  for (const Split &step : splits)
    pieces = step.apply(pieces);
  if (addsSpace)
    putSpaceBefore(pieces, storage);
  return lastSplit ? lastSplit->apply(pieces) : pieces;
}

} // namespace mlac
