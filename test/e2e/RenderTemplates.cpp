// Renders templates for test_chat_templates.py. Each line of the input is {"template", "variables"}, and each line of
// the output is {"text"}, {"rejection"} or {"error"}.
#include "text/jinja/Template.h"

#include <nlohmann/json.hpp>

#include <iostream>

using namespace mlac;

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    const auto request = nlohmann::ordered_json::parse(line);
    nlohmann::ordered_json result;
    try {
      result["text"] = jinja::Template(request["template"].get<std::string>(), "template").render(request["variables"]);
    } catch (const jinja::Rejection &rejection) {
      result["rejection"] = rejection.what();
    } catch (const Error &error) {
      result["error"] = error.what();
    }
    std::cout << result << '\n' << std::flush;
  }
}
