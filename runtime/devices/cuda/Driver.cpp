#include "runtime/devices/cuda/Driver.h"

#include "runtime/devices/cuda/DriverApi.h"

#include <array>

namespace mlac::cuda {
namespace {

int attributeOf(const Gpu &gpu, CUdevice_attribute which) {
  int value = 0;
  Inquiry::get().check(Inquiry::get().cuDeviceGetAttribute(&value, which, gpu.handle), "describe the GPU");
  return value;
}

} // namespace

const Inquiry &Inquiry::get() {
  static const Inquiry instance = [] {
    Inquiry driver;
    driver.check(driver.cuInit(0), "start");
    return driver;
  }();
  return instance;
}

void Inquiry::check(CUresult status, const char *action) const {
  if (status == CUDA_SUCCESS)
    return;
  const char *text = nullptr;
  cuGetErrorString(status, &text);
  fail("CUDA cannot ", action, ": ", text ? text : "unknown error", " (error ", status, ")");
}

int Gpu::count() {
  int count = 0;
  Inquiry::get().check(Inquiry::get().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

Gpu Gpu::at(int index) {
  const Inquiry &driver = Inquiry::get();
  if (index < 0 || index >= count())
    fail("there is no GPU ", index, "; CUDA sees ", count());

  Gpu gpu;
  std::array<char, 256> name = {};
  driver.check(driver.cuDeviceGet(&gpu.handle, index), "open the GPU");
  driver.check(driver.cuDeviceGetName(name.data(), name.size() - 1, gpu.handle), "name the GPU");
  driver.check(driver.cuDriverGetVersion(&gpu.driverVersion), "tell its version");
  gpu.name = name.data();
  gpu.capability = 10 * attributeOf(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attributeOf(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  gpu.multiprocessors = attributeOf(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  gpu.place = int64_t{attributeOf(gpu, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)} << 32 |
              attributeOf(gpu, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
  return gpu;
}

int64_t Gpu::totalBytes() const {
  size_t bytes = 0;
  Inquiry::get().check(Inquiry::get().cuDeviceTotalMem(&bytes, handle), "describe the GPU");
  return static_cast<int64_t>(bytes);
}

bool Gpu::isIntegrated() const { return attributeOf(*this, CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0; }

/// The memory moves data on both edges of its clock.
double Gpu::peakBytes() const {
  return 2e3 * attributeOf(*this, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
         attributeOf(*this, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
}

double Gpu::peakOperations() const {
  // A GeForce card sums in 32 bits at half the rate.
  const int each = architectureFor(capability).operationsPerClock / (name.find("GeForce") == std::string::npos ? 1 : 2);
  return 1e3 * attributeOf(*this, CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * multiprocessors * each;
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
