// The flags for a device's memory, which mlac-run and mlac-serve share.
#pragma once

#include "runtime/devices/Device.h"

#include <CLI/CLI.hpp>

namespace mlac {

inline CLI::Option *addSize(CLI::App &app, const std::string &name, int64_t &bytes, const std::string &help,
                            int64_t leastWithoutUnit = kKiB) {
  const auto read = [=, &bytes](const std::string &text) {
    bytes = parseBytes(text, leastWithoutUnit).value_or(0);
    if (bytes <= 0)
      throw CLI::ValidationError(name, "'" + text + "' is not a size with its unit, such as 10.5GiB");
  };
  return app.add_option_function<std::string>(name, read, help)->type_name("SIZE");
}

inline void declareMemoryOptions(CLI::App &app, DeviceOptions &device) {
  addSize(app, "--gpu-memory", device.memoryBytes,
          "The most for weights, held experts, scratch and cache together (default: most of what is free)", kMiB);
  const auto readShare = [&](double share) {
    if (std::isnan(share) || share < 0 || share > 1)
      throw CLI::ValidationError("--gpu-experts takes a fraction from 0 to 1");
    device.gpuExperts = share;
  };
  app.add_option_function<double>("--gpu-experts", readShare,
                                  "The share of offloaded experts that the GPU holds, from 0 to 1 (default: what fits)")
      ->type_name("FRACTION");
}

} // namespace mlac
