/* mlac's runtime, for C and for any language that can call it. docs/reference/c-api.md is the manual.
 *
 * - A function that can fail returns a status, and leaves the cause for mlac_last_error.
 * - A struct that starts with `size` may grow in a later release. Zero all of it, and set `size` to its sizeof, as in
 *   `mlac_sampling sampling = {.size = sizeof sampling};`. Zero is every field's default.
 * - Text is UTF-8. Text that mlac returns ends with a NUL, which its length does not count.
 * - The library keeps no pointer of the caller's after a call returns.
 */
#ifndef MLAC_H
#define MLAC_H

/* NOLINTBEGIN(readability-identifier-naming, modernize-*): this is C */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum mlac_status {
  MLAC_OK = 0,
  MLAC_REFUSED = 1,       /* bad input, a damaged artifact, or a device that cannot do the work */
  MLAC_MISUSED = 2,       /* a fault in the calling program, such as a null pointer or a wrong `size` */
  MLAC_OUT_OF_MEMORY = 3, /* of the host's heap */
  MLAC_UNEXPECTED = 4     /* anything else, such as an exception from a callback */
} mlac_status;

/* The library's release, such as "0.1.0". */
const char *mlac_version(void);

/* Why this thread's last failed call failed. Never null, and valid until this thread's next failure. */
const char *mlac_last_error(void);

/* Frees the tokens or the text that one of a model's functions returned. Takes null. */
void mlac_free(void *memory);

/* ---- Models: an artifact with its tokenizer and chat template. Any number of threads may use one at once. ---- */

typedef struct mlac_model mlac_model;

/* Loads no weights and needs no GPU. An artifact holds native code: open only one that you would run as a program. */
mlac_status mlac_model_open(const char *artifact_path, mlac_model **model);

/* Takes null. The model's sessions go on working. */
void mlac_model_close(mlac_model *model);

/* Its pointers are valid until the model is closed. */
typedef struct mlac_model_info {
  size_t size;
  const char *name;
  const char *target; /* "cpu" or "cuda" */
  size_t vocabulary;  /* the length of a row of logits */
  size_t max_context;
  const int32_t *end_tokens;
  size_t end_token_count;
  int32_t has_tokenizer;
  int32_t has_chat_template;
} mlac_model_info;

mlac_status mlac_model_describe(const mlac_model *model, mlac_model_info *info);

/* Flags of mlac_tokenize. */
enum {
  MLAC_AS_PROMPT = 1 /* start with one BOS, where the model wants one */
};

/* Free `*tokens` with mlac_free. */
mlac_status mlac_tokenize(const mlac_model *model, const char *text, size_t length, uint32_t flags, int32_t **tokens,
                          size_t *count);

/* Flags of mlac_detokenize. */
enum { MLAC_SKIP_SPECIAL = 1 };

/* Free `*text` with mlac_free. `length` may be null. */
mlac_status mlac_detokenize(const mlac_model *model, const int32_t *tokens, size_t count, uint32_t flags, char **text,
                            size_t *length);

/* Stands in arrays, and so never grows. */
typedef struct mlac_message {
  const char *role;
  const char *content;    /* may be null, as in a message that only calls tools */
  const char *extra_json; /* null, or an object of further keys, such as "tool_calls" */
} mlac_message;

typedef enum mlac_chat_ending {
  MLAC_START_ANSWER = 0,
  MLAC_CONTINUE_FINAL_MESSAGE = 1,
  MLAC_END_AFTER_MESSAGES = 2
} mlac_chat_ending;

typedef struct mlac_chat {
  size_t size;
  const mlac_message *messages;
  size_t message_count;
  const char *extra_json; /* null, or an object of further variables for the template, such as "tools" */
  int64_t ending;         /* an mlac_chat_ending */
  int64_t parse_markers;  /* nonzero lets every message spell special tokens and the template's markers */
} mlac_chat;

/* The text that the model's chat template makes. Free `*text` with mlac_free. `length` may be null. */
mlac_status mlac_render_chat(const mlac_model *model, const mlac_chat *chat, char **text, size_t *length);

/* That text's tokens. Unlike mlac_tokenize, it lets only the template and the assistant write a special token or a
 * marker. Free `*tokens` with mlac_free. */
