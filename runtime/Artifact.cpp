#include "runtime/Artifact.h"

#include "runtime/support/Checksum.h"
#include "runtime/support/Error.h"

namespace mlac {

template <class... Parts> void Artifact::failDamaged(const Parts &...cause) const {
  fail("the artifact ", root.string(), " is damaged: ", cause..., ". Compile the model again");
}

Artifact::Artifact(Path folder) : root(std::move(folder)), contents(Manifest::read(root)) {
  if (contents.ranks.size() != 1)
    fail(root.string(), " is sharded over ", contents.ranks.size(), " ranks, and this mlac runs one");
  for (const auto &[name, expected] : contents.files) {
    std::error_code error;
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(root / name, error));
    if (error)
      failDamaged(name, " is missing (", error.message(), ")");
    if (bytes != expected.bytes)
      failDamaged(name, " has ", bytes, " bytes instead of ", expected.bytes);
  }

  const Manifest::Rank &rank = contents.ranks.front();
  rankPlan = Plan::parse(read(rank.plan), (root / rank.plan).string());
  if (!rank.weights)
    fail("the weights are missing: ", root.string(),
         " was compiled from a config alone. Compile the checkpoint's "
         "folder, or add --weights FOLDER or --random-weights SEED to mlac-compile");
  weightsName = *rank.weights;
  if (entry(weightsName).bytes != rankPlan.weightBytes)
    failDamaged("the plan needs ", rankPlan.weightBytes, " bytes of weights, not ", entry(weightsName).bytes);
}

const Manifest::Entry &Artifact::entry(const std::string &name) const {
  const auto found = contents.files.find(name);
  if (found == contents.files.end())
    failDamaged("the manifest does not list ", name);
  return found->second;
}

void Artifact::check(const std::string &name, const std::string &checksum) const {
  if (checksum != entry(name).checksum)
    failDamaged(name, " does not match its checksum");
}

std::string Artifact::read(const std::string &name) const {
  std::string bytes = readFile(root / name, entry(name).bytes);
  check(name, checksumOf(bytes));
  return bytes;
}

} // namespace mlac
