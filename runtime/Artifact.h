#pragma once

#include "runtime/Manifest.h"
#include "runtime/Plan.h"

namespace mlac {

/// An artifact opened for running. Opening checks every file's size; reading one checks its contents.
class Artifact {
public:
  explicit Artifact(Path folder);

  const Path &folder() const { return root; }
  const Manifest &manifest() const { return contents; }
  const Plan &plan() const { return rankPlan; }

  std::string read(const std::string &name) const;

  /// The device reads the weights as suits it, and then reports their checksum.
  Path weightsPath() const { return root / weightsName; }
  void checkWeights(const std::string &checksum) const { check(weightsName, checksum); }

private:
  const Manifest::Entry &entry(const std::string &name) const;
  void check(const std::string &name, const std::string &checksum) const;
  template <class... Parts> [[noreturn]] void failDamaged(const Parts &...cause) const;

  Path root;
  Manifest contents;
  Plan rankPlan;
  std::string weightsName;
};

} // namespace mlac
