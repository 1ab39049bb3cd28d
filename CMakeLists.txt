cmake_minimum_required(VERSION 3.22)

find_program(any_cxx_compiler NAMES c++ g++ clang++ NO_CACHE)
if(NOT any_cxx_compiler AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  message(FATAL_ERROR " Building Plimsoll needs a C++ compiler. On Debian or Ubuntu:\n"
                      "   sudo apt-get install g++")
endif()
project(plimsoll VERSION 0.1.0 LANGUAGES CXX)

option(PLIMSOLL_TESTS "Build the tests" OFF)
option(PLIMSOLL_PYTHON "Build the Python package" OFF)
option(PLIMSOLL_WERROR "Treat warnings as errors" OFF)
set(PLIMSOLL_CUDA_ARCHITECTURES "" CACHE STRING
    "Compute capabilities of the CUDA plug-in, such as 90a or 80;120. Empty: no plug-in")
set(PLIMSOLL_SANITIZER "" CACHE STRING
    "address (with undefined behaviour and the fuzzers) or thread. Empty: none")

include(cmake/targets.cmake)
include(cmake/fetch.cmake)
include(cmake/dependencies.cmake)
include(cmake/protobuf.cmake)
if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR " Building Plimsoll needs more packages. On Debian or Ubuntu:\n"
                      "   sudo apt-get install ${missing_packages}")
endif()

# One library a folder, lowest layer first.
plimsoll_library(base base plimsoll_fmt nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads
                 ${CMAKE_DL_LIBS})
plimsoll_library(memory memory plimsoll_base)
plimsoll_library(device device plimsoll_memory)
plimsoll_library(dry device/dry plimsoll_device)
plimsoll_library(cpu device/cpu plimsoll_device)
plimsoll_library(checkpoint checkpoint plimsoll_base CURL::libcurl PkgConfig::PCRE2)
file(GLOB gguf_sources CONFIGURE_DEPENDS src/checkpoint/gguf/*.cc)
target_sources(plimsoll_checkpoint PRIVATE ${gguf_sources})
plimsoll_library(tokenizer text/tokenizer plimsoll_checkpoint PkgConfig::PCRE2 PkgConfig::UTF8PROC)
plimsoll_library(jinja text/jinja plimsoll_base PkgConfig::UTF8PROC)
plimsoll_library(chat text/chat plimsoll_jinja plimsoll_tokenizer)
plimsoll_library(reply text/reply plimsoll_base)
plimsoll_library(grammar text/grammar plimsoll_tokenizer plimsoll_memory)
plimsoll_library(image image plimsoll_base CURL::libcurl PkgConfig::JPEG PkgConfig::PNG PkgConfig::WEBP)
plimsoll_library(pipeline image/pipeline plimsoll_image)
plimsoll_library(models models plimsoll_device plimsoll_checkpoint plimsoll_image)
plimsoll_library(runner runner plimsoll_models)
plimsoll_library(plan plan plimsoll_runner plimsoll_dry)
plimsoll_library(neighbours engine/neighbours plimsoll_base)
plimsoll_library(vllm engine/vllm plimsoll_base)
plimsoll_library(engine engine plimsoll_vllm plimsoll_plan plimsoll_cpu plimsoll_chat plimsoll_reply plimsoll_grammar
                 plimsoll_neighbours)
file(GLOB rank_sources CONFIGURE_DEPENDS src/engine/ranks/*.cc)
target_sources(plimsoll_engine PRIVATE ${rank_sources})
plimsoll_library(pipelines engine/pipelines plimsoll_engine plimsoll_pipeline)
plimsoll_library(http server/http plimsoll_memory Boost::headers)
plimsoll_library(server_common server/common plimsoll_http plimsoll_engine)
plimsoll_proto(model_config server/repository/model_config.proto)
plimsoll_library(repository server/repository plimsoll_pipelines plimsoll_model_config)
plimsoll_library(kserve server/kserve plimsoll_repository plimsoll_server_common ZLIB::ZLIB)
plimsoll_library(server server plimsoll_kserve)
plimsoll_proto(grpc_service server/grpc/grpc_service.proto)
plimsoll_library(grpc server/grpc plimsoll_server plimsoll_grpc_service PkgConfig::NGHTTP2)
plimsoll_library(flags cli/flags plimsoll_vllm PkgConfig::YAML)
plimsoll_library(cli cli plimsoll_grpc plimsoll_flags)
plimsoll_program(plimsoll src/cli/main plimsoll_cli)

include(cmake/status_page.cmake)
include(cmake/tracer.cmake)
include(cmake/xgrammar.cmake)

if(PLIMSOLL_PYTHON)
  include(cmake/python.cmake)
endif()

if(SKBUILD)
  include(cmake/install.cmake)
endif()

if(PLIMSOLL_CUDA_ARCHITECTURES)
  include(cmake/cuda.cmake)
endif()

if(PLIMSOLL_TESTS)
  include(cmake/tests.cmake)
endif()

if(PLIMSOLL_SANITIZER)
  include(cmake/sanitizers.cmake)
endif()
