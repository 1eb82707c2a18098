#pragma once

#include "abi/HandOver.h"

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <thread>

namespace mlac {

struct HostJob {
  int program = 0, tokens = 0;
};

/// The host's side of the hand-over: a thread that polls for its turn, does a job, and gives the turn back.
///
/// It calls nothing of the GPU's driver, so no call that waits for the GPU can hold it up. Once the hand-over has
/// failed it stays so, and neither device waits for the other again.
class HostWorker {
public:
  using Serve = std::function<void(const HostJob &)>;

  /// A thread that stalls is left behind, and keeps `flags` and `serve` alive. So they must own what they use.
  HostWorker(std::shared_ptr<HandOver> flags, Serve serve, std::chrono::milliseconds patience);
  HostWorker(const HostWorker &) = delete;
  HostWorker &operator=(const HostWorker &) = delete;
  ~HostWorker();

  /// The GPU will ask for these, in order, after those that came before.
  void expect(std::span<const HostJob> jobs);
  /// Sleeps until all are done, and throws if the hand-over fails. Now and then it calls `checkGpu`, which may throw.
  void await(const std::function<void()> &checkGpu);
  /// Fails the hand-over, for a GPU that may not ask for what is expected.
  void abandon();

private:
  class State;

  std::shared_ptr<State> state;
  std::chrono::milliseconds patience;
  std::thread thread;
};

} // namespace mlac
