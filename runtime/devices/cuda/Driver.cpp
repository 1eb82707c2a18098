#include "runtime/devices/cuda/Driver.h"

#include <array>

namespace mlac::cuda {

const Inquiry &Inquiry::get() {
  static const Inquiry instance = [] {
    Inquiry driver;
    driver.check(driver.init(0), "start");
    return driver;
  }();
  return instance;
}

void Inquiry::check(Status status, const char *action) const {
  if (status == 0)
    return;
  const char *text = nullptr;
  getErrorString(status, &text);
  fail("CUDA cannot ", action, ": ", text ? text : "unknown error", " (error ", status, ")");
}

int Gpu::count() {
  int count = 0;
  Inquiry::get().check(Inquiry::get().getDeviceCount(&count), "count the GPUs");
  return count;
}

Gpu Gpu::at(int index) {
  const Inquiry &driver = Inquiry::get();
  if (index < 0 || index >= count())
    fail("there is no GPU ", index, "; CUDA sees ", count());

  Gpu gpu;
  std::array<char, 256> name = {};
  driver.check(driver.getDevice(&gpu.handle, index), "open the GPU");
  driver.check(driver.getDeviceName(name.data(), name.size() - 1, gpu.handle), "name the GPU");
  driver.check(driver.getVersion(&gpu.driverVersion), "tell its version");
  gpu.name = name.data();
  gpu.capability = 10 * gpu.attribute(kCapabilityMajor) + gpu.attribute(kCapabilityMinor);
  gpu.multiprocessors = gpu.attribute(kMultiprocessorCount);
  gpu.place = int64_t{gpu.attribute(kPciDomain)} << 32 | gpu.attribute(kPciBus);
  return gpu;
}

int Gpu::attribute(int which) const {
  int value = 0;
  Inquiry::get().check(Inquiry::get().getDeviceAttribute(&value, which, handle), "describe the GPU");
  return value;
}

/// The memory moves data on both edges of its clock.
double Gpu::peakBytes() const { return 2e3 * attribute(kMemoryKilohertz) * attribute(kMemoryBusBits) / 8; }

double Gpu::peakOperations() const {
  // A GeForce card sums in 32 bits at half the rate.
  const int each = architectureFor(capability).operationsPerClock / (name.find("GeForce") == std::string::npos ? 1 : 2);
  return 1e3 * attribute(kClockKilohertz) * multiprocessors * each;
}

std::optional<Gpu> Gpu::first() {
  try {
    return at(0);
  } catch (const Error &) {
    return std::nullopt;
  }
}

void Gpu::checkSupported() const {
  if (capability < kOldestArchitecture.capability)
    fail("the ", name, " is an sm_", capability, " GPU, and mlac's kernels need sm_", kOldestArchitecture.capability,
         " or later. Compile with --target cpu, or with --arch for another machine");
  if (driverVersion < 12000)
    fail("the GPU's driver serves CUDA ", driverVersion / 1000, ".", driverVersion % 1000 / 10,
         ", and mlac needs 12.0 or later");
}

} // namespace mlac::cuda
