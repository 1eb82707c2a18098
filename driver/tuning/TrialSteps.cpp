#include "driver/tuning/TrialSteps.h"

#include "runtime/schedule/Generation.h"
#include "support/Arithmetic.h"

#include <algorithm>
#include <set>
#include <utility>

namespace mlac {
namespace {

/// Programs up to this size mostly serve decoding sequences, and larger ones prompts.
constexpr int kLargestBatch = 128;
constexpr int kShortContext = 128, kBatchContext = 1024, kLongContext = 8192, kLargestPrompt = 8192;
/// These end in partial tiles. The second is past the program for short contexts.
constexpr int kCheckedContext = 70, kCheckedLongContext = 530;
/// A prompt is checked at this many tokens past the program before, so that its last tile is partial.
constexpr int kRaggedTokens = 3, kMaxCheckedRows = 1024 + kRaggedTokens;

EngineSizes sizesFor(const Plan &plan) {
  const int context = std::min(plan.maxContext, std::max(kLongContext + 1, kLargestPrompt));
  const int tokens = std::min(plan.programs.back().maxTokens, kLargestPrompt);
  return {kLargestBatch, context, tokens, std::min(tokens, kMaxCheckedRows),
          kLargestBatch * (roundUp(kBatchContext + 1, kPageTokens) + roundUp(kCheckedContext + 1, kPageTokens)) +
              roundUp(context, kPageTokens)};
}

/// In microseconds.
template <class Nanoseconds> double median(const std::vector<Profile> &profiles, Nanoseconds nanoseconds) {
  std::vector<int64_t> times(profiles.size());
  std::ranges::transform(profiles, times.begin(), nanoseconds);
  std::ranges::sort(times);
  const int64_t middle = times[times.size() / 2];
  return static_cast<double>(middle) / 1e3;
}

class TrialSteps {
public:
  TrialSteps(const Artifact &artifact, const LaunchSites &sites)
      : plan(artifact.plan()), sites(sites), engine(artifact, Device::open(artifact, {}), sizesFor(plan)) {}

  Trial run() {
    int covered = 0; // by the programs before
    for (const Program &program : plan.programs) {
      const int most = std::min(program.maxTokens, engine.maxStepTokens());
      if (most == 1)
        runLone(program.maxContext.has_value());
      else if (most <= kLargestBatch)
        runBatches(covered, most);
      for (const int tokens : {most / 4, most / 2, most})
        if (most > kLargestBatch && tokens > covered && tokens <= plan.maxContext)
          timePrompt(tokens);
      if (const int tokens = covered + kRaggedTokens;
          most > 1 && tokens <= std::min({most, engine.maxStepOutputs(), plan.maxContext}))
        checkPrompt(tokens);
      covered = most;
    }
    return std::move(trial);
  }

private:
  void runLone(bool isEarly) {
    // Over a long context attention averages out, and would hide a fault.
    decode(std::span(&lone, 1), isEarly ? kCheckedContext : kCheckedLongContext, /*isTimed=*/false);
    decode(std::span(&lone, 1), isEarly ? kShortContext : kLongContext, /*isTimed=*/true);
    engine.truncate(lone, 0);
  }

  void runBatches(int covered, int most) {
    decode(std::span(checked).first(std::min(covered + kRaggedTokens, most)), kCheckedContext, /*isTimed=*/false);
    for (const int count : {most / 4, most / 2, most})
      if (count > std::max(covered, 1))
        decode(std::span(batch).first(count), kBatchContext, /*isTimed=*/true);
  }