mlac_status mlac_tokenize_chat(const mlac_model *model, const mlac_chat *chat, int32_t **tokens, size_t *count);

/* Stands in arrays, and so never grows. */
typedef struct mlac_token_bias {
  int32_t token;
  float bias;
} mlac_token_bias;

/* Zero turns each of these off, so a zeroed struct is greedy. */
typedef struct mlac_sampling {
  size_t size;
  float temperature;
  int32_t top_k;
  float top_p;
  float min_p;
  float repetition_penalty;
  float presence_penalty;
  float frequency_penalty;
  int32_t has_seed; /* without one, each call draws its own */
  uint64_t seed;
  const mlac_token_bias *biases;
  size_t bias_count;
} mlac_sampling;

/* The sampling that the model's authors recommend, to change and pass on. */
mlac_status mlac_model_sampling(const mlac_model *model, mlac_sampling *sampling);

/* ---- Sessions: the cache of one sequence on a device. One call at a time, from any thread. A model's sessions on one
 * GPU, or on the CPU with equal `threads`, share its weights if they have the same `draft`, and calls that are under
 * way at once share their steps. Outside `exact`, that may change a call's last bits, and so its tokens. Sessions of
 * separate models share nothing.
 * Each call names its whole sequence, and computes only what follows the start that it shares with the last. ---- */

typedef struct mlac_session mlac_session;

/* Where guesses at the next tokens come from, so that a step can give several. See docs/guide/drafts.md. */
typedef enum mlac_draft {
  MLAC_DRAFT_AUTO = 0,
  MLAC_DRAFT_NONE = 1,
  MLAC_DRAFT_LOOKUP = 2,
  MLAC_DRAFT_MTP = 3
} mlac_draft;

typedef struct mlac_session_options {
  size_t size;
  size_t context;  /* the most tokens in a sequence; 0 is 4096, or the model's limit if that is less */
  int32_t threads; /* on a CPU; 0 is all that are available */
  int32_t device;  /* which GPU */
  int64_t draft;   /* an mlac_draft */
} mlac_session_options;

/* `options` may be null. */
mlac_status mlac_session_open(const mlac_model *model, const mlac_session_options *options, mlac_session **session);

/* Takes null. No call on the session may be under way. */
void mlac_session_close(mlac_session *session);

/* Empties the cache, so that the next call computes all of its tokens. */
mlac_status mlac_session_reset(mlac_session *session);

/* Writes the logits that follow each of the last `rows` of `tokens`, row after row. `capacity` counts floats. */
mlac_status mlac_logits(mlac_session *session, const int32_t *tokens, size_t count, size_t rows, float *logits,
                        size_t capacity);

/* Gets each token as it is chosen, and the text that is now certain: whole characters, or none. Nonzero cancels. */
typedef int (*mlac_token_callback)(void *user_data, int32_t token, const char *text, size_t length);

typedef struct mlac_generate_options {
  size_t size;
  size_t max_tokens;             /* 0 is as many as the context has room for */
  const mlac_sampling *sampling; /* null is the model's own */
  const char *const *stops;      /* the text ends before the first of these */
  size_t stop_count;
  mlac_token_callback on_token; /* runs on the calling thread */
  void *user_data;
  int64_t ignore_end_tokens;
} mlac_generate_options;

typedef enum mlac_finish {
  MLAC_FINISH_END_TOKEN = 1,
  MLAC_FINISH_STOP_STRING = 2,
  MLAC_FINISH_LENGTH = 3, /* `max_tokens`, or a full context */
  MLAC_FINISH_CANCELLED = 4
} mlac_finish;

/* Its pointers are valid until the session's next call has returned, or the session is closed. */
typedef struct mlac_generation {
  size_t size;
  const int32_t *tokens; /* all that were generated, an end token too */
  size_t token_count;
  const char *text; /* all that the callback got or would have got. Empty without a tokenizer */
  size_t text_length;
  size_t cached_tokens; /* how many of the prompt's were not computed again */
  int64_t finish;       /* an mlac_finish */
} mlac_generation;

/* Continues `prompt`. `options` and `generation` may be null. */
mlac_status mlac_generate(mlac_session *session, const int32_t *prompt, size_t count,
                          const mlac_generate_options *options, mlac_generation *generation);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(readability-identifier-naming, modernize-*) */

#endif
