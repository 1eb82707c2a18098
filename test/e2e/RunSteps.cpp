// run-steps ARTIFACT JOB.json LOGITS.npy: runs exactly the steps that a test asks for, which mlac-run would choose
// itself. It writes every token's logits, and prints every token's greedy choice.
//
//     {"shuffle_pages": true, "steps": [[{"sequence": 0, "tokens": [5, 6]}, {"sequence": 1, "tokens": [7]}], ...]}
//
// Where each chunk also has the tokens that are "following" its own, a draft follows the step, and gives the results.
// It gives none for a chunk that "only_caches".
#include "runtime/cache/CacheManager.h"
#include "runtime/engine/Engine.h"
#include "support/Json.h"
#include "support/Units.h"
#include "tools/run/Npy.h"

#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>

using namespace mlac;

namespace {

struct Chunk {
  int sequence;
  std::vector<int> tokens;
  Draw draw;
  std::vector<int> following;
  bool onlyCaches;
};
using Steps = std::vector<std::vector<Chunk>>;

Draw readDraw(const Json &draw) {
  return {draw.value("temperature", 0.0F), draw.value("top_k", 0), draw.value("top_p", 1.0F), draw.value("min_p", 0.0F),
          draw.value("key", 0U)};
}

Steps readSteps(const Json &job) {
  Steps steps;
  for (const Json &step : job.at("steps")) {
    steps.emplace_back();
    for (const Json &chunk : step)
      steps.back().push_back({chunk.at("sequence"), chunk.at("tokens"), readDraw(chunk.value("draw", Json::object())),
                              chunk.value("following", std::vector<int>()), chunk.value("only_caches", false)});
  }
  return steps;
}

int countTokens(const std::vector<Chunk> &step) {
  return std::transform_reduce(step.begin(), step.end(), 0, std::plus(),
                               [](const Chunk &chunk) { return static_cast<int>(chunk.tokens.size()); });
}

int countResults(const std::vector<Chunk> &step) {
  return std::transform_reduce(step.begin(), step.end(), 0, std::plus(), [](const Chunk &chunk) {
    return chunk.onlyCaches ? 0 : static_cast<int>(chunk.tokens.size());
  });
}

Workload workloadOf(const Steps &steps) {
  Workload workload;
  std::map<int, int> lengths;
  for (const std::vector<Chunk> &step : steps) {
    workload.outputs = workload.stepTokens = std::max(workload.stepTokens, countTokens(step));
    for (const Chunk &chunk : step) {
      workload.sequences = std::max(workload.sequences, chunk.sequence + 1);
      workload.context = std::max(workload.context, lengths[chunk.sequence] += static_cast<int>(chunk.tokens.size()));
    }
  }
  return workload;
}

/// A fresh pool hands out its pages in order, which would hide a kernel that ignores the page table.
void shufflePages(CacheManager &cache, const Workload &workload) {
  std::vector<Lease> holders(workload.sequences * divideUp(workload.context, kPageTokens));
  for (Lease &holder : holders)
    if (!cache.missingPages(holder, 1).exceeds(cache.availablePages()))
      cache.grow(holder, 1);
  std::ranges::shuffle(holders, std::mt19937(holders.size()));
  for (Lease &holder : holders)
    cache.release(holder);
}

void runSteps(const Artifact &artifact, const Json &job, OutputFile &output) {
  const Steps steps = readSteps(job);
  const Workload workload = workloadOf(steps);
  std::unique_ptr<Device> device = Device::open(artifact, {});
  const EngineSizes sizes = fitWorkloads(artifact.plan(), device->memory(), {&workload, 1});
  Engine engine(artifact, std::move(device), sizes);
  CacheManager cache(artifact.plan().cacheGroups, sizes.pages);
  if (job.at("shuffle_pages"))
    shufflePages(cache, workload);

  const int vocabulary = artifact.plan().vocabulary;
  output.append(npyHeader(std::transform_reduce(steps.begin(), steps.end(), 0, std::plus(), countResults), vocabulary));
  std::vector<Lease> leases(workload.sequences);
  for (const std::vector<Chunk> &step : steps) {
    std::vector<Append> appends;
    appends.reserve(step.size());
    for (const Chunk &chunk : step) {
      Lease &lease = leases[chunk.sequence];
      cache.grow(lease, lease.sequence.length + static_cast<int>(chunk.tokens.size()));
      appends.push_back({&lease.sequence, chunk.tokens, Outputs::All, {&chunk.draw, 1}});
    }
    std::span<const int> choices = engine.step(appends);
    if (!step.front().following.empty()) {
      for (int index = 0; index < std::ssize(step); ++index) {
        appends[index].tokens = step[index].following;
        appends[index].firstState = {index, 0};
        appends[index].outputs = step[index].onlyCaches ? Outputs::None : Outputs::All;
      }
      choices = engine.draft(appends);
    }
    for (const int choice : choices)
      std::cout << choice << '\n';
    for (const Chunk &chunk : step) {
      cache.settle(leases[chunk.sequence], static_cast<int>(chunk.tokens.size()));
      cache.slide(leases[chunk.sequence]);
    }
    std::vector<float> logits(static_cast<size_t>(countResults(step)) * vocabulary);
    engine.readLogits(0, logits);
    output.append({reinterpret_cast<const char *>(logits.data()), logits.size() * sizeof(float)});
  }
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 4) {
    std::cerr << "usage: run-steps ARTIFACT JOB.json LOGITS.npy\n";
    return 2;
  }
  try {
    OutputFile output(argv[3]);
    runSteps(Artifact(argv[1]), readJsonObject(argv[2], 64 * kMiB), output);
    output.commit();
    return 0;
  } catch (const std::exception &error) {
    std::cerr << "run-steps: error: " << error.what() << '\n';
    return 1;
  }
}
