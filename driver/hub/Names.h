// Names from a user, a server or an index become paths and addresses. These are the rules that they pass first.
#pragma once

#include <string>
#include <string_view>

namespace mlac::hub {

struct ModelName {
  /// `revision` may be empty, and must agree with one that `model` holds.
  ModelName(const std::string &model, const std::string &revision);

  std::string repository; // owner/name
  std::string revision;
};

/// A relative path that cannot leave the folder that it is joined to.
bool staysInsideFolder(std::string_view name);

/// Can name a snapshot's folder. The hub's commits have 40 hexadecimal digits, and a mirror's may not.
bool isCommit(std::string_view text);

/// 64 lowercase hexadecimal digits for SHA-256, or 40 for git's SHA-1.
bool isChecksum(std::string_view text);

/// Percent-encodes all but letters, digits, `-._~` and the characters in `kept`.
std::string escapeForUrl(std::string_view text, std::string_view kept = "");

std::string lowercase(std::string_view text);
std::string_view trim(std::string_view text, std::string_view characters = " \t\r\n");

} // namespace mlac::hub
