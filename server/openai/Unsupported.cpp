#include "server/openai/Unsupported.h"

namespace mlac::serve {
namespace {

/// Each field, with the values besides null that ask for nothing.
constexpr std::string_view kNeutralValues = R"({
  // OpenAI
  "audio": [], "function_call": ["none", "auto"], "functions": [[]], "modalities": [["text"], []],
  "verbosity": ["medium"], "web_search_options": [],

  // vLLM
  "allowed_token_ids": [], "bad_words": [[]], "chat_template": [], "documents": [[]],
  "guided_whitespace_pattern": [], "include_reasoning": [true],
  "length_penalty": [1], "logits_processors": [[]], "logprob_token_ids": [[]], "min_tokens": [0], "prompt_embeds": [],
  "prompt_logprobs": [], "repetition_detection": [], "structural_tag": [],
  "thinking_token_budget": [-1], "truncate_prompt_tokens": [], "use_beam_search": [false],

  // llama.cpp and others
  "dry_multiplier": [0], "dynatemp_range": [0], "epsilon_cutoff": [0], "eta_cutoff": [0], "grammar": [""],
  "json_schema": [{}], "mirostat": [0], "n_predict": [-1], "no_repeat_ngram_size": [0], "num_beams": [1],
  "penalty_alpha": [0], "regex": [""], "repeat_penalty": [1], "tfs_z": [1],
  "top_a": [0], "top_n_sigma": [0, -1], "typical_p": [1], "xtc_probability": [0], "lora": [[]], "n_probs": [0],
  "samplers": []
})";

} // namespace

void refuseUnsupported(const Fields &body) {
  static const OrderedJson table = parseOrderedObject(kNeutralValues, "the table of unsupported fields");
  for (const auto &[name, neutral] : table.items()) {
    const OrderedJson *value = body.find(name);
    if (value && std::find(neutral.begin(), neutral.end(), *value) == neutral.end())
      body.refuse(name, "is not supported, and would change the answer; leave it out",
                  neutral.empty() ? "" : " or set it to " + excerpt(neutral.front()));
  }
}

} // namespace mlac::serve
