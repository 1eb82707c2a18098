// run-jobs ARTIFACT JOBS.json: gives waves of jobs to a scheduler, each wave at once, and prints what came of them.
//
//     {"cache_tokens": 128, "waves": [[{"prompt": [5, 6], "max_tokens": 3, "temperature": 1, "seed": 7}, ...], ...]}
#include "runtime/schedule/Scheduler.h"
#include "support/Json.h"
#include "support/Units.h"

#include <iostream>

using namespace mlac;

namespace {

/// Allows the tokens of each list in turn.
class Rota final : public Constraint {
public:
  explicit Rota(std::vector<std::vector<int>> lists) : lists(std::move(lists)) {}

  bool fillMask(std::span<uint32_t> mask) override {
    std::ranges::fill(mask, 0);
    for (const int token : lists[taken % lists.size()])
      mask[token / 32] |= 1U << token % 32;
    return true;
  }
  bool accept(int token) override {
    const bool isAllowed = std::ranges::count(lists[taken % lists.size()], token) > 0;
    taken += isAllowed ? 1 : 0;
    return isAllowed;
  }
  void rollBack(int count) override { taken -= count; }

private:
  std::vector<std::vector<int>> lists;
  size_t taken = 0;
};

Job readJob(const Json &json) {
  Job job = {json.at("prompt").get<std::vector<int>>(), json.at("max_tokens")};
  job.sampling.temperature = json.value("temperature", 0.0F);
  job.sampling.frequencyPenalty = json.value("frequency_penalty", 0.0F);
  job.sampling.presencePenalty = json.value("presence_penalty", 0.0F);
  job.sampling.repetitionPenalty = json.value("repetition_penalty", 1.0F);
  job.sampling.topK = json.value("top_k", 0);
  if (json.contains("allowed"))
    job.constraint = std::make_shared<Rota>(json.at("allowed"));
  for (const auto &[token, bias] : json.value("logit_bias", LogitBias::Table()))
    job.sampling.logitBias[token] = bias;
  job.sampling.seed = json.value("seed", 0);
  if (json.contains("logprobs"))
    job.logprobs = json.at("logprobs").get<int>();
  if (json.contains("prompt_logprobs"))
    job.promptLogprobs = json.at("prompt_logprobs").get<int>();
  return job;
}

void addEvent(const Event &event, Json &answer) {
  if (event.kind == Event::Kind::Finish) {
    if (event.reason != FinishReason::Length)
      fail("a job ended early: ", event.failure);
    answer["cached_tokens"] = event.cachedTokens;
    return;
  }
  if (event.kind == Event::Kind::Token)
    answer["tokens"].push_back(event.token);
  answer["logprobs"].push_back(event.logprobs.chosen);
  Json &top = answer["top"].emplace_back(Json::array());
  for (const TokenLogprob &entry : event.logprobs.top)
    top.push_back({entry.token, entry.logprob});
}

Json runJobs(const Artifact &artifact, const Json &work) {
  using enum DraftOptions::Source;
  const DraftOptions drafts = {!work.value("drafts", false) ? None : artifact.plan().hasDraft() ? Mtp : Lookup};
  Scheduler scheduler(artifact, {.threads = 2}, {.cacheTokens = work.at("cache_tokens"), .drafts = drafts});
  Json answers = Json::array();
  for (const Json &wave : work.at("waves")) {
    std::vector<Job> jobs;
    std::ranges::transform(wave, std::back_inserter(jobs), readJob);
    const size_t first = answers.size();
    for (Ticket ticket = scheduler.submit(std::move(jobs)); !ticket.done();)
      for (const Event &event : ticket.take(std::chrono::minutes(1)))
        addEvent(event, answers[first + event.job]);
  }
  const SchedulerCounters counters = scheduler.counters();
  return {{"answers", answers},
          {"preemptions", counters.preemptions},
          {"drafted", counters.draftedTokens},
          {"accepted", counters.acceptedTokens},
          {"used_pages", counters.usedPages},
          {"pages", counters.usedPages + counters.cachedPages + counters.freePages}};
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 3) {
    std::cerr << "usage: run-jobs ARTIFACT JOBS.json\n";
    return 2;
  }
  try {
    std::cout << runJobs(Artifact(argv[1]), readJsonObject(argv[2], 64 * kMiB)) << '\n';
    return 0;
  } catch (const std::exception &error) {
    std::cerr << "run-jobs: error: " << error.what() << '\n';
    return 1;
  }
}
