#pragma once

#include "runtime/artifact/Artifact.h"
#include "text/chat/ModelText.h"

namespace mlac {

/// The text side of an artifact. Where the artifact records no name, it takes the folder's.
ModelText textOf(const Artifact &artifact);

} // namespace mlac
