#include "runtime/devices/ranks/Ranks.h"

#include "runtime/devices/ranks/Watchdog.h"
#include "support/Environment.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

namespace mlac {
namespace {

/// The order, and the bytes of its details.
using OrderHeader = std::array<int64_t, 2>;

std::unique_ptr<const mpi::Library> loadMpi() {
  try {
    return std::make_unique<mpi::Library>();
  } catch (const Error &error) {
    fail("several ranks need Open MPI (on Debian, the package openmpi-bin), which cannot be loaded: ", error.what());
  }
}

int countOf(size_t items) {
  if (!std::in_range<int>(items))
    fail("MPI cannot pass ", items, " values at once");
  return static_cast<int>(items);
}

} // namespace

bool Ranks::areLaunched() {
  const std::string count = environment("OMPI_COMM_WORLD_SIZE");
  return !count.empty() && count != "1";
}

bool Ranks::isLaunchedAsFollower() {
  const std::string rank = environment("OMPI_COMM_WORLD_RANK");
  return !rank.empty() && rank != "0";
}

Ranks::Ranks() : mpi(loadMpi()) {
  int threading = 0;
  mpi->MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading);
  if (threading < MPI_THREAD_MULTIPLE)
    fail("this Open MPI was built without MPI_THREAD_MULTIPLE, which mlac needs");
  mpi->MPI_Comm_rank(mpi->world, &rank);
  mpi->MPI_Comm_size(mpi->world, &size);
  watchdog = std::make_unique<Watchdog>(*mpi, rank, size);
  mpi->MPI_Comm_split_type(mpi->world, MPI_COMM_TYPE_SHARED, rank, mpi->noInfo, &host);
  mpi->MPI_Comm_rank(host, &hostRank);
  mpi->MPI_Comm_size(host, &hostSize);
}

Ranks::~Ranks() {
  if (abandoned)
    return;
  if (leads())
    order(Order::Stop);
  awaitAll();
  watchdog->fallSilent();
  mpi->MPI_Finalize();
}

void Ranks::abandon() {
  abandoned = true;
  watchdog->fallSilent();
}

void Ranks::announce(Order order, int64_t detailBytes) {
  const OrderHeader header = {static_cast<int64_t>(order), detailBytes};
  for (int other = 1; other < size; ++other)
    mpi->MPI_Send(header.data(), header.size(), mpi->int64, other, mpi::kOrderTag, mpi->world);
}

void Ranks::order(Order order, std::span<const std::byte> details) {
  announce(order, std::ssize(details));
  broadcast({const_cast<std::byte *>(details.data()), details.size()}); // rank 0 only reads them
}

// MPI's own waits spin. The next step mostly comes within microseconds, and an idle server's may not come for hours.
Order Ranks::awaitOrder(std::vector<std::byte> &details) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (!mpi->hasMessage(0, mpi::kOrderTag)) {
    if (const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start; waited < 2ms)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 32, 4ms));
  }
  OrderHeader header = {};
  mpi->MPI_Recv(header.data(), header.size(), mpi->int64, 0, mpi::kOrderTag, mpi->world, MPI_STATUS_IGNORE);
  details.resize(header[1]);
  broadcast(details);
  return static_cast<Order>(header[0]);
}

void Ranks::awaitAll() { mpi->MPI_Barrier(mpi->world); }

void Ranks::broadcast(std::span<std::byte> bytes) {
  if (!bytes.empty())
    mpi->MPI_Bcast(bytes.data(), countOf(bytes.size()), mpi->byte, 0, mpi->world);
}

int64_t Ranks::least(int64_t value) {
  mpi->MPI_Allreduce(MPI_IN_PLACE, &value, 1, mpi->int64, mpi->minimum, mpi->world);
  return value;
}

int Ranks::countAlikeOnHost(int64_t value) {
  std::vector<int64_t> values(hostSize);
  mpi->MPI_Allgather(&value, 1, mpi->int64, values.data(), 1, mpi->int64, host);
  return static_cast<int>(std::ranges::count(values, value));
}

void Ranks::allReduce(std::span<float> values) {
  mpi->MPI_Allreduce(MPI_IN_PLACE, values.data(), countOf(values.size()), mpi->float32, mpi->sum, mpi->world);
}

void Ranks::allGather(std::span<std::byte> parts) {
  mpi->MPI_Allgather(MPI_IN_PLACE, 0, mpi->byte, parts.data(), countOf(parts.size() / size), mpi->byte, mpi->world);
}

} // namespace mlac
