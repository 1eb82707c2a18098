/* Streams a model's answer to a question. A model without a chat template continues the text instead.
 *
 * Usage: ask ARTIFACT QUESTION
 */
#include <mlac.h>

#include <stdio.h>
#include <string.h>

static int print_piece(void *stream, int32_t token, const char *text, size_t length) {
  (void)token;
  return fwrite(text, 1, length, stream) != length || fflush(stream) != 0; /* a closed pipe cancels */
}

static mlac_status make_prompt(const mlac_model *model, const char *question, int32_t **tokens, size_t *count) {
  mlac_model_info info = {.size = sizeof info};
  const mlac_status status = mlac_model_describe(model, &info);
  if (status != MLAC_OK)
    return status;
  if (!info.has_chat_template)
    return mlac_tokenize(model, question, strlen(question), MLAC_AS_PROMPT, tokens, count);

  const mlac_message message = {.role = "user", .content = question};
  const mlac_chat chat = {.size = sizeof chat, .messages = &message, .message_count = 1};
  return mlac_tokenize_chat(model, &chat, tokens, count);
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fputs("Usage: ask ARTIFACT QUESTION\n", stderr);
    return 2;
  }
  mlac_model *model = NULL;
  mlac_session *session = NULL;
  int32_t *prompt = NULL;
  size_t count = 0;
  const mlac_generate_options options = {
      .size = sizeof options, .max_tokens = 256, .on_token = print_piece, .user_data = stdout};

  mlac_status status = mlac_model_open(argv[1], &model);
  if (status == MLAC_OK)
    status = make_prompt(model, argv[2], &prompt, &count);
  if (status == MLAC_OK)
    status = mlac_session_open(model, NULL, &session);
  if (status == MLAC_OK)
    status = mlac_generate(session, prompt, count, &options, NULL);

  if (status == MLAC_OK)
    putchar('\n');
  else
    fprintf(stderr, "ask: error: %s\n", mlac_last_error());
  mlac_free(prompt);
  mlac_session_close(session);
  mlac_model_close(model);
  return status == MLAC_OK ? 0 : 1;
}
