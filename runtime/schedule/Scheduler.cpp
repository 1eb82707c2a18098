#include "runtime/schedule/Scheduler.h"

#include "runtime/engine/Engine.h"
#include "runtime/schedule/Batcher.h"
#include "runtime/schedule/EngineExecutor.h"
#include "runtime/schedule/Sizing.h"

#include <thread>

namespace mlac {
namespace {

/// The last sixteenth of the queue is for small requests, so that a few large ones cannot shut every newcomer out.
constexpr int kKeptShare = 16, kSmallRequestJobs = 4;

void checkJob(const Job &job, const ExecutorLimits &limits) {
  if (job.prompt.empty())
    fail("the prompt is empty");
  if (job.maxTokens < 0 || job.logprobs.value_or(0) < 0 || job.promptLogprobs.value_or(0) < 0)
    fail("the counts of tokens and of logprobs must not be negative");
  if (std::ssize(job.prompt) + job.maxTokens > limits.capacity.context)
    fail("a prompt of ", job.prompt.size(), " tokens and an answer of up to ", job.maxTokens, " are past ",
         limits.capacity.contextLimit, ". Shorten one of them");
  checkTokenIds(job.prompt, limits.vocabulary);
  checkTokenIds(job.endTokens, limits.vocabulary);
  job.sampling.checkNumbers();
}

std::unique_ptr<Executor> makeServingExecutor(const Artifact &artifact, const DeviceOptions &device,
                                              const SchedulerOptions &options) {
  return std::make_unique<EngineExecutor>(
      artifact, device, options.drafts,
      [&](const Plan &plan, const DeviceMemory &memory) { return fitServer(plan, memory, options); });
}

} // namespace

/// The engine's thread, and what it shares with the others.
class Scheduler::Loop {
public:
  Loop(const std::function<std::unique_ptr<Executor>()> &makeExecutor, const SchedulerOptions &options)
      : maxJobs(int64_t{options.maxRunning} + options.maxWaiting), keptForSmall(options.maxWaiting / kKeptShare) {
    if (options.maxRunning < 1 || options.maxWaiting < 0)
      fail("a scheduler must let at least one job run");
    thread = std::jthread([&] { serve(makeExecutor, options); });
    std::unique_lock lock(mutex);
    progress.wait(lock, [&] { return isLoaded || loadFailure; });
    if (loadFailure)
      std::rethrow_exception(loadFailure);
  }
  Loop(const Loop &) = delete;
  Loop &operator=(const Loop &) = delete;

  ~Loop() {
    const std::lock_guard lock(mutex);
    isStopping = true;
    work.notify_one();
  }

  Ticket submit(std::vector<Job> jobs) {
    if (std::ssize(jobs) > maxJobs)
      fail("a request may ask for at most ", maxJobs, " sequences, not ", jobs.size());
    auto mailbox = std::make_shared<Mailbox>(static_cast<int>(jobs.size()), anyCancelled);
    std::list<Task> tasks;
    for (Job &job : jobs) {
      checkJob(job, limits);
      if (const LogitBias &bias = job.sampling.logitBias;
          tasks.empty() || !bias.isCopyOf(tasks.back().job.sampling.logitBias))
        bias.check(limits.vocabulary);
      tasks.emplace_back(std::move(job), static_cast<int>(tasks.size()), mailbox);
    }

    const std::lock_guard lock(mutex);
    if (deviceFailure)
      throw SchedulerClosed(concat("the model has failed: ", *deviceFailure));
    if (isDraining)
      throw SchedulerClosed("the server is shutting down");
    const int64_t kept = std::ssize(tasks) > kSmallRequestJobs && unfinished() > 0 ? keptForSmall : 0;
    if (unfinished() + std::ssize(tasks) > maxJobs - kept)
      throw QueueFull(concat("the queue is full: it holds ", unfinished(), " of ", maxJobs, " sequences",
                             kept > 0 ? concat(", and keeps ", kept, " places for small requests") : "",
                             ". Try again shortly"));
    submitted += std::ssize(tasks);
    inbox.splice(inbox.end(), tasks);
    work.notify_one();
    return Ticket(std::move(mailbox));
  }

  void drain() {
    std::unique_lock lock(mutex);
    isDraining = true;
    progress.wait(lock, [&] { return unfinished() == 0; });
  }

