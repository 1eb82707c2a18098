// Files whose every failure is an Error that names the path and the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>

namespace mlac {

using Path = std::filesystem::path;

/// An open regular file. Several threads may read and write at once.
class File {
public:
  static File open(const Path &path);
  static File create(const Path &path);
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File();

  const Path &path() const { return location; }
  int64_t size() const;
  void read(int64_t offset, std::span<std::byte> to) const;
  void write(int64_t offset, std::span<const std::byte> from) const;
  /// Claims the disk space now, so that a full disk shows before any long work.
  void reserve(int64_t bytes) const;

private:
  friend class MappedFile;
  File(Path path, int flags);

  Path location;
  int descriptor;
};

/// Reads a regular file or a pipe, and refuses one of more than `limit` bytes.
std::string readFile(const Path &path, int64_t limit);

/// Writes beside `path` and renames on `commit`, so that readers find the old contents or all of the new.
/// A link's target is replaced. A device or a pipe, such as /dev/stdout, is written in place.
class OutputFile {
public:
  explicit OutputFile(Path path);
  OutputFile(const OutputFile &) = delete;
  OutputFile &operator=(const OutputFile &) = delete;
  ~OutputFile();

  void append(std::string_view bytes);
  void commit();

private:
  void check(bool succeeded) const;

  Path path, draft;
  std::ofstream stream;
};

void writeFile(const Path &path, std::string_view contents);

/// The text for the present `errno`.
std::string lastSystemError();

} // namespace mlac
