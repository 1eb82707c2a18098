#include "runtime/schedule/Runner.h"

#include <limits>

namespace mlac {
namespace {

bool covers(const EngineSizes &sizes, const EngineSizes &wanted) {
  return sizes.sequences >= wanted.sequences && sizes.context >= wanted.context &&
         sizes.stepTokens >= wanted.stepTokens && sizes.stepOutputs >= wanted.stepOutputs &&
         !wanted.pages.exceeds(sizes.pages);
}

/// The sizes that the workloads would get from endless memory.
EngineSizes idealSizes(const Engine &engine, std::span<const Workload> workloads) {
  return fitWorkloads(engine.plan(), {engine.deviceName(), std::numeric_limits<int64_t>::max()}, workloads);
}

int64_t bytesOf(const EngineSizes &sizes, const Plan &plan) {
  return sizes.workingBytes(plan) + sizes.cacheBytes(plan) + kHeadroomBytes;
}

/// The weights count against a cap on any device. The headroom does not.
DeviceMemory cappedAt(int64_t bytes, DeviceMemory memory) {
  if (bytes == 0 || bytes >= memory.freeBytes - kHeadroomBytes)
    return memory;
  memory.name += " under --gpu-memory " + formatBytes(bytes);
  memory.freeBytes = bytes + kHeadroomBytes;
  memory.copiesWeights = true;
  return memory;
}

/// Adds up to half as many again, of the mean context, so that a long run of additions moves the cache only seldom.
std::vector<Workload> withSpares(std::span<const Workload> workloads) {
  int64_t tokens = 0;
  for (const Workload &each : workloads)
    tokens += each.context;
  std::vector all(workloads.begin(), workloads.end());
  all.push_back({.sequences = static_cast<int>(workloads.size() - 1) / 2,
                 .context = static_cast<int>(tokens / std::ssize(workloads)),
                 .rewindTokens = workloads.back().rewindTokens});
  return all;
}

} // namespace

Runner::Runner(const Artifact &artifact, const DeviceOptions &options, const Workload &workload,
               const DraftOptions &drafts)
    : draftTokens(drafts.mostTokens()),
      executor(artifact, options, drafts,
               [&](const Plan &plan, const DeviceMemory &memory) {
                 return fitWorkloads(plan, cappedAt(options.memoryBytes, memory), withDrafts({&workload, 1}));
               }),
      batcher(executor, {.maxRunning = std::numeric_limits<int>::max(), .sharePrefixes = false, .drafts = drafts}) {}

/// Steps have room for one whole draft. Several sequences share what their own tokens leave of that.
std::vector<Workload> Runner::withDrafts(std::span<const Workload> workloads) const {
  std::vector widened(workloads.begin(), workloads.end());
  for (Workload &each : widened) {
    const int rows = std::min(1 + draftTokens, each.context);
    each.stepTokens = std::max(each.stepTokens, rows);
    each.outputs = std::max(each.outputs, rows);
  }
  return widened;
}

template <class Work> void Runner::betweenSteps(const Work &work) {
  std::unique_lock lock(mutex);
  ++interrupters;
  change.wait(lock, [&] { return !isStepping; });
  --interrupters;
  change.notify_all();
  work();
}

void Runner::prepareToGenerate() {
  betweenSteps([&] {
    executor.engine().makeCurrent();
    executor.engine().recordAhead(1 + draftTokens);
  });
}

ExecutorLimits Runner::limits() {
  ExecutorLimits now;
  betweenSteps([&] { now = executor.limits(); });
  return now;
}

GenerationStats Runner::stats() {
  GenerationStats now;
  betweenSteps([&] { now = totals; });
  return now;
}

void Runner::reserve(std::span<const Workload> workloads) {
  const std::vector<Workload> widened = withDrafts(workloads);
  betweenSteps([&] {
    Engine &engine = executor.engine();
    if (covers(engine.sizes(), idealSizes(engine, widened)))
      return;
    engine.makeCurrent();
    // The weights are in place, so they take nothing from what is free now.
    const DeviceMemory memory = {engine.deviceName(), engine.freeBytesNow()};
    const EngineSizes roomy = idealSizes(engine, withSpares(widened));
    resize(bytesOf(roomy, plan()) <= memory.freeBytes / 2 ? roomy : fitWorkloads(plan(), memory, widened));
  });
}

void Runner::trim(std::span<const Workload> workloads) {
  betweenSteps([&] {
    Engine &engine = executor.engine();
    const EngineSizes sizes = idealSizes(engine, withDrafts(workloads));
    if (2 * sizes.cacheBytes(plan()) >= engine.sizes().cacheBytes(plan()))
      return;
    engine.makeCurrent();
    if (bytesOf(sizes, plan()) <= engine.freeBytesNow())
      resize(sizes);
  });
}

void Runner::resize(const EngineSizes &sizes) {
  executor.engine().resize(sizes, batcher.cacheManager().heldPages());
  batcher.followResize({tracked.begin(), tracked.end()});
}

void Runner::track(KeptSequence &kept) {
  betweenSteps([&] { tracked.insert(&kept.lease); });
}

void Runner::untrack(KeptSequence &kept) {
  betweenSteps([&] {
    batcher.cacheManager().release(kept.lease);
    tracked.erase(&kept.lease);
  });
}

void Runner::shorten(KeptSequence &kept, int length) {
  betweenSteps([&] { batcher.cacheManager().shorten(kept.lease, length); });
}

void Runner::takeStep() {
  const auto start = std::chrono::steady_clock::now();
  batcher.step([] {});
  const SchedulerCounters now = batcher.counters();
  if (!batcher.lastStepHadPrompts()) {
    totals.decodedTokens += now.generatedTokens - totals.tokens;
    totals.decodeSeconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  totals.tokens = now.generatedTokens;
  totals.drafted = now.draftedTokens;
  totals.accepted = now.acceptedTokens;
  totals.experts = now.experts;
}

/// Returns once there has been a step since `seenSteps`. It takes that step itself unless another caller does.
void Runner::awaitStep(int64_t &seenSteps) {
  std::unique_lock lock(mutex);
  change.wait(lock, [&] { return steps != seenSteps || (!isStepping && interrupters == 0); });
  std::exception_ptr failure;
  if (steps == seenSteps) {
    isStepping = true;
    lock.unlock();
    try {
      takeStep();
    } catch (const std::exception &error) {
      failure = std::current_exception();
      batcher.endAll(FinishReason::Failed, error.what());
    }
    batcher.deliver();
    lock.lock();
    isStepping = false;
    ++steps;
    change.notify_all();
  }
  seenSteps = steps;
  if (failure)
    std::rethrow_exception(failure);
}

void Runner::cancel(Ticket &ticket) {
  betweenSteps([&] {
    ticket.cancel();
    batcher.endCancelled();
    batcher.deliver();
  });
}

void Runner::follow(Ticket &ticket, const Listener &listener) {
  bool goesOn = true;
  for (int64_t seenSteps = -1; !ticket.done();) {
    if (goesOn)
      awaitStep(seenSteps);
    for (const Event &event : ticket.take({})) {
      if (goesOn && event.reason == FinishReason::Failed)
        fail(event.failure);
      if (listener && (goesOn || event.kind == Event::Kind::Finish) && !listener(event) && std::exchange(goesOn, false))
        cancel(ticket);
    }
  }
}

void Runner::run(std::vector<Job> jobs, const Listener &listener) {
  const auto mailbox = std::make_shared<Mailbox>(static_cast<int>(jobs.size()), anyCancelled);
  Ticket ticket(mailbox);
  std::list<Task> tasks;
  for (Job &job : jobs) {
    job.sampling.check(plan().vocabulary);
    tasks.emplace_back(std::move(job), static_cast<int>(tasks.size()), mailbox);
  }
  try {
    betweenSteps([&] {
      // One by one, since jobs that come together leave some places to others.
      for (std::list<Task> one; !tasks.empty(); batcher.add(one))
        one.splice(one.end(), tasks, tasks.begin());
      batcher.deliver();
    });
    follow(ticket, listener);
  } catch (...) {
    cancel(ticket); // the jobs point into their caller's memory
    throw;
  }
}

Profile Runner::profile(std::vector<Job> jobs) {
  Profile made;
  executor.setProfile(&made);
  const std::unique_ptr<EngineExecutor, void (*)(EngineExecutor *)> stop(&executor,
                                                                         [](auto *each) { each->setProfile(nullptr); });
  run(std::move(jobs));
  return made;
}

} // namespace mlac
