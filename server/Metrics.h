#pragma once

#include "runtime/schedule/Scheduler.h"
#include "server/http/Message.h"

#include <array>
#include <map>
#include <mutex>

namespace mlac::serve {

/// What /metrics shows. Any thread may call any member.
class Metrics {
public:
  enum class Latency : uint8_t { FirstToken, BetweenTokens, Request };

  void countResponse(Status status);
  void observe(Latency latency, Clock::duration time);

  /// In Prometheus's text format.
  std::string render(std::string_view modelName, const SchedulerCounters &counters) const;

private:
  static constexpr std::array kBucketSeconds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
                                                0.5,   1.0,    2.5,   5.0,  10.0,  30.0, 60.0, 300.0};
  struct Histogram {
    std::array<int64_t, kBucketSeconds.size()> atMost = {};
    int64_t count = 0;
    double seconds = 0;
  };

  mutable std::mutex mutex;
  std::map<Status, int64_t> responses;
  std::array<Histogram, 3> latencies; ///< by Latency
};

} // namespace mlac::serve
