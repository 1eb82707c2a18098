#include "runtime/ModelText.h"

#include "runtime/TextSettings.h"
#include "test/unit/Refuses.h"

namespace mlac {
namespace {

using testing::ElementsAre;

constexpr int kA = 0, kB = 1, kSpace = 2, kBos = 3, kEos = 4;
constexpr const char *kTokenizer = R"({
  "added_tokens": [{"id": 3, "content": "<s>", "special": true}, {"id": 4, "content": "</s>", "special": true}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "Ġ": 2}, "merges": []}})";

constexpr const char *kTemplate = "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
                                  "{% if add_generation_prompt %}b{% endif %}";

ModelText textWith(const Json &chatTemplate, const Json &more = Json::object()) {
  Json config = {{"add_bos_token", true}, {"bos_token", "<s>"}, {"eos_token", "</s>"}, {"chat_template", chatTemplate}};
  config.update(more);
  return ModelText(TextFiles{"model", {{kTokenizerFile, kTokenizer}, {kTokenizerConfigFile, config.dump()}}});
}

Conversation ending(const nlohmann::ordered_json &lastContent, bool continues) {
  Conversation conversation;
  conversation.messages.push_back({{"role", "user"}, {"content", "a"}});
  conversation.messages.push_back({{"role", "assistant"}, {"content", lastContent}});
  conversation.continueFinalMessage = continues;
  return conversation;
}

TEST(ModelText, TheTemplateAloneDecidesOnABos) {
  EXPECT_THAT(textWith(kTemplate).encodeChat(ending("b", false)), ElementsAre(kBos, kA, kEos, kB, kEos, kB));
  EXPECT_THAT(textWith("{{ messages[0].content }}").encodeChat(ending("b", false)), ElementsAre(kA));
}

TEST(ModelText, AContinuedMessageHasOneBosAndNoEnd) {
  EXPECT_THAT(textWith(kTemplate).encodeChat(ending("a ", true)), ElementsAre(kBos, kA, kEos, kA, kSpace));
  EXPECT_THAT(textWith(kTemplate).encodeChat(ending("", true)), ElementsAre(kBos, kA, kEos));
}

TEST(ModelText, AContinuedMessageIsTrimmedIfTheTemplateTrims) {
  EXPECT_EQ(textWith("{% for m in messages %}{{ m.content | trim }};{% endfor %}").renderChat(ending("b ", true)),
            "a;b");
}

TEST(ModelText, AContinuedMessageMayBeAListOfParts) {
  const auto parts = nlohmann::ordered_json::parse(R"([{"text": "a"}, {"text": "b"}])");
  const ModelText text = textWith("{% for part in messages[-1].content %}{{ part.text }};{% endfor %}");
  EXPECT_EQ(text.renderChat(ending(parts, true)), "a;b");
}

TEST(ModelText, RefusesToContinueWhatIsNotThere) {
  EXPECT_THAT([] { textWith("a").renderChat(ending("b", true)); }, refuses("leaves out the final message"));
  EXPECT_THAT([] { textWith(kTemplate).renderChat(ending(nullptr, true)); }, refuses("no text to continue"));
}

TEST(ModelText, ToolsChooseTheirTemplate) {
  const ModelText text = textWith({{"default", "plain {{ mood }}"}, {"tool_use", "{{ tools[0] }}"}});
  Conversation conversation = ending("b", false);
  conversation.variables["mood"] = "calm";
  EXPECT_EQ(text.renderChat(conversation), "plain calm");
  conversation.tools.push_back("hammer");
  EXPECT_EQ(text.renderChat(conversation), "hammer");
}

TEST(ModelText, TakesAddedTokensThatOnlyTheConfigLists) {
  const Json more = Json::parse(R"({"eos_token": "<end>", "added_tokens_decoder": {
      "4": {"content": "</s>", "special": true}, "5": {"content": "<end>", "special": true}}})");
  const ModelText text = textWith(kTemplate, more);
  EXPECT_THAT(text.encodePrompt("a<end>"), ElementsAre(kBos, kA, 5));
  EXPECT_THAT(text.endTokens(), ElementsAre(5));
}

TEST(ModelText, RefusesASuffixWithoutItsTokens) {
  EXPECT_THAT([] { textWith(kTemplate).encodeFillInTheMiddle("a", "b"); }, refuses("no fill-in-the-middle tokens"));
}

} // namespace
} // namespace mlac
