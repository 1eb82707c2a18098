// What replacing a file safely takes, beyond std::filesystem.
#pragma once

#include "support/File.h"

#include <vector>

namespace mlac {

/// `path` and then each name that its symbolic links lead to, all absolute and with no link among their folders. The
/// last need not exist. It is a link only in a loop, or where it stands for an open descriptor, as /dev/stdout does.
std::vector<Path> followLinks(const Path &path);

/// Absolute, without links and without a slash at its end. It need not exist.
Path resolvedFolder(const Path &folder);

/// Where `path` lies in `folder`, judged by their names: "." for the folder itself, and empty if it is outside.
Path placeIn(const Path &folder, const Path &path);

/// None if the folder cannot be read.
std::vector<Path> entriesOf(const Path &folder);

/// Gives `to` the mode of `from` with `added`, and its owner and group, as far as the system allows.
void copyAccess(const Path &from, const Path &to, std::filesystem::perms added = std::filesystem::perms::none);

/// Returns once a file's contents, or a folder's names, would outlast a power cut.
void flushToDisk(const Path &path);

/// Where mlac keeps what it can make again. Empty where the user has no such folder.
Path userCacheFolder();

} // namespace mlac
