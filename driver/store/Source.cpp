#include "driver/store/Source.h"

#include "driver/hub/Hub.h"
#include "driver/hub/Names.h"
#include "driver/hub/Settings.h"
#include "frontends/checkpoint/FileNames.h"
#include "support/Checksum.h"
#include "support/Error.h"
#include "support/FileSystem.h"
#include "support/Json.h"
#include "text/chat/TextSettings.h"

#include <set>

#include <sys/stat.h>

namespace mlac::store {
namespace {

namespace fs = std::filesystem;

/// The files that the index names, which may lie in subfolders and have any extension.
std::set<Path> shardsIn(const Path &folder) {
  std::set<Path> files;
  try {
    for (const Json &name : readJsonObject(folder / kWeightIndexFile, kGiB).value("weight_map", Json::object()))
      files.insert(folder / name.get<std::string>());
  } catch (const std::exception &) { // there is none, or the compiler will say what is wrong with it
    return {};
  }
  return files;
}

/// All that a compile may read, and no log, note or later checkpoint that the user keeps beside it.
std::set<Path> inputsIn(const Path &folder) {
  std::set<Path> files = shardsIn(folder);
  for (const Path &file : entriesOf(folder))
    if (file.extension() == ".safetensors" && !file.filename().string().starts_with('.'))
      files.insert(file);
  if (files.empty() && !exists(folder / kWeightIndexFile))
    fail(folder.string(), " has a config.json but no .safetensors file, and mlac reads only such weights");
  for (const char *name : {"config.json", kWeightIndexFile, kAdapterConfigFile})
    files.insert(folder / name);
  for (const char *name : kTextFileNames)
    files.insert(folder / name);
  for (const QuantiserFile &file : kQuantiserFiles)
    files.insert(folder / file.name);
  return files;
}

/// Reading the weights would take minutes. No write escapes the change time, not even one that restores the other.
std::string digestOfFolder(const Path &folder) {
  std::string facts;
  for (const Path &file : inputsIn(folder))
    if (struct stat status = {}; stat(file.c_str(), &status) == 0)
      facts += concat(file, " ", status.st_size, " ", status.st_mtim.tv_sec, ".", status.st_mtim.tv_nsec, " ",
                      status.st_ctim.tv_sec, ".", status.st_ctim.tv_nsec, "\n");
  return digestOf(facts);
}

} // namespace

Source::Source(const std::string &model, const std::string &revision) {
  if (std::error_code unreadable; fs::exists(model, unreadable) || !looksLikeHubName(model)) {
    if (!revision.empty())
      fail("--revision is for a model on the hub, and ", model, " is a path");
    spelling = resolvedFolder(model);
    return;
  }
  const hub::ModelName name(model, revision);
  spelling = name.revision == "main" ? name.repository : concat(name.repository, "@", name.revision);
}

std::optional<std::string> Source::latestVersion(const std::function<void(const std::string &)> &note) const {
  if (!isOnHub())
    return versionOnDisk();
  try {
    if (!hub::isOffline())
      return askForCommit(spelling);
  } catch (const Error &error) {
    note(concat("warning: cannot tell whether the hub has a newer ", spelling, ": ", error.what()));
  }
  return std::nullopt;
}

std::optional<std::string> Source::versionOnDisk() const {
  return isOnHub() ? findCachedCommit(spelling) : digestOfFolder(spelling);
}

} // namespace mlac::store
