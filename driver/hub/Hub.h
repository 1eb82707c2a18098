// Turns a model's name on the Hugging Face hub into a folder, in the cache that huggingface_hub also uses.
#pragma once

#include "support/File.h"

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace mlac {

/// Whether `text` is `owner/name` or `owner/name@revision`, in the letters that the hub allows.
bool looksLikeHubName(std::string_view text);

struct HubRequest {
  /// `owner/name` or `owner/name@revision`.
  std::string model;
  /// A branch, a tag or a commit. Empty means the one in `model`, or else `main`.
  std::string revision;
  /// When false, the folder may still hold some or all of the weights, from an earlier download.
  bool wantsWeights = true;
  /// Gets the folder once it has config.json and any settings of a quantiser or an adapter, and throws to refuse the
  /// model before the rest is fetched.
  std::function<void(const Path &folder)> checkConfig = [](const Path &) {};
  /// The same, once only the weights are still to come. `hasIndex` is whether the folder's index lists them.
  std::function<void(const Path &folder, bool hasIndex)> checkBeforeWeights = [](const Path &, bool) {};
  /// Called several times a second while waiting, with `total` above 0. It may throw to stop; a later run resumes.
  std::function<void(std::string_view task, int64_t done, int64_t total)> progress = [](auto, auto, auto) {};
  /// Gets a line for the user, such as the reason for a wait.
  std::function<void(const std::string &line)> note = [](const std::string &) {};
};

/// Downloads what mlac needs and the cache lacks, and returns the snapshot's folder.
Path fetchFromHub(const HubRequest &request);

/// The commit that the hub has for `owner/name[@revision]` now. An Error says why it is not known within a few seconds.
std::string askForCommit(const std::string &model);
/// The commit that the cache has for it, if that snapshot has all its weights.
std::optional<std::string> findCachedCommit(const std::string &model);

} // namespace mlac
