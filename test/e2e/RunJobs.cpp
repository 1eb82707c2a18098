// run-jobs ARTIFACT JOBS.json: gives waves of jobs to a scheduler, each wave at once, and prints what came of them.
//
//     {"cache_tokens": 128, "waves": [[{"prompt": [5, 6], "max_tokens": 3, "temperature": 1, "seed": 7}, ...], ...]}
#include "runtime/schedule/Scheduler.h"
#include "support/Json.h"
#include "support/Units.h"

#include <iostream>

using namespace mlac;

namespace {

Job readJob(const Json &json) {
  Job job = {json.at("prompt").get<std::vector<int>>(), json.at("max_tokens")};
  job.sampling.temperature = json.value("temperature", 0.0F);
  job.sampling.frequencyPenalty = json.value("frequency_penalty", 0.0F);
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
  Scheduler scheduler(artifact, {.threads = 2}, {.cacheTokens = work.at("cache_tokens")});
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
