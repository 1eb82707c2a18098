#include "driver/store/Source.h"

#include "driver/hub/Hub.h"
#include "driver/hub/Names.h"
#include "driver/hub/Settings.h"
#include "frontends/checkpoint/FileNames.h"
#include "support/Checksum.h"
#include "support/Error.h"
#include "support/FileSystem.h"
#include "text/chat/TextSettings.h"

#include <set>

#include <sys/stat.h>

namespace mlac::store {
namespace {

namespace fs = std::filesystem;

/// All that a compile may read, and no log or note that the user keeps beside it.
std::set<Path> inputsIn(const Path &folder) {
  std::set<Path> files;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied), end; entry != end;
       ++entry)
    if (entry->path().filename().string().starts_with('.'))
      entry.disable_recursion_pending();
    else if (entry->path().extension() == ".safetensors")
      files.insert(entry->path());
  if (files.empty())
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
  try {
    if (isOnHub() && !hub::isOffline())
      return askForCommit(spelling);
  } catch (const Error &error) {
    note(concat("warning: cannot tell whether the hub has a newer ", spelling, ": ", error.what()));
  }
  return versionOnDisk();
}

std::optional<std::string> Source::versionOnDisk() const {
  return isOnHub() ? findCachedCommit(spelling) : digestOfFolder(spelling);
}

} // namespace mlac::store
