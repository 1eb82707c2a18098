#pragma once

#include "runtime/schedule/Batcher.h"
#include "runtime/schedule/EngineExecutor.h"

#include <set>

namespace mlac {

/// Of all of a runner's jobs so far.
struct GenerationStats {
  int64_t tokens = 0, drafted = 0, accepted = 0;
  int64_t decodedTokens = 0; ///< those that came from steps without a prompt
  double decodeSeconds = 0;  ///< of those steps
  ExpertTraffic experts = {};

  /// How often a sequence got tokens from a step.
  int64_t steps() const { return tokens - accepted; }
  double tokensPerSecond() const { return decodedTokens == 0 ? 0 : static_cast<double>(decodedTokens) / decodeSeconds; }
};

/// Runs jobs on the threads that bring them, where a Scheduler has a thread of its own. So one stream never waits for
/// another thread. Of several callers, one at a time takes a step for all of them.
///
/// It shares no prefixes, and its cache holds all of its workloads at once. Any thread may call any member.
class Runner {
public:
  /// Returns false to end the jobs early. It then gets only their Finish events.
  using Listener = std::function<bool(const Event &event)>;

  /// Refuses a workload that the model or the device cannot hold, before any weights load.
  Runner(const Artifact &artifact, const DeviceOptions &options, const Workload &workload,
         const DraftOptions &drafts = {});

  const Plan &plan() const { return executor.plan(); }
  ExecutorLimits limits();
  GenerationStats stats();

  /// For a caller that will generate for one sequence: prepares the steps that it may take.
  void prepareToGenerate();

  /// Grows until it holds these, which are all the workloads that it has. A refusal changes nothing.
  void reserve(std::span<const Workload> workloads);
  /// Shrinks to these, which are all that it still has, if they claim under half of the cache and there is room to
  /// move.
  void trim(std::span<const Workload> workloads);
  /// Those two move the cache's pages, so they must know each sequence that is kept across them.
  void track(KeptSequence &kept);
  /// Also takes back its pages. No job may be using the sequence.
  void untrack(KeptSequence &kept);

  /// Returns when the jobs have finished, and throws if one fails. They must lie within the workloads. The listener
  /// runs on this thread, and holds no other caller up.
  void run(std::vector<Job> jobs, const Listener &listener = {});
  /// For a lone caller, and jobs that take one step.
  Profile profile(std::vector<Job> jobs);
  /// Forgets the tokens from `length` on. No job may be using the sequence.
  void shorten(KeptSequence &kept, int length);

private:
  template <class Work> void betweenSteps(const Work &work);
  std::vector<Workload> withDrafts(std::span<const Workload> workloads) const;
  void resize(const EngineSizes &sizes);
  void takeStep();
  void awaitStep(int64_t &seenSteps);
  void follow(Ticket &ticket, const Listener &listener);
  void cancel(Ticket &ticket);

  int draftTokens; ///< the most of one sequence
  EngineExecutor executor;
  Batcher batcher;
  std::set<Lease *> tracked;
  GenerationStats totals;
  const std::shared_ptr<std::atomic<bool>> anyCancelled = std::make_shared<std::atomic<bool>>(false);

  std::mutex mutex; ///< guards what follows, and while nobody steps, all else
  std::condition_variable change;
  bool isStepping = false;
  int interrupters = 0; ///< callers that go before the next step
  int64_t steps = 0;
};

} // namespace mlac
