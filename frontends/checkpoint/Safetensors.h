#pragma once

#include "frontends/checkpoint/TensorStore.h"
#include "support/File.h"

#include <memory>

namespace mlac {

/// Opens the safetensors files of `folder`: those that its index names, or else all. Null where there are none.
std::unique_ptr<TensorStore> openSafetensors(const Path &folder);

/// The tensors that `folder` will hold once its index's files are there. Only their names are known, and none can be
/// read. Null where the folder has no index.
std::unique_ptr<TensorStore> openSafetensorsIndex(const Path &folder);

} // namespace mlac
