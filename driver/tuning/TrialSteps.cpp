#include "driver/tuning/TrialSteps.h"

#include "runtime/cache/CacheManager.h"
#include "runtime/engine/Engine.h"
#include "runtime/engine/RandomTokens.h"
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
  EngineSizes sizes = {kLargestBatch, context, tokens, std::min(tokens, kMaxCheckedRows)};
  // No window slides here, so that a sequence can be rewound by any length.
  for (size_t index = 0; const CacheGroup &group : plan.cacheGroups)
    sizes.pages[index++] = kLargestBatch * (group.pagesFor(kBatchContext + 1) + group.pagesFor(kCheckedContext + 1)) +
                           group.pagesFor(context);
  return sizes;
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
      : plan(artifact.plan()), sites(sites), engine(artifact, Device::open(artifact, {}), sizesFor(plan)),
        cache(plan.cacheGroups, engine.sizes().pages) {}

  Trial run() {
    int covered = 0; // by the programs before
    for (const Program &program : plan.programs) {
      const int most = std::min(program.maxTokens, engine.sizes().stepTokens);
      if (most == 1)
        runLone(program.maxContext.value_or(plan.maxContext));
      else if (most <= kLargestBatch)
        runBatches(covered, most);
      for (const int tokens : {most / 4, most / 2, most})
        if (most > kLargestBatch && tokens > covered && tokens <= plan.maxContext)
          timePrompt(tokens);
      if (const int tokens = std::min(covered + kRaggedTokens, std::max(most - 1, covered + 1));
          most > 1 && tokens <= std::min({most, engine.sizes().stepOutputs, plan.maxContext}))
        checkPrompt(tokens);
      covered = most;
    }
    return std::move(trial);
  }

private:
  void runLone(int maxContext) {
    const bool isEarly = maxContext <= kCheckedLongContext;
    // Over a long context attention averages out, and would hide a fault.
    decode(std::span(&lone, 1), isEarly ? kCheckedContext : kCheckedLongContext, /*isTimed=*/false);
    decode(std::span(&lone, 1), isEarly ? kShortContext : std::min(kLongContext, maxContext - 1), /*isTimed=*/true);
    cache.release(lone);
  }

  void runBatches(int covered, int most) {
    decode(std::span(checked).first(std::min(covered + kRaggedTokens, most)), kCheckedContext, /*isTimed=*/false);
    for (const int count : {most / 4, most / 2, most})
      if (count > std::max(covered, 1))
        decode(std::span(batch).first(count), kBatchContext, /*isTimed=*/true);
  }

  void decode(std::span<Lease> leases, int context, bool isTimed) {
    context = std::min(context, plan.maxContext - 1);
    for (Lease &lease : leases)
      while (lease.sequence.length < context) {
        const int count = std::min(context - lease.sequence.length, engine.sizes().stepTokens);
        step({&lease, 1}, randomTokens(plan, count, random), Outputs::None, {});
        cache.settle(lease, count);
      }
    tryStep(leases, 1, Outputs::Last, isTimed);
  }

  /// Each sequence takes an equal share of the tokens. The step runs once, or else for each of `profiles`.
  void step(std::span<Lease> leases, std::span<const int> tokens, Outputs outputs, std::span<Profile> profiles) {
    const size_t each = tokens.size() / leases.size();
    std::vector<Append> appends;
    for (Lease &lease : leases) {
      cache.grow(lease, lease.sequence.length + static_cast<int>(each));
      appends.push_back({&lease.sequence, tokens.subspan(appends.size() * each, each), outputs});
    }
    if (profiles.empty())
      engine.step(appends);
    for (Profile &profile : profiles)
      engine.step(appends, &profile);
  }

  /// Keeps the step's logits and its times, and none of its tokens.
  void tryStep(std::span<Lease> leases, int tokensEach, Outputs outputs, bool isTimed) {
    const int sequences = static_cast<int>(leases.size());
    std::vector<Profile> profiles(!isTimed ? 0 : tokensEach == 1 ? 7 : 3); // a prompt is long, and so less noisy
    step(leases, randomTokens(plan, sequences * tokensEach, random), outputs, profiles);
    for (Lease &lease : leases)
      cache.settle(lease, 0);
    if (isTimed)
      keepTimes(profiles, /*isOneToken=*/sequences * tokensEach == 1);
    keepLogits(sequences * (outputs == Outputs::All ? tokensEach : 1));
  }

  void timePrompt(int count) { tryStep({&lone, 1}, count, Outputs::Last, /*isTimed=*/true); }
  void checkPrompt(int count) { tryStep({&lone, 1}, count, Outputs::All, /*isTimed=*/false); }

  /// The start of each row shows the layers' faults, and the whole of the last row the output head's.
  void keepLogits(int rows) {
    constexpr int kColumns = 512;
    for (int row = 0; row < rows; ++row)
      engine.readLogits(
          row, trial.logits.emplace_back(row + 1 == rows ? plan.vocabulary : std::min(plan.vocabulary, kColumns)));
  }

  void keepTimes(const std::vector<Profile> &profiles, bool isOneToken) {
    // Sorting tokens by expert counts towards the next launch, whose tile may be the reason for it.
    std::map<std::string, double> totals;
    std::map<std::string, std::set<std::string>> layers;
    double routing = 0;
    std::vector<double> times(profiles.front().entries.size());
    for (size_t index = 0; index < times.size(); ++index)
      times[index] = median(profiles, [&](const Profile &each) { return each.entries[index].charged; });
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
  CacheManager cache;
  Lease lone;
  std::vector<Lease> batch{kLargestBatch}, checked{kLargestBatch};
  std::mt19937 random{plan.programs.size()};
  Trial trial;
};

} // namespace

Trial runTrialSteps(const Artifact &artifact, const LaunchSites &sites) { return TrialSteps(artifact, sites).run(); }

} // namespace mlac
