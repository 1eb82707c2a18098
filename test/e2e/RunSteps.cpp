// run-steps ARTIFACT JOB.json LOGITS.npy: runs exactly the steps that a test asks for, which mlac-run would choose
// itself. It writes every token's logits, and prints every token's greedy choice.
//
//     {"shuffle_pages": true, "steps": [[{"sequence": 0, "tokens": [5, 6]}, {"sequence": 1, "tokens": [7]}], ...]}
#include "runtime/engine/Engine.h"
#include "support/Json.h"
#include "support/Units.h"
#include "tools/run/Npy.h"

#include <algorithm>
#include <array>
#include <iostream>
#include <numeric>
#include <random>

using namespace mlac;

namespace {

struct Chunk {
  int sequence;
  std::vector<int> tokens;
  Draw draw;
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
      steps.back().push_back({chunk.at("sequence"), chunk.at("tokens"), readDraw(chunk.value("draw", Json::object()))});
  }
  return steps;
}

int countTokens(const std::vector<Chunk> &step) {
  return std::transform_reduce(step.begin(), step.end(), 0, std::plus(),
                               [](const Chunk &chunk) { return static_cast<int>(chunk.tokens.size()); });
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
void shufflePages(Engine &engine, const Workload &workload) {
  constexpr std::array kToken = {0};
  std::vector<Sequence> holders(static_cast<size_t>(workload.sequences) * PagePool::pagesFor(workload.context));
  std::vector<Request> requests;
  for (Sequence &holder : holders) {
    requests.push_back({&holder, kToken, Outputs::None});
    if (std::ssize(requests) == engine.maxStepTokens() || &holder == &holders.back())
      engine.step(std::exchange(requests, {}));
  }
  std::ranges::shuffle(holders, std::mt19937(holders.size()));
  for (Sequence &holder : holders)
    engine.truncate(holder, 0);
}

void runSteps(const Artifact &artifact, const Json &job, OutputFile &output) {
  const Steps steps = readSteps(job);
  const Workload workload = workloadOf(steps);
  Engine engine(artifact, {}, workload);
  if (job.at("shuffle_pages"))
    shufflePages(engine, workload);

  const int vocabulary = artifact.plan().vocabulary;
  output.append(npyHeader(std::transform_reduce(steps.begin(), steps.end(), 0, std::plus(), countTokens), vocabulary));
  std::vector<Sequence> sequences(workload.sequences);
  for (const std::vector<Chunk> &step : steps) {
    std::vector<Request> requests;
    requests.reserve(step.size());
    for (const Chunk &chunk : step)
      requests.push_back({&sequences[chunk.sequence], chunk.tokens, Outputs::All, chunk.draw});
    for (const int choice : engine.step(requests))
      std::cout << choice << '\n';
    std::vector<float> logits(static_cast<size_t>(countTokens(step)) * vocabulary);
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
