#pragma once

#include "text/chat/ChatFormat.h"
#include "text/chat/ModelText.h"
#include "tools/ToolMain.h"

namespace mlac {

/// --chat-format and --chat-template, for the tools that chat.
inline void addChatFlags(CLI::App &app, ChatOverrides &overrides) {
  std::vector<std::string> formats;
  for (const ChatFormat &format : ChatFormat::all())
    formats.emplace_back(format.name);
  app.add_option("--chat-format", overrides.format,
                 "The syntax of tool calls and reasoning (default: the checkpoint's)")
      ->type_name("NAME")
      ->check(CLI::IsMember(formats));
  app.add_option("--chat-template", overrides.templateFile, "A Jinja template in place of the checkpoint's")
      ->type_name("FILE")
      ->check([](const std::string &path) { return path.empty() ? "the file's name is empty" : ""; });
}

} // namespace mlac
