#include "text/tokenizer/Tiktoken.h"

#include "text/tokenizer/Vocabulary.h"

#include <algorithm>
#include <charconv>
#include <set>

namespace mlac {
namespace {

/// Kimi's script reserves this many ids after the file's.
constexpr int kReservedIds = 256;
/// Each split of a token is looked up, which is quadratic in its length.
constexpr size_t kMaxTokenBytes = 1024;

/// Empty where the text is not base64.
std::string fromBase64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0, count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos)
      return {};
    bits = (bits << 6 | value) & 0xffff;
    count += 6;
    if (count >= 8)
      bytes += static_cast<char>(bits >> (count -= 8));
  }
  return text.size() % 4 == 0 ? bytes : "";
}

/// By their ids.
std::vector<std::string> readTokens(std::string_view file, const std::string &origin) {
  std::map<int, std::string> byId;
  for (int number = 1; !file.empty(); ++number) {
    std::string_view line = file.substr(0, file.find('\n'));
    file.remove_prefix(std::min(line.size() + 1, file.size()));
    line = line.substr(0, line.find_last_not_of(" \r") + 1);
    if (line.empty())
      continue;
    const std::string_view digits = line.substr(line.find(' ') + 1);
    std::string bytes = fromBase64(line.substr(0, line.find(' ')));
    int id = -1;
    const char *const end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, id).ptr != end || id < 0 || id >= Vocabulary::kMaxTokens || bytes.empty() ||
        bytes.size() > kMaxTokenBytes || !byId.emplace(id, std::move(bytes)).second)
      fail(origin, ": line ", number, " is ", excerpt(line), ", but must be a token of up to ", kMaxTokenBytes,
           " bytes in base64, and a new id");
  }
  if (byId.empty() || byId.rbegin()->first >= std::ssize(byId))
    fail(origin, " has ", byId.size(), " tokens, and they must have all the ids from 0 on. Download it again");
  std::vector<std::string> tokens;
  tokens.reserve(byId.size());
  for (auto &[id, bytes] : byId)
    tokens.push_back(std::move(bytes));
  return tokens;
}

/// tiktoken joins the neighbours whose joined bytes have the lowest id. So each split of a token is a merge.
Json mergesOf(const std::vector<std::string> &tokens) {
  std::unordered_map<std::string_view, size_t> ids;
  for (const std::string &token : tokens)
    ids.emplace(token, ids.size());
  Json merges = Json::array();
  for (const std::string_view token : tokens) {
    std::map<size_t, size_t> cuts; // by the id of the left half
    for (size_t cut = 1; cut < token.size(); ++cut)
      if (const auto left = ids.find(token.substr(0, cut)); left != ids.end() && ids.contains(token.substr(cut)))
        cuts[left->second] = cut;
    for (const auto &[id, cut] : cuts)
      merges.push_back(spellBytes(token.substr(0, cut)) + ' ' + spellBytes(token.substr(cut)));
  }
  return merges;
}

Json reservedTokens(const Json &vocab, const Json &named, const std::string &origin) {
  const int first = static_cast<int>(vocab.size());
  std::map<int, Json> byId;
  for (int id = first; id < first + kReservedIds; ++id)
    byId[id] = {{"id", id}, {"content", concat("<|reserved_token_", id, "|>")}, {"special", true}};
  for (const Json &token : named) {
    const int id = token.at("id");
    if (!byId.contains(id))
      fail(origin, " has ", first, " tokens, so the added token ", excerpt(token.at("content")), " cannot have the id ",
           id, ". If the file is cut short, download it again");
    byId[id] = {{"id", id}, {"content", token.at("content")}, {"special", token.value("special", Json()) == true}};
  }
  Json tokens = Json::array();
  std::set<std::string> contents;
  for (auto &[id, token] : byId) {
    // Each takes the next id only if it is new.
    if (const std::string content = token["content"];
        content.empty() || vocab.contains(content) || !contents.insert(content).second)
      fail(origin, ": the added token ", id, " is ", excerpt(content), ", but must differ from all other tokens");
    token["normalized"] = false;
    tokens.push_back(std::move(token));
  }
  return tokens;
}

} // namespace

std::string convertTiktoken(std::string_view file, const Json &addedTokens, const std::string &origin) {
  const std::vector<std::string> tokens = readTokens(file, origin);
  Json vocab;
  for (const std::string &token : tokens)
    if (!vocab.emplace(spellBytes(token), vocab.size()).second)
      fail(origin, " has the token ", excerpt(token), " twice");
  for (int byte = 0; byte < 256; ++byte)
    if (!vocab.contains(spellBytes(std::string(1, static_cast<char>(byte)))))
      fail(origin, " has no token for the byte ", byte, ". If the file is cut short, download it again");

  const Json byteLevel = {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
  const Json split = {{"type", "Split"}, {"pattern", {{"Regex", kKimiPattern}}}, {"behavior", "Isolated"}};
  Json converted = {{"added_tokens", reservedTokens(vocab, addedTokens, origin)},
                    {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {split, byteLevel}}}},
                    {"decoder", byteLevel},
                    {"model", {{"type", "BPE"}, {"ignore_merges", true}}}};
  converted["model"]["vocab"] = std::move(vocab);
  converted["model"]["merges"] = mergesOf(tokens);
  return converted.dump();
}

} // namespace mlac
