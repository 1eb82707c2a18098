// Values from JSON, and to JSON text.
#pragma once

#include "text/jinja/Call.h"

#include <nlohmann/json_fwd.hpp>

namespace mlac::jinja {

/// One of the variables. The result refers to the strings of `json`.
Value fromJson(Workspace &space, const nlohmann::ordered_json &json);

/// The filter `tojson` of transformers: Python's `json.dumps`, which unlike Jinja's own escapes no HTML and sorts no
/// keys.
Value toJson(const Call &call);

} // namespace mlac::jinja
