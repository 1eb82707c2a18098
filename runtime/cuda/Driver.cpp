#include "runtime/cuda/Driver.h"

#include <array>
#include <charconv>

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
  const auto attribute = [&](int which) {
    int value = 0;
    driver.check(driver.getDeviceAttribute(&value, which, gpu.handle), "describe the GPU");
    return value;
  };
  gpu.name = name.data();
  gpu.capability = 10 * attribute(kCapabilityMajor) + attribute(kCapabilityMinor);
  gpu.multiprocessors = attribute(kMultiprocessorCount);
  gpu.place = int64_t{attribute(kPciDomain)} << 32 | attribute(kPciBus);
  return gpu;
}

std::optional<Gpu> Gpu::first() {
  try {
    return at(0);
  } catch (const Error &) {
    return std::nullopt;
  }
}

void Gpu::checkSupported() const {
  if (capability < kOldestCapability)
    fail("the ", name, " is an sm_", capability, " GPU, and mlac's kernels need sm_", kOldestCapability,
         " or later. Compile with --target cpu, or with --arch for another machine");
  if (driverVersion < 12000)
    fail("the GPU's driver serves CUDA ", driverVersion / 1000, ".", driverVersion % 1000 / 10,
         ", and mlac needs 12.0 or later");
}

std::optional<int> parseCapability(std::string_view arch) {
  if (!arch.starts_with("sm_"))
    return std::nullopt;
  int capability = 0;
  const auto [end, error] = std::from_chars(arch.begin() + 3, arch.end(), capability);
  return error == std::errc() && end == arch.end() ? std::optional(capability) : std::nullopt;
}

} // namespace mlac::cuda
