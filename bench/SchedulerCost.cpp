// scheduler-cost: the host's time for each decode step, on a device that only lets time pass.
#include "runtime/schedule/Executor.h"

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <thread>

using namespace mlac;

namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

constexpr int kDepth = 1024, kSteps = 300, kVocabulary = 102400;

/// Microseconds, for each step in which all streams decode.
struct Costs {
  std::vector<double> exposed; ///< from the end of the step before, while the device is idle
  std::vector<double> hidden;  ///< while the device works
};

class TimingExecutor final : public Executor {
public:
  TimingExecutor(int streams, Microseconds stepTime, Costs &costs)
      : streams(streams), stepTime(stepTime), costs(costs) {}

  ExecutorLimits limits() const override {
    return {{"", 4096, 1 << 21}, kVocabulary, 8192, 256, 1024, true, {CacheGroup()}, {{(1 << 21) / kPageTokens}}};
  }

  void start(std::span<const Append> appends) override {
    started = Clock::now();
    counts = std::ssize(appends) == streams && appends.back().size() == 1;
    if (counts)
      costs.exposed.push_back(Microseconds(started - finished).count());
    step = appends;
  }

  void finish(std::span<OutputRow>, std::span<int> standing) override {
    if (counts)
      costs.hidden.push_back(Microseconds(Clock::now() - started).count());
    while (Clock::now() < started + stepTime) // as the CUDA driver waits
      std::this_thread::yield();
    finished = Clock::now();
    std::ranges::transform(step, standing.begin(), &Append::size);
  }

private:
  int streams;
  Microseconds stepTime;
  Costs &costs;
  Clock::time_point started, finished;
  std::span<const Append> step;
  bool counts = false;
};

Costs measure(int streams, Microseconds stepTime) {
  Costs costs;
  Scheduler scheduler([&] { return std::make_unique<TimingExecutor>(streams, stepTime, costs); }, {});
  std::vector<std::jthread> clients(streams);
  for (int stream = 0; stream < streams; ++stream)
    clients[stream] = std::jthread([&, stream] {
      for (Ticket ticket = scheduler.submit({{std::vector<int>(kDepth, stream), streams + kSteps}}); !ticket.done();)
        ticket.take(std::chrono::minutes(1));
    });
  clients.clear();
  return costs;
}

void print(const char *name, std::vector<double> times) {
  std::ranges::sort(times);
  std::cout << "  " << name << ": median " << times.at(times.size() / 2) << " us, 99th percentile "
            << times.at(times.size() * 99 / 100) << " us\n";
}

} // namespace

int main() {
  std::cout << std::fixed << std::setprecision(1);
  // About the steps of DeepSeek-V2-Lite on an H100.
  for (const auto &[streams, microseconds] : {std::pair(1, 1000), std::pair(64, 5800)}) {
    const Costs costs = measure(streams, Microseconds(microseconds));
    std::cout << "batch " << streams << ", steps of " << microseconds << " us\n";
    print("device idle", costs.exposed);
    print("device busy", costs.hidden);
  }
}
