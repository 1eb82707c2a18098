#include "tools/Usage.h"

#include "support/Error.h"

#include <algorithm>

namespace mlac {
namespace {

constexpr size_t kNameColumns = 32, kLineColumns = 100;

class PlainFormatter : public CLI::Formatter {
public:
  PlainFormatter() { column_width(kNameColumns); }

  std::string make_option(const CLI::Option *option, bool isPositional) const override {
    std::string text = "  " + (isPositional ? option->get_name(true) : namesOf(*option) + valueOf(*option));
    std::string meaning = option->get_description();
    if (!option->get_default_str().empty() && option->get_expected_max() > 0)
      meaning += " (default: " + option->get_default_str() + ")";

    std::istringstream words(meaning);
    size_t column = text.size() < kNameColumns - 1 ? text.size() : kLineColumns;
    for (std::string word; words >> word;) {
      if (column + 1 + word.size() > kLineColumns) {
        text += '\n';
        column = 0;
      }
      const size_t gap = column < kNameColumns ? kNameColumns - column : 1;
      text += std::string(gap, ' ') + word;
      column += gap + word.size();
    }
    return text + '\n';
  }

private:
  static std::string namesOf(const CLI::Option &option) {
    std::string names;
    for (const std::string &name : option.get_snames())
      names += concat("-", name, ", ");
    for (const std::string &name : option.get_lnames())
      names += concat("--", name, ", ");
    return names.substr(0, names.size() - 2);
  }

  /// CLI11 spells a type with its checks, as in "INT:INT in [1 - 64]" or "TEXT:{cuda,cpu}".
  static std::string valueOf(const CLI::Option &option) {
    if (option.get_expected_max() == 0)
      return "";
    const std::string type = option.get_type_name();
    if (const size_t brace = type.find(":{"); brace != std::string::npos) {
      std::string choices = type.substr(brace + 2, type.find('}', brace) - brace - 2);
      std::ranges::replace(choices, ',', '|');
      return " " + choices;
    }
    const std::string name = type.substr(0, type.find(':'));
    return name == "INT" || name == "UINT" ? " N" : name == "FLOAT" ? " X" : " " + name;
  }
};

constexpr std::pair<std::string_view, std::string_view> kVllmFlags[] = {
    {"--allowed-origins", "mlac-serve has --allow-origin ORIGIN"},
    {"--download-dir", "set HF_HUB_CACHE"},
    {"--dtype", "the checkpoint decides, and --precision exact is float32 on the CPU"},
    {"--enable-auto-tool-choice", "leave it out, since tool calls are always read"},
    {"--enable-chunked-prefill", "leave it out, since prompts always go in chunks"},
    {"--enable-prefix-caching", "leave it out, since that is the default"},
    {"--enforce-eager", "leave it out, since kernels are compiled ahead of time"},
    {"--gpu-memory-utilization", "mlac has --gpu-memory SIZE, such as 20GiB"},
    {"--hf-token", "set HF_TOKEN"},
    {"--kv-cache-dtype", "mlac has --cache-type bf16|fp8"},
    {"--max-model-len", "mlac-run and mlac-serve have --context N"},
    {"--max-num-seqs", "mlac-serve has --max-running N"},
    {"--max-tokens", "mlac-run has --generate N"},
    {"--model", "name the model without a flag"},
    {"--no-enable-prefix-caching", "mlac-serve has --no-prefix-cache"},
    {"--quantization", "the checkpoint's own is found, and --quantize int4 rounds one that has none"},
    {"--reasoning-parser", "the format is found from the checkpoint, or named by mlac-serve's --chat-format"},
    {"--speculative-config", "mlac-run and mlac-serve have --draft and --draft-tokens"},
    {"--tensor-parallel-size", "start mlac-run or mlac-serve with mpirun -n N, and give mlac-compile --tp N"},
    {"--tool-call-parser", "the format is found from the checkpoint, or named by mlac-serve's --chat-format"},
    {"--trust-remote-code", "leave it out, since mlac never runs a checkpoint's code"},
    {"-tp", "start mlac-run or mlac-serve with mpirun -n N, and give mlac-compile --tp N"},
};

} // namespace

void usePlainHelp(CLI::App &app) {
  app.formatter(std::make_shared<PlainFormatter>());
  for (CLI::App *command : app.get_subcommands({}))
    usePlainHelp(*command);
}

std::string hintsForVllmFlags(const CLI::App &app, std::span<char *const> words) {
  std::string hints;
  for (const std::string_view word : words) {
    std::string flag(word.substr(0, word.find('=')));
    std::ranges::replace(flag, '_', '-'); // vLLM takes either
    for (const auto &[theirs, ours] : kVllmFlags)
      if (flag == theirs && !app.get_option_no_throw(flag))
        hints += concat("\n", flag, " is vLLM's: ", ours, ".");
  }
  return hints;
}

} // namespace mlac
