#pragma once

#include "runtime/artifact/Manifest.h"
#include "runtime/artifact/Plan.h"

#include <memory>

namespace mlac {

class Ranks;

/// An artifact opened for running on one rank. Opening checks the size of every file that the rank needs; reading one
/// checks its contents.
class Artifact {
public:
  /// `ranks` must be as many as the artifact is sharded over, and null stands for one.
  explicit Artifact(Path folder, Ranks *ranks = nullptr);
  /// Rank 0 without the others, so that its kernels can be timed. What it computes means nothing.
  static Artifact firstRankAlone(Path folder);

  /// Null where this process runs alone.
  Ranks *ranks() const { return group; }

  const Path &folder() const { return root; }
  const Manifest &manifest() const { return contents; }
  const Plan &plan() const { return rankPlan; }
  /// What an engine runs that leaves the draft layer unloaded. It is `plan` where there is none.
  const Plan &planWithoutDraft() const { return modelPlan ? *modelPlan : rankPlan; }

  std::string read(const std::string &name) const;

  /// The device reads the weights as suits it, and then reports their checksum.
  Path weightsPath() const { return root / weightsName; }
  void checkWeights(const std::string &checksum) const { check(weightsName, checksum); }
  void checkHostWeights(const std::string &checksum) const { check(std::string(kHostWeightsName), checksum); }
  /// For a device that reads them in place. They last as long as the artifact, and all its engines share them.
  std::span<const std::byte> mapWeights() const;
  /// Refuses mapped weights whose file has changed. Any thread may ask.
  void checkWeightsUnchanged() const;

private:
  struct MappedWeights;

  Artifact(Path folder, Ranks *ranks, bool isAlone);
  void checkRankCount() const;
  void checkSizes(const Manifest::Rank &rank) const;
  const Manifest::Entry &entry(const std::string &name) const;
  void check(const std::string &name, const std::string &checksum) const;
  template <class... Parts> [[noreturn]] void failDamaged(const Parts &...cause) const;

  Path root;
  Ranks *group;
  Manifest contents;
  Plan rankPlan;
  std::optional<Plan> modelPlan;
  std::string weightsName;
  std::shared_ptr<MappedWeights> mapped;
};

} // namespace mlac
