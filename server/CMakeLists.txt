# Beast and Asio are headers alone, so mlac-serve needs no Boost where it runs.
find_package(Boost 1.74 CONFIG REQUIRED)

add_library(mlac-server STATIC
  LargeBodies.cpp Metrics.cpp
  http/Connection.cpp http/Exchange.cpp http/HttpServer.cpp http/Rope.cpp http/WebAccess.cpp http/Wire.cpp
  http/Workers.cpp
  openai/AnswerFormat.cpp openai/Api.cpp openai/CompletionChoice.cpp openai/Completion.cpp openai/CompletionRequest.cpp
  openai/Fields.cpp openai/Prompts.cpp openai/Responses.cpp openai/TokenizerRoutes.cpp openai/Unsupported.cpp)
target_link_libraries(mlac-server PUBLIC mlac-runtime mlac-text Boost::headers)
mlac_use_support(mlac-server)
