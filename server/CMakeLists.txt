# Beast and Asio are headers alone, so mlac-serve needs no Boost where it runs.
find_package(Boost 1.74 CONFIG REQUIRED)

add_library(mlac-server STATIC
  Api.cpp Fields.cpp LargeBodies.cpp Metrics.cpp Replies.cpp RequestLog.cpp
  anthropic/MessagesRequest.cpp anthropic/MessagesWriter.cpp
  generation/BlockWriter.cpp generation/Chat.cpp generation/Choice.cpp generation/Generation.cpp generation/Options.cpp
  generation/OutputFormat.cpp generation/Toolbox.cpp
  http/Connection.cpp http/Exchange.cpp http/HttpServer.cpp http/Rope.cpp http/WebAccess.cpp http/Wire.cpp
  http/Workers.cpp
  openai/CompletionRequest.cpp openai/CompletionWriter.cpp openai/Messages.cpp openai/Prompts.cpp
  openai/StructuredOutput.cpp openai/TokenizerRoutes.cpp openai/Unsupported.cpp
  responses/ResponsesRequest.cpp responses/ResponsesWriter.cpp)
target_link_libraries(mlac-server PUBLIC mlac-grammar mlac-runtime mlac-text Boost::headers)
target_link_libraries(mlac-server PRIVATE mlac-page)
mlac_use_support(mlac-server)

add_subdirectory(page)
