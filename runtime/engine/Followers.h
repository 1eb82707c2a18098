// Running an artifact, in one process or in all of those that mpirun started.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/devices/Device.h"

namespace mlac {

/// Calls `work` with the artifact in `folder`. Of several ranks only rank 0 does. The others load their shards when it
/// makes an `Engine`, take each step along with it, and return when it does.
void withArtifact(const Path &folder, const DeviceOptions &options, const std::function<void(const Artifact &)> &work);

} // namespace mlac
