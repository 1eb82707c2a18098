#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

struct ompi_communicator_t; // NOLINT(readability-identifier-naming): what mpi.h's MPI_Comm points to

namespace mlac {

namespace mpi {
struct Library;
} // namespace mpi
class Watchdog;

/// What rank 0 tells the others to do along with it.
enum class Order : uint8_t {
  Open,  ///< the device
  Load,  ///< an engine, of the sizes that come with the order
  Step,  ///< with the requests
  Close, ///< the engine
  Stop
};

/// This process's place among those that mpirun started. There is one in a process, for one thread at a time.
class Ranks {
public:
  /// Whether Open MPI's mpirun has started this process as one of several. This loads nothing.
  static bool areLaunched();
  /// The same, and as any but rank 0.
  static bool isLaunchedAsFollower();

  /// Loads MPI, and waits for the others.
  Ranks();
  Ranks(const Ranks &) = delete;
  Ranks &operator=(const Ranks &) = delete;
  /// Rank 0 orders the others to stop.
  ~Ranks();

  int own() const { return rank; }
  int count() const { return size; }
  bool leads() const { return rank == 0; }
  /// The same, among the ranks on this host.
  int ownOnHost() const { return hostRank; }
  int countOnHost() const { return hostSize; }

  /// For rank 0.
  void order(Order order) { announce(order, 0); }
  void order(Order order, std::span<const std::byte> details);
  /// For the others. A long wait takes next to no processor time.
  Order awaitOrder(std::vector<std::byte> &details);

  /// Calls `work`, in which the ranks wait for each other. If it throws, they are out of step for good: this rank says
  /// nothing more, and the process must end, which ends the others.
  template <class Work> decltype(auto) inStep(const Work &work) {
    try {
      return work();
    } catch (...) {
      abandon();
      throw;
    }
  }
  bool isAbandoned() const { return abandoned; }

  // Every rank makes these calls, in the same order.
  void awaitAll();
  /// From rank 0.
  void broadcast(std::span<std::byte> bytes);
  int64_t least(int64_t value);
  /// How many ranks on this host give the same `value`, this one included.
  int countAlikeOnHost(int64_t value);
  void allReduce(std::span<float> values);
  /// `parts` has an equal part for each rank, and this rank's is filled in.
  void allGather(std::span<std::byte> parts);

private:
  void announce(Order order, int64_t detailBytes);
  void abandon();

  std::unique_ptr<const mpi::Library> mpi;
  ompi_communicator_t *host = nullptr;
  int rank = 0, size = 1, hostRank = 0, hostSize = 1;
  bool abandoned = false;
  std::unique_ptr<Watchdog> watchdog;
};

} // namespace mlac
