#include "runtime/artifact/Artifact.h"

#include "runtime/devices/ranks/Ranks.h"
#include "support/Checksum.h"
#include "support/Error.h"
#include "support/MappedFile.h"

#include <algorithm>
#include <mutex>

namespace mlac {

struct Artifact::MappedWeights {
  std::mutex mutex;
  std::unique_ptr<MappedFile> file;
};

template <class... Parts> void Artifact::failDamaged(const Parts &...cause) const {
  fail("the artifact ", root.string(), " is damaged: ", cause..., ". Compile the model again");
}

void Artifact::checkRankCount() const {
  const int64_t wanted = std::ssize(contents.ranks);
  const int started = group ? group->count() : 1;
  if (wanted == 1 && started != 1)
    fail(root.string(), " is for 1 rank, and ", started,
         " were started. Run it without mpirun, or compile the model with --tp ", started);
  if (wanted != started)
    fail(root.string(), " is sharded over ", wanted, " ranks, and ", started, started == 1 ? " was" : " were",
         " started. Start mlac-run or mlac-serve with Open MPI's `mpirun -n ", wanted, "`");
}

/// A host need not have the weights of another host's ranks.
void Artifact::checkSizes(const Manifest::Rank &rank) const {
  for (const auto &[name, expected] : contents.files) {
    if (name != rank.weights &&
        std::ranges::find(contents.ranks, name, &Manifest::Rank::weights) != contents.ranks.end())
      continue;
    std::error_code error;
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(root / name, error));
    if (error)
      failDamaged(name, " is missing (", error.message(), ")");
    if (bytes != expected.bytes)
      failDamaged(name, " has ", bytes, " bytes instead of ", expected.bytes);
  }
}

Artifact::Artifact(Path folder, Ranks *ranks) : Artifact(std::move(folder), ranks, /*isAlone=*/false) {}

Artifact Artifact::firstRankAlone(Path folder) { return {std::move(folder), nullptr, /*isAlone=*/true}; }

Artifact::Artifact(Path folder, Ranks *ranks, bool isAlone)
    : root(std::move(folder)), group(ranks), contents(Manifest::read(root)), mapped(std::make_shared<MappedWeights>()) {
  if (!isAlone)
    checkRankCount();
  const Manifest::Rank &rank = contents.ranks[group ? group->own() : 0];
  checkSizes(rank);
  rankPlan = Plan::parse(read(rank.plan), (root / rank.plan).string(), contents.version);
  if (rankPlan.hasDraft())
    modelPlan = rankPlan.withoutDraftSteps();
  for (const Program *program : rankPlan.allPrograms())
    for (const Launch &launch : program->launches)
      if (const size_t parts = launch.collective ? launch.collective->partBytes.size() : 0;
          parts != 0 && parts != contents.ranks.size())
        failDamaged("the plan gathers from ", parts, " ranks, and the manifest lists ", contents.ranks.size());
  if (!rank.weights)
    fail("the weights are missing: ", root.string(),
         " was compiled from a config alone. Compile the checkpoint's "
         "folder, or add --weights FOLDER or --random-weights SEED to mlac-compile");
  weightsName = *rank.weights;
  if (entry(weightsName).bytes != rankPlan.weightBytes)
    failDamaged("the plan needs ", rankPlan.weightBytes, " bytes of weights, not ", entry(weightsName).bytes);
  if (rankPlan.offloads() && (contents.target != "cuda" || contents.ranks.size() != 1 ||
                              entry(std::string(kHostWeightsName)).bytes != rankPlan.offload.weightBytes))
    failDamaged("the plan needs one GPU, and ", rankPlan.offload.weightBytes, " bytes of weights for its host");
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

std::span<const std::byte> Artifact::mapWeights() const {
  const std::scoped_lock lock(mapped->mutex);
  if (!mapped->file) {
    auto file = std::make_unique<MappedFile>(weightsPath());
    checkWeights(checksumOf(file->bytes()));
    mapped->file = std::move(file);
  }
  return mapped->file->bytes();
}

void Artifact::checkWeightsUnchanged() const {
  const std::scoped_lock lock(mapped->mutex);
  if (mapped->file)
    mapped->file->checkUnchanged([&] { return checksumOf(mapped->file->bytes()) == entry(weightsName).checksum; });
}

std::string Artifact::read(const std::string &name) const {
  std::string bytes = readFile(root / name, entry(name).bytes);
  check(name, checksumOf(bytes));
  return bytes;
}

} // namespace mlac
