// What an artifact is, read without its weights or a device.
#pragma once

#include "support/Json.h"

namespace mlac {

nlohmann::ordered_json describeArtifact(const Path &folder);

/// For people, what `describeArtifact` gave.
void printDescription(const nlohmann::ordered_json &description);
void printJson(const nlohmann::ordered_json &value);

} // namespace mlac
