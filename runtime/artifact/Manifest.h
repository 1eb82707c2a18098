// The table of contents of an artifact. docs/reference/artifact.md describes the JSON.
#pragma once

#include "support/File.h"

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace mlac {

/// The format that the compiler writes. The runtime reads every version from 1 to this.
constexpr int kArtifactVersion = 2;
constexpr std::string_view kManifestName = "manifest.json";
/// Of the offloaded experts.
constexpr std::string_view kHostWeightsName = "weights-host.bin";

struct Manifest {
  struct Entry {
    int64_t bytes = 0;
    std::string checksum;
  };
  struct Rank {
    std::string plan;
    std::optional<std::string> weights; ///< none where the model was compiled from its config alone
  };

  int version = kArtifactVersion;
  std::string model;  ///< the checkpoint's name, where it has one
  std::string target; ///< "cuda" or "cpu"
  std::string arch;
  std::string machine;                  ///< of a CPU's code: the instruction set, as `uname -m` prints it
  std::vector<std::string> cpuFeatures; ///< the extensions that the code uses
  std::vector<Rank> ranks;
  std::map<std::string, Entry> files; ///< every other file, by its path inside the artifact

  std::string serialise() const;
  static Manifest read(const Path &artifact);
  /// Nothing where `read` would refuse.
  static std::optional<Manifest> find(const Path &folder);
  /// The format version of the artifact in this folder, if it is one that this mlac does not read.
  static std::optional<std::string> unknownVersionIn(const Path &folder);
  /// All that the artifact consists of: `files`, and the manifest itself.
  std::set<std::string> names() const;
};

/// Whether a compile may write a file or a folder at this place in an artifact.
bool mayBeInArtifact(const Path &place);

/// Where the code is kept inside an artifact.
inline std::string cubinFile(const std::string &kernel) { return "kernels/" + kernel + ".cubin"; }
inline std::string ptxFile(const std::string &kernel) { return "kernels/" + kernel + ".ptx"; }
inline std::string cpuImageFile() { return "kernels/cpu.bin"; }
/// Where a checkpoint's tokenizer.json and the files that go with it are kept.
constexpr std::string_view kTextFolder = "tokenizer";
inline std::string textFile(const std::string &name) { return Path(kTextFolder) / name; }

} // namespace mlac
