// Chat templates for the models that come with a Python script instead, and a text for those whose templates
// ignore tools.
#pragma once

#include "text/chat/ChatFormat.h"

namespace mlac {

/// None where the format's models have a template of their own.
std::optional<std::string> builtInTemplate(const ChatFormat &format);

/// The format of a config's `model_type`, where that has a built-in template.
const ChatFormat *formatOfModelType(std::string_view type);

/// A template that lists `tools`, and shows `example` as the way to call one.
std::string_view toolGuideTemplate();

} // namespace mlac
