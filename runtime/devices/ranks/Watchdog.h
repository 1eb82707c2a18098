#pragma once

#include "runtime/devices/ranks/Mpi.h"

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace mlac {

/// Ends this process, with status 1, when another rank has gone silent.
///
/// mpirun ends a job when it sees a process die. It does not see a frozen process or a lost host, and a collective
/// would wait for those for ever. So each rank has a thread that greets all others once a second.
class Watchdog {
public:
  Watchdog(const mpi::Library &mpi, int rank, int count);

  /// Makes no more MPI calls once this returns. From then on no rank is heard, so the process has a deadline.
  void fallSilent();

private:
  void watch(const std::stop_token &stop);
  void exchangeGreetings(int other);

  const mpi::Library &mpi;
  int rank;
  std::vector<int> silentSeconds; ///< for each rank
  std::mutex mutex;
  std::condition_variable_any pause;
  bool isSilent = false;
  std::jthread thread;
};

} // namespace mlac
