# Beast and Asio are headers alone, so mlac-serve needs no Boost where it runs.
find_package(Boost 1.74 CONFIG REQUIRED)

add_executable(mlac-serve
  AnswerFormat.cpp Api.cpp Choice.cpp Completion.cpp CompletionRequest.cpp Fields.cpp LargeBodies.cpp main.cpp
  Metrics.cpp Prompts.cpp Responses.cpp TokenizerRoutes.cpp Unsupported.cpp
  http/Connection.cpp http/Exchange.cpp http/HttpServer.cpp http/Rope.cpp http/WebAccess.cpp http/Wire.cpp
  http/Workers.cpp)
target_link_libraries(mlac-serve PRIVATE mlac-scheduler mlac-tool-main Boost::headers)