  const SchedulerCapacity &capacity() const { return limits.capacity; }

  SchedulerCounters counters() const {
    const std::lock_guard lock(mutex);
    SchedulerCounters now = published;
    now.waiting = static_cast<int>(unfinished()) - now.running;
    return now;
  }

  std::optional<std::string> failure() const {
    const std::lock_guard lock(mutex);
    return deviceFailure;
  }

private:
  int64_t unfinished() const {
    return submitted - published.finishedJobs - published.cancelledJobs - published.failedJobs;
  }

  /// The arguments last until `isLoaded` or `loadFailure` is set.
  void serve(const std::function<std::unique_ptr<Executor>()> &makeExecutor, const SchedulerOptions &options) {
    std::unique_ptr<Executor> executor;
    std::unique_ptr<Batcher> batcher;
    std::exception_ptr thrown;
    try {
      executor = makeExecutor();
      limits = executor->limits();
      batcher = std::make_unique<Batcher>(*executor, options);
    } catch (...) {
      thrown = std::current_exception();
    }
    {
      const std::lock_guard lock(mutex);
      loadFailure = std::move(thrown);
      if (batcher) {
        isLoaded = true;
        published = batcher->counters();
      }
      progress.notify_all();
    }
    if (batcher)
      runSteps(*batcher);
  }

  void runSteps(Batcher &batcher) {
    try {
      const std::function<void()> meanwhile = [&] { publish(batcher); };
      while (takeArrivals(batcher)) {
        batcher.step(meanwhile);
        if (batcher.isIdle())
          publish(batcher);
      }
      batcher.endAll(FinishReason::Cancelled);
    } catch (const std::exception &error) {
      const std::lock_guard lock(mutex);
      deviceFailure = error.what();
      batcher.add(inbox);
      batcher.endAll(FinishReason::Failed, error.what());
    }
    publish(batcher);
  }

  /// Sleeps while there is no work. Returns whether to go on.
  bool takeArrivals(Batcher &batcher) {
    std::unique_lock lock(mutex);
    work.wait(lock, [&] { return !batcher.isIdle() || !inbox.empty() || isStopping; });
    batcher.add(inbox);
    // Under the lock, so that the flag is not cleared for a job that the batcher has yet to see.
    if (anyCancelled->exchange(false))
      batcher.endCancelled();
    return !isStopping;
  }

  /// Counters and events change under one lock, so that nobody sees one without the other.
  void publish(Batcher &batcher) {
    const std::lock_guard lock(mutex);
    published = batcher.counters();
    batcher.deliver();
    if (unfinished() == 0)
      progress.notify_all();
  }

  const int64_t maxJobs, keptForSmall;
  const std::shared_ptr<std::atomic<bool>> anyCancelled = std::make_shared<std::atomic<bool>>(false);
  ExecutorLimits limits; ///< fixed once the model is loaded

  mutable std::mutex mutex;               ///< guards what follows
  std::condition_variable work, progress; ///< the engine's thread waits for the first, and the others for the second
  std::list<Task> inbox;
  int64_t submitted = 0;
  SchedulerCounters published;
  bool isLoaded = false, isDraining = false, isStopping = false;
  std::exception_ptr loadFailure;
  std::optional<std::string> deviceFailure;

  std::jthread thread; ///< last, so that it has ended before the rest is destroyed
};

Scheduler::Scheduler(const Artifact &artifact, const DeviceOptions &device, const SchedulerOptions &options)
    : Scheduler([&] { return makeServingExecutor(artifact, device, options); }, options) {}

Scheduler::Scheduler(const std::function<std::unique_ptr<Executor>()> &makeExecutor, const SchedulerOptions &options)
    : loop(std::make_unique<Loop>(makeExecutor, options)) {}

Scheduler::~Scheduler() = default;

Ticket Scheduler::submit(std::vector<Job> jobs) { return loop->submit(std::move(jobs)); }
void Scheduler::drain() { loop->drain(); }
const SchedulerCapacity &Scheduler::capacity() const { return loop->capacity(); }
SchedulerCounters Scheduler::counters() const { return loop->counters(); }
std::optional<std::string> Scheduler::failure() const { return loop->failure(); }

} // namespace mlac
