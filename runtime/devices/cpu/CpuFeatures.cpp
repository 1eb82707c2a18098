#include "runtime/devices/cpu/CpuFeatures.h"

#include <sys/utsname.h>

extern "C" int arch_prctl(int request, unsigned long argument); // NOLINT(readability-identifier-naming): glibc's

namespace mlac {

std::string hostMachine() {
  utsname system = {};
  uname(&system);
  return system.machine;
}

std::vector<std::string> hostCpuFeatures() {
  std::vector<std::string> features;
#ifdef __x86_64__
  // The builtin takes only a literal.
#define MLAC_PROBE(name)                                                                                               \
  if (__builtin_cpu_supports(name))                                                                                    \
  features.emplace_back(name)
  MLAC_PROBE("avx2");
  MLAC_PROBE("fma");
  MLAC_PROBE("f16c");
  MLAC_PROBE("avx512f");
  MLAC_PROBE("avx512bw");
  MLAC_PROBE("avx512dq");
  MLAC_PROBE("avx512vl");
  MLAC_PROBE("avx512vnni");
#undef MLAC_PROBE
  // Linux grants the tiles' state only where the processor has tiles, and all of those multiply bytes and bf16.
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  if (__builtin_cpu_supports("avx512vnni") && arch_prctl(kRequestPermission, kTileData) == 0)
    features.insert(features.end(), kAmxFeatures.begin(), kAmxFeatures.end());
#endif
  return features;
}

} // namespace mlac
