#include "runtime/devices/ranks/Watchdog.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace mlac {
namespace {

constexpr int kPatienceSeconds = 20;

/// The main thread may be stuck in a collective, so nothing is unwound.
[[noreturn]] void giveUp(const std::string &cause) {
  (void)std::fputs(concat(program_invocation_short_name, ": error: ", cause, "\n").c_str(), stderr);
  std::_Exit(1);
}

} // namespace

Watchdog::Watchdog(const mpi::Library &mpi, int rank, int count)
    : mpi(mpi), rank(rank), silentSeconds(count), thread([this](const std::stop_token &stop) { watch(stop); }) {}

void Watchdog::fallSilent() {
  const std::scoped_lock lock(mutex);
  isSilent = true;
}

void Watchdog::exchangeGreetings(int other) {
  MPI_Request greeting = nullptr;
  mpi.MPI_Isend(nullptr, 0, mpi.byte, other, mpi::kHeartbeatTag, mpi.world, &greeting);
  mpi.MPI_Request_free(&greeting);
  // Over TCP, one call may only move a message along, and the next one find it.
  for (int misses = 0; misses < 4;) {
    if (mpi.hasMessage(other, mpi::kHeartbeatTag)) {
      mpi.MPI_Recv(nullptr, 0, mpi.byte, other, mpi::kHeartbeatTag, mpi.world, MPI_STATUS_IGNORE);
      silentSeconds[other] = 0;
    } else {
      ++misses;
    }
  }
}

// It counts its own turns and not the clock's seconds, so a job that is suspended as a whole can go on afterwards.
void Watchdog::watch(const std::stop_token &stop) {
  std::unique_lock lock(mutex);
  while (!pause.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); }))
    for (int other = 0; other < std::ssize(silentSeconds); ++other) {
      if (other == rank)
        continue;
      if (!isSilent)
        exchangeGreetings(other);
      if (++silentSeconds[other] > kPatienceSeconds)
        giveUp(isSilent ? concat("rank ", rank, " could not end its work with the others in ", kPatienceSeconds, " s")
                        : concat("rank ", other, " has not answered rank ", rank, " for ", kPatienceSeconds,
                                 " s. It has died or is frozen, or its host cannot be reached"));
    }
}

} // namespace mlac
