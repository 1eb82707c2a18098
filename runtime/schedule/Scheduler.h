// Runs many jobs on one engine, for any number of threads. docs/internals/scheduler.md describes the design.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/devices/Device.h"
#include "runtime/draft/DraftOptions.h"
#include "runtime/offload/ExpertTraffic.h"
#include "runtime/schedule/Ticket.h"
#include "support/Error.h"

namespace mlac {

class Executor;

struct SchedulerOptions {
  int context = 0;         ///< the most tokens in a sequence; 0 is the model's limit, or less if less fits
  int64_t memoryBytes = 0; ///< caps weights, scratch, logits and cache together; 0 goes by the free memory
  int64_t cacheTokens = 0; ///< the cache's size; 0 is what the memory leaves
  int maxRunning = 256;    ///< jobs that share a step
  int maxWaiting = 4096;   ///< unfinished jobs beyond `maxRunning`
  bool sharePrefixes = true;
  DraftOptions drafts = {};
};

/// What the memory allowed.
struct SchedulerCapacity {
  std::string device;
  int context = 0;
  int64_t cacheTokens = 0;
  int64_t memoryBytes = 0; ///< weights, held experts, scratch, logits and cache
  /// What ends the context, for messages: "the context of 4096", or "the model's limit of 2048" and why.
  std::string contextLimit = {};
  std::optional<double> gpuExperts = {}; ///< the share that the GPU holds, where they are offloaded
  bool lacksRoomForDraft = false;        ///< whether `auto` has left the artifact's draft layer unloaded
};

/// A job is counted as finished, and its pages as returned, before its Finish can be taken.
struct SchedulerCounters {
  int running = 0, waiting = 0;
  /// Held by jobs; kept for their prefix until the room is needed; and empty. They add up to the cache.
  int usedPages = 0, cachedPages = 0, freePages = 0;

  // Totals since the start.
  int64_t promptTokens = 0;       ///< of the jobs that have started
  int64_t cachedPromptTokens = 0; ///< those of them that came from the prefix cache
  int64_t generatedTokens = 0;
  int64_t draftedTokens = 0, acceptedTokens = 0; ///< the guesses that have run, and those of them that stood
  int64_t finishedJobs = 0, cancelledJobs = 0, failedJobs = 0; ///< each job is in one of these
  int64_t preemptions = 0, steps = 0;
  ExpertTraffic experts = {};
};

/// The jobs are sound, but there is no room for them now.
class QueueFull : public Error {
public:
  using Error::Error;
};

/// The scheduler takes no more jobs: it is draining, or its device has failed.
class SchedulerClosed : public Error {
public:
  using Error::Error;
};

/// Any thread may call any member.
class Scheduler {
public:
  /// Returns once the model is loaded on the scheduler's own thread. Sizes that cannot fit are refused before that.
  Scheduler(const Artifact &artifact, const DeviceOptions &device, const SchedulerOptions &options);
  /// `makeExecutor` runs on the scheduler's thread.
  Scheduler(const std::function<std::unique_ptr<Executor>()> &makeExecutor, const SchedulerOptions &options);
  /// Cancels what is left.
  ~Scheduler();

  /// Queues all of the jobs or none. Together they get one share of the engine, however many they are.
  /// Throws QueueFull, SchedulerClosed, or for a job that can never run, a plain Error.
  Ticket submit(std::vector<Job> jobs);
  /// Refuses new jobs, and returns when the others have finished.
  void drain();

  const SchedulerCapacity &capacity() const;
  SchedulerCounters counters() const;
  /// Why the device stopped working, if it has. All jobs have then failed.
  std::optional<std::string> failure() const;

private:
  class Loop;
  std::unique_ptr<Loop> loop;
};

} // namespace mlac
