#include "runtime/engine/Followers.h"

#include "runtime/devices/ranks/Ranks.h"
#include "runtime/engine/Engine.h"
#include "runtime/engine/StepMessage.h"
#include "support/Error.h"

#include <cstring>
#include <utility>

namespace mlac {
namespace {

void takeSteps(Engine &engine, Ranks &ranks) {
  for (std::vector<std::byte> details; ranks.awaitOrder(details) == Order::Step;) {
    const DecodedStep step(details);
    Profile unread;
    if (step.entry() == Entry::Draft)
      engine.draft(step.appends());
    else
      engine.step(step.appends(), step.isProfiled() ? &unread : nullptr);
  }
}

/// Rank 0 may stop at any point before it has an engine, such as when it refuses a prompt.
void follow(const Path &folder, const DeviceOptions &options, Ranks &ranks) {
  std::optional<Artifact> artifact;
  std::unique_ptr<Device> device;
  std::vector<std::byte> details;
  for (Order order = ranks.awaitOrder(details); order != Order::Stop; order = ranks.awaitOrder(details)) {
    if (order == Order::Open) {
      device = Device::open(artifact ? *artifact : artifact.emplace(folder, &ranks), options);
      continue;
    }
    EngineSizes sizes;
    if (order != Order::Load || !artifact || !device || details.size() != sizeof sizes)
      fail("an order from rank 0 makes no sense. Check that every host has the same mlac");
    std::memcpy(&sizes, details.data(), sizeof sizes);
    Engine engine(*artifact, std::exchange(device, nullptr), sizes);
    takeSteps(engine, ranks);
  }
}

} // namespace

void withArtifact(const Path &folder, const DeviceOptions &options, const std::function<void(const Artifact &)> &work) {
  if (!Ranks::areLaunched())
    return work(Artifact(folder));
  Ranks ranks;
  if (ranks.leads())
    return work(Artifact(folder, &ranks));
  try {
    ranks.inStep([&] { follow(folder, options, ranks); });
  } catch (const Error &error) {
    fail("rank ", ranks.own(), ": ", error.what());
  }
}

} // namespace mlac