  void decode(std::span<Sequence> sequences, int context, bool isTimed) {
    context = std::min(context, plan.maxContext - 1);
    for (Sequence &sequence : sequences)
      if (const std::vector<int> tokens = randomTokens(plan, context - sequence.length, random); !tokens.empty())
        runRequests(engine, std::array{Request{&sequence, tokens, Outputs::None}});
    const std::vector<int> tokens = randomTokens(plan, static_cast<int>(sequences.size()), random);
    std::vector<Request> requests;
    for (Sequence &sequence : sequences)
      requests.push_back({&sequence, std::span(tokens).subspan(requests.size(), 1)});
    if (isTimed)
      time(requests);
    else
      stepAndRewind(requests, nullptr);
    keepLogits(static_cast<int>(requests.size()));
  }

  void stepAndRewind(std::span<const Request> requests, Profile *profile) {
    engine.step(requests, profile);
    for (const Request &request : requests)
      engine.truncate(*request.sequence, request.sequence->length - request.size());
  }

  void timePrompt(int count) {
    const std::vector<int> tokens = randomTokens(plan, count, random);
    time(std::array{Request{&lone, tokens}});
    keepLogits(1);
  }

  void checkPrompt(int count) {
    const std::vector<int> tokens = randomTokens(plan, count, random);
    stepAndRewind(std::array{Request{&lone, tokens, Outputs::All}}, nullptr);
    keepLogits(count);
  }

  /// The start of each row shows the layers' faults, and the whole of the last row the output head's.
  void keepLogits(int rows) {
    constexpr int kColumns = 512;
    for (int row = 0; row < rows; ++row)
      engine.readLogits(
          row, trial.logits.emplace_back(row + 1 == rows ? plan.vocabulary : std::min(plan.vocabulary, kColumns)));
  }

  void time(std::span<const Request> requests) {
    std::vector<Profile> profiles(requests.front().size() == 1 ? 7 : 3); // a prompt is long, and so less noisy
    for (Profile &profile : profiles)
      stepAndRewind(requests, &profile);

    // Sorting tokens by expert counts towards the next launch, whose tile may be the reason for it.
    std::map<std::string, double> totals;
    std::map<std::string, std::set<std::string>> layers;
    double routing = 0;
    std::vector<double> times(profiles.front().entries.size());
    for (size_t index = 0; index < times.size(); ++index)
      times[index] = median(profiles, [&](const Profile &each) { return each.entries[index].charged; });
    const bool isOneToken = requests.size() == 1 && requests.front().size() == 1;
    for (size_t index = 0; index < times.size(); ++index) {
      const double microseconds = times[index];
      const Launch &launch = *profiles.front().entries[index].launch;
      if (const std::optional<Site> &site = siteOf(&launch)) {
        Trial::SiteRun &own = trial.sites.try_emplace(site->name, Trial::SiteRun{*site}).first->second;
        if (isOneToken && index > 0 && index + 1 < times.size())
          own.withNeighbours += times[index - 1] + microseconds + times[index + 1];
        totals[site->name] += microseconds + std::exchange(routing, 0);
        layers[site->name].insert(launch.label);
      } else if (opsOf(plan.kernels[launch.kernel]) == "model.route") {
        routing += microseconds;
      }
    }
    for (const auto &[name, total] : totals)
      trial.sites.at(name).microseconds[trial.stepMicroseconds.size()] =
          total / static_cast<double>(layers[name].size());
    trial.stepMicroseconds.push_back(median(profiles, &Profile::nanoseconds));
  }

  const std::optional<Site> &siteOf(const Launch *launch) const {
    const auto program = std::ranges::find_if(plan.programs, [&](const Program &each) {
      return std::less_equal()(each.launches.data(), launch) && std::less_equal()(launch, &each.launches.back());
    });
    return sites[program - plan.programs.begin()][launch - program->launches.data()];
  }

  const Plan &plan;
  const LaunchSites &sites;
  Engine engine;
  Sequence lone;
  std::vector<Sequence> batch{kLargestBatch}, checked{kLargestBatch};
  std::mt19937 random{plan.programs.size()};
  Trial trial;
};

} // namespace

Trial runTrialSteps(const Artifact &artifact, const LaunchSites &sites) { return TrialSteps(artifact, sites).run(); }

} // namespace mlac
