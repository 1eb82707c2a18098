#include "runtime/devices/cpu/CpuFeatures.h"

#include <sys/utsname.h>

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
#endif
  return features;
}

} // namespace mlac
