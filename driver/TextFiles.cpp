#include "driver/TextFiles.h"

#include "support/Error.h"
#include "support/GitLfs.h"
#include "support/Json.h"
#include "support/PythonJson.h"
#include "text/chat/BuiltInTemplates.h"
#include "text/chat/ModelText.h"
#include "text/jinja/Template.h"

#include "llvm/ADT/StringRef.h"

#include <algorithm>

namespace mlac {
namespace {

namespace fs = std::filesystem;

/// The largest real ones, which list thousands of added tokens, have about 1 MB.
constexpr int64_t kMaxSettingsBytes = 16 * kMiB;

/// Files that show that a checkpoint has a tokenizer of some kind.
constexpr std::array kSignsOfTokenizer = {"tokenizer.model", "vocab.json", kTokenizerConfigFile};

std::string readTextFile(const Path &path) {
  if (!fs::exists(path))
    fail(path.string(), " is a link to ", fs::read_symlink(path).string(), ", which does not exist. Download it again");
  if (!fs::is_regular_file(path))
    fail(path.string(), " is not a regular file");
  std::string contents =
      readFile(path, path.filename() == kTokenizerFile ? Tokenizer::kMaxFileBytes : kMaxSettingsBytes);
  refuseLfsPointer(contents, path.string());
  return contents;
}

bool hasTokenizerFile(const Path &folder) {
  return fs::exists(folder / kTokenizerFile) || fs::exists(folder / kTiktokenFile);
}

/// The format whose built-in template the model needs, if any. The frontend reports what is wrong with a config.
const ChatFormat *builtInFormatOf(const Path &model) {
  const Path config = fs::is_directory(model) ? model / "config.json" : model;
  try {
    const Json type = parsePythonJsonObject(readFile(config, kMaxSettingsBytes), config).value("model_type", Json());
    return type.is_string() ? formatOfModelType(type.get<std::string>()) : nullptr;
  } catch (const Error &) {
    return nullptr;
  }
}

/// The files beside a config.json belong to it. Where they have no tokenizer, that of --weights serves.
Path textFolderOf(const CompileArguments &arguments) {
  const Path model = arguments.model, weights = arguments.weights;
  Path folder;
  if (fs::is_directory(model))
    folder = model;
  else if (model.filename() == "config.json")
    folder = fs::absolute(model).parent_path();
  const bool takesWeights =
      !weights.empty() && (folder.empty() || (!hasTokenizerFile(folder) && hasTokenizerFile(weights)));
  return takesWeights ? weights : folder;
}

/// The hub's cache keeps `owner/name` in models--owner--name/snapshots/COMMIT.
std::string nameOf(const Path &folder) {
  constexpr std::string_view kPrefix = "models--", kSeparator = "--";
  const Path whole = fs::canonical(folder);
  std::string name = whole.parent_path().parent_path().filename();
  if (whole.parent_path().filename() != "snapshots" || !name.starts_with(kPrefix))
    return whole.filename();
  name.erase(0, kPrefix.size());
  if (const size_t place = name.find(kSeparator); place != std::string::npos)
    name.replace(place, kSeparator.size(), "/");
  return name;
}

/// A template is refused for a feature only when it reaches it, so this tries the plainest chat.
std::optional<std::string> faultInChat(const ModelText &text) {
  Conversation conversation;
  conversation.messages.push_back({{"role", "user"}, {"content", "Hello"}});
  try {
    text.renderChat(conversation);
  } catch (const jinja::Rejection &) {
    return std::nullopt; // it works, and wants another conversation
  } catch (const Error &error) {
    return error.what();
  }
  return std::nullopt;
}

/// Trainers add a padding token, or a marker for images, and often leave the embedding as it is.
bool isSpare(const Tokenizer &tokenizer, int token) {
  const llvm::StringRef spelling = tokenizer.spellingOf(token);
  const bool isMarker = spelling.starts_with('<') || spelling.starts_with('[');
  return spelling.empty() || tokenizer.isSpecial(token) || (isMarker && spelling.contains_insensitive("pad"));
}

/// The tokens of a short chat. None where the template does not take it.
std::vector<int> tokensOfChat(const ModelText &text) {
  Conversation conversation;
  for (const char *role : {"user", "assistant", "user"})
    conversation.messages.push_back({{"role", role}, {"content", "Hello"}});
  try {
    return text.encodeChat(conversation);
  } catch (const Error &) {
    return {};
  }
}

/// The highest id that the model gets without a user's spelling out a spare token.
int findLastNeededToken(const ModelText &text) {
  int last = text.tokenizer().size() - 1;
  while (last >= 0 && isSpare(text.tokenizer(), last))
    --last;
  for (const std::vector<int> &tokens : {text.encodePrompt(""), tokensOfChat(text)})
    for (const int token : tokens)
      last = std::max(last, token);
  return last;
}

} // namespace

CheckpointText::CheckpointText(const CompileArguments &arguments) : files{textFolderOf(arguments), {}} {
  const Path &folder = files.folder;
  if (folder.empty())
    return;
  for (const char *name : kTextFileNames)
    if (fs::exists(fs::symlink_status(folder / name)) &&
        (name != std::string_view(kTiktokenFile) || !files.contents.contains(kTokenizerFile)))
      files.contents[name] = readTextFile(folder / name);
  if (hasTokenizerFile(folder) && TextSettings::read(files).templates.empty())
    if (const ChatFormat *format = builtInFormatOf(arguments.model))
      files.contents[kTemplateJsonFile] = Json({{kChatFormatKey, format->name}}).dump();

  const ModelText text(files);
  endTokens = text.endTokens();
  if (text.hasTokenizer()) {
    tokenizerSize = text.tokenizer().size();
    lastNeededToken = findLastNeededToken(text);
    lastNeededSpelling = text.tokenizer().spellingOf(lastNeededToken);
  }
  std::vector<std::string> obstacles = text.obstacles();
  if (const std::optional<std::string> fault = text.hasChatTemplate() ? faultInChat(text) : std::nullopt)
    obstacles.push_back(*fault);
  for (const std::string &obstacle : obstacles)
    problems.push_back(obstacle + (text.hasTokenizer() ? ". The artifact takes raw prompts and token ids"
                                                       : ". The artifact takes only token ids"));
  const auto *sign =
      std::ranges::find_if(kSignsOfTokenizer, [&](const char *name) { return fs::exists(folder / name); });
  if (!hasTokenizerFile(folder) && sign != kSignsOfTokenizer.end())
    problems.push_back(concat(folder.string(), " has ", *sign, " but no ", kTokenizerFile, " or ", kTiktokenFile,
                              ", the kinds of tokenizer that mlac reads. The artifact takes only token ids"));
}

std::string CheckpointText::tokenizerOrigin() const {
  return files.originOf(files.contents.contains(kTiktokenFile) ? kTiktokenFile : kTokenizerFile);
}

void CheckpointText::requireWithin(int64_t vocabulary) const {
  if (lastNeededToken >= vocabulary)
    fail(tokenizerOrigin(), " has ", tokenizerSize, " tokens, and the vocab_size is ", vocabulary,
         ", so the model has no ", excerpt(lastNeededSpelling), ". Check that both files are this model's");
}

std::optional<std::string> CheckpointText::mismatchWith(const Plan &plan) const {
  requireWithin(plan.vocabulary);
  if (tokenizerSize <= plan.vocabulary)
    return std::nullopt;
  return concat(tokenizerOrigin(), " has ", tokenizerSize, " tokens, and the vocab_size is ", plan.vocabulary,
                ". The others are special or for padding, and a prompt with one will be refused");
}

void CheckpointText::addTo(ArtifactWriter &writer, Plan &plan) const {
  if (!files.folder.empty())
    writer.manifest().model = nameOf(files.folder);
  for (const auto &[name, contents] : files.contents)
    writer.add(textFile(name), contents);
  for (const int token : endTokens)
    if (token < plan.vocabulary && std::ranges::find(plan.endTokens, token) == plan.endTokens.end())
      plan.endTokens.push_back(token);
}

} // namespace mlac
