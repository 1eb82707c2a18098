#include "driver/hub/Names.h"

#include "driver/hub/Hub.h"
#include "support/Error.h"
#include "support/Json.h"

#include <algorithm>
#include <array>

namespace mlac {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";

bool isLetterOrDigit(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9');
}

bool isWord(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](char letter) {
    return isLetterOrDigit(letter) || punctuation.find(letter) != std::string_view::npos;
  });
}

/// The hub's rule for an owner or a name. The cache joins the two with "--".
bool isNamePart(std::string_view part) {
  constexpr size_t kMaxLength = 96;
  return isWord(part, "-._") && part.size() <= kMaxLength && hub::trim(part, "-.") == part &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

} // namespace

bool looksLikeHubName(std::string_view text) {
  const std::string_view repository = text.substr(0, text.find('@'));
  const size_t slash = repository.find('/');
  const auto ends = [&](const char *suffix) { return repository.ends_with(suffix); };
  return slash != std::string_view::npos && isNamePart(repository.substr(0, slash)) &&
         isNamePart(repository.substr(slash + 1)) &&
         std::ranges::none_of(std::array{".json", ".mlir", ".safetensors"}, ends);
}

namespace hub {

ModelName::ModelName(const std::string &model, const std::string &revision)
    : repository(model.substr(0, model.find('@'))), revision(revision.empty() ? "main" : revision) {
  if (!looksLikeHubName(model))
    fail(excerpt(model), " is not a model's name on the hub, which has the form owner/name");
  if (repository != model) {
    this->revision = model.substr(repository.size() + 1);
    if (!revision.empty() && revision != this->revision)
      fail(model, " names one revision and --revision names another, ", revision, ". Give only one");
  }
  if (!staysInsideFolder(this->revision))
    fail("the revision ", excerpt(this->revision), " is not the name of a branch, a tag or a commit");
}

bool staysInsideFolder(std::string_view name) {
  constexpr size_t kMaxLength = 1024;
  const auto isOdd = [](unsigned char letter) { return letter < ' ' || letter == 0x7f || letter == '\\'; };
  if (name.size() > kMaxLength || std::ranges::any_of(name, isOdd))
    return false;
  const Path path = name;
  return path.is_relative() && path.has_filename() && path.filename() != "." &&
         std::ranges::find(path, "..") == path.end();
}

bool isCommit(std::string_view text) { return isWord(text, "-_") && text.size() <= 64; }

bool isChecksum(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) && text.find_first_not_of(kHexDigits) == std::string_view::npos;
}

std::string escapeForUrl(std::string_view text, std::string_view kept) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  const std::string plain = concat("-._~", kept);
  std::string escaped;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (isWord({&letter, 1}, plain))
      escaped += letter;
    else
      escaped += {'%', kDigits[byte / 16], kDigits[byte % 16]};
  }
  return escaped;
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return result;
}

std::string_view trim(std::string_view text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

} // namespace hub
} // namespace mlac
