#include "server/openai/Prompts.h"

namespace mlac::serve {
namespace {

std::string_view suffixOf(const Fields &body) { return body.text("suffix").value_or(""); }

Prompt readPrompt(const OrderedJson &value, const Fields &body, const ServedModel &model) {
  if (value.is_string()) {
    const auto &text = value.get_ref<const std::string &>();
    refuseFarPastContext(text, "prompt", model);
    refuseFarPastContext(suffixOf(body), "suffix", model);
    return {encodeText(text, body, model), text};
  }
  if (!value.is_array())
    body.refuse("prompt", "must be a string, a list of token ids, or a list of either, but has ", excerpt(value));
  if (!suffixOf(body).empty())
    body.refuse("suffix", "needs a prompt of text, not of token ids");
  return {readTokenIds(value, "prompt", model.vocabulary), std::nullopt};
}

} // namespace

std::vector<Prompt> readPrompts(const Fields &body, const ServedModel &model) {
  const OrderedJson &value = body.require("prompt");
  if (!value.is_array() || value.empty() || value.front().is_number())
    return {readPrompt(value, body, model)};
  if (value.size() > kMaxChoices)
    body.refuse("prompt", "holds ", value.size(), " prompts, more than the limit of ", kMaxChoices);
  // Each prompt would else search through all the body's keys.
  OrderedJson options = OrderedJson::object();
  for (const char *name : {"suffix", "echo", "add_special_tokens"})
    if (const OrderedJson *given = body.find(name))
      options[name] = *given;
  std::vector<Prompt> prompts;
  for (const OrderedJson &each : value)
    prompts.push_back(readPrompt(each, body.over(options), model));
  return prompts;
}

std::vector<int> encodeText(std::string_view text, const Fields &body, const ServedModel &model) {
  const bool addsSpecials = body.flag("add_special_tokens").value_or(true);
  // An editor sends an empty suffix at the end of a file. Where filling is impossible, that asks for nothing.
  const bool canFill = model.text.canFillInTheMiddle() && !body.flag("echo").value_or(false);
  if (const std::optional<std::string_view> suffix = body.text("suffix"); suffix && (canFill || !suffix->empty()))
    return encodeField("suffix", [&, after = *suffix] { return model.text.encodeFillInTheMiddle(text, after); });
  return encodeField(
      "prompt", [&] { return addsSpecials ? model.text.encodePrompt(text) : model.text.tokenizer().encode(text); });
}

} // namespace mlac::serve
