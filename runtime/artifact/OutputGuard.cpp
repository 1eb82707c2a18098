#include "runtime/artifact/OutputGuard.h"

#include "runtime/artifact/Manifest.h"
#include "support/Error.h"
#include "support/FileSystem.h"
#include "support/Json.h"
#include "support/Units.h"

#include <algorithm>
#include <climits>
#include <regex>

namespace mlac {
namespace {

namespace fs = std::filesystem;

/// Checkpoints list their files nowhere, and people keep reports beside them, so the names decide.
bool isNamedLikeModelFile(const Path &file) {
  static const std::regex names(
      R"(.*\.(safetensors|gguf|pt|pth|model|tiktoken|jinja|py|index\.json)|.*model.*\.bin|(.*_)?config\.json)"
      R"(|(tokenizer|special_tokens_map|added_tokens|chat_template|vocab)\.json|(merges|vocab)\.txt)"
      R"(|(README|LICENSE).*|\.gitattributes)");
  const std::string name = file.filename();
  return name.size() <= NAME_MAX && std::regex_match(name, names);
}

bool holdsWeights(const Path &folder) {
  return std::ranges::any_of(entriesOf(folder), [](const Path &entry) { return entry.extension() == ".safetensors"; });
}

/// These may have any name, and lie in folders of their own.
std::set<std::string> shardsOf(const Path &checkpoint) {
  std::set<std::string> names;
  const Path index = checkpoint / "model.safetensors.index.json";
  if (std::error_code absent; !fs::is_regular_file(index, absent))
    return names;
  try {
    for (const Json &name : readJsonObject(index, 128 * kMiB).value("weight_map", Json()))
      if (name.is_string())
        names.insert(name.get<std::string>());
  } catch (const Error &) { // NOLINT(bugprone-empty-catch): no shard is read through a damaged index
  }
  return names;
}

bool isInHubCache(const Path &name) {
  for (Path folder = name.parent_path(); folder.has_relative_path(); folder = folder.parent_path())
    if (folder.parent_path().filename().string().starts_with("models--") &&
        (folder.filename() == "blobs" || folder.filename() == "refs"))
      return true;
  return false;
}

bool isSameFile(const Path &first, const Path &second) {
  std::error_code absent;
  return first == second || fs::equivalent(first, second, absent);
}

bool isStream(const Path &path) {
  std::error_code absent;
  return fs::is_other(fs::status(path, absent));
}

} // namespace

void OutputGuard::protect(const Path &file, const std::string &role) {
  if (!file.empty() && !isStream(file))
    files.push_back({followLinks(file).back(), role});
}

void OutputGuard::protectCheckpoint(const Path &folder) {
  checkpoints.push_back(resolvedFolder(folder));
  for (const Path &entry : entriesOf(folder))
    if (isNamedLikeModelFile(entry))
      protect(entry, "the model's " + entry.filename().string());
  for (const std::string &shard : shardsOf(folder))
    protect(folder / shard, "the model's " + shard);
}

void OutputGuard::protectArtifact(const Path &folder) {
  if (const std::optional<Manifest> manifest = Manifest::find(folder))
    for (const std::string &name : manifest->names())
      protect(folder / name, "the artifact's " + name);
}

void OutputGuard::claimArtifact(const Path &folder) {
  newArtifact = resolvedFolder(folder);
  // Only the earlier artifact's own names go, so an input that is a hard link to one of its files is safe.
  if (const std::optional<Manifest> earlier = Manifest::find(newArtifact))
    for (const std::set<std::string> names = earlier->names(); const Protected &input : files)
      if (names.contains(placeIn(newArtifact, input.file)))
        fail("-o ", folder.string(), " would replace ", input.role, ". Choose another path");
  protectArtifact(newArtifact);
}

void OutputGuard::claim(const std::string &flag, const Path &output) {
  check(flag, output);
  protect(output, "the file of " + flag);
}

void OutputGuard::check(const std::string &flag, const Path &output) const {
  if (output.empty() || isStream(output))
    return;
  for (const Path &name : followLinks(output))
    if (const std::string role = roleOf(name); !role.empty())
      fail(flag, " ", output.string(), " would replace ", role, ". Choose another path");
}

std::string OutputGuard::roleOf(const Path &name) const {
  for (const Protected &each : files)
    if (isSameFile(name, each.file))
      return each.role;
  const Path folder = name.parent_path();
  if (isNamedLikeModelFile(name) &&
      (std::ranges::find(checkpoints, folder) != checkpoints.end() || holdsWeights(folder)))
    return "a file of the model in " + folder.string();
  if (isInHubCache(name))
    return "a file of the hub's cache";
  for (const Path &artifact : {folder, folder.parent_path()})
    if (const std::optional<Manifest> manifest = Manifest::find(artifact))
      if (manifest->names().contains(placeIn(artifact, name)))
        return "a file of the artifact " + artifact.string();
  if (const Path place = placeIn(newArtifact, name); place == "." || mayBeInArtifact(place))
    return "the artifact that -o writes, or a part of it";
  return "";
}

} // namespace mlac
