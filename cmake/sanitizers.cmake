# Instruments the project's own code as PLIMSOLL_SANITIZER says. Generated code stays as it is, and
# with `address` so does XGrammar. The same libraries then also serve libFuzzer.

if(NOT PLIMSOLL_SANITIZER MATCHES "^(address|thread)$")
  message(FATAL_ERROR "PLIMSOLL_SANITIZER is '${PLIMSOLL_SANITIZER}', and must be address or thread")
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR PLIMSOLL_PYTHON OR PLIMSOLL_CUDA_ARCHITECTURES)
  message(FATAL_ERROR "PLIMSOLL_SANITIZER needs clang, and a build without Python and CUDA")
endif()

if(PLIMSOLL_SANITIZER STREQUAL "address")
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
  set(guide_fuzzer -fsanitize=fuzzer-no-link)
else()
  set(sanitize -fsanitize=thread)
  # Otherwise the guards of its static tables go unseen, and reading one looks like a race.
  target_compile_options(xgrammar_objects PRIVATE ${sanitize})
  # That part would clash with the tests that replace operator new.
  target_link_options(plimsoll_settings INTERFACE -fno-sanitize-link-c++-runtime)
endif()
target_compile_options(plimsoll_settings INTERFACE ${sanitize} -gline-tables-only
                       -fno-omit-frame-pointer "SHELL:-Xclang -fno-pch-timestamp")
target_compile_definitions(plimsoll_settings INTERFACE _GLIBCXX_ASSERTIONS PLIMSOLL_SANITIZED)
target_link_options(plimsoll_settings INTERFACE ${sanitize} -fuse-ld=lld)

# Optimising instrumented code takes long, so only the fuzzed parsers and the arithmetic get it.
set(parsers "^plimsoll_(base|checkpoint|tokenizer|jinja|reply|image|kserve)$")
set(arithmetic "^plimsoll_(cpu|device|runner|pipeline)$")
set(parsers_options -O1 ${guide_fuzzer})
set(arithmetic_options -O1)
set(others_options -O0)

# Most of the remaining time goes to the same few headers, so each of the groups precompiles them.
get_directory_property(targets BUILDSYSTEM_TARGETS)
file(CONFIGURE OUTPUT empty.cc CONTENT "")
foreach(group parsers arithmetic others)
  add_library(${group}_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
  target_link_libraries(${group}_headers PRIVATE plimsoll_settings)
  target_compile_options(${group}_headers PRIVATE ${${group}_options})
  target_precompile_headers(${group}_headers PRIVATE
    <algorithm> <chrono> <condition_variable> <deque> <filesystem> <functional> <map> <memory> <mutex>
    <optional> <set> <span> <thread> <variant> <fmt/format.h> <nlohmann/json.hpp>)
endforeach()

foreach(target IN LISTS targets)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  if(NOT plimsoll_settings IN_LIST libraries)
    continue()
  endif()
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "EXECUTABLE")  # or it could not share the libraries' headers
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
  set(group others)
  if(target MATCHES "${parsers}")
    set(group parsers)
  elseif(target MATCHES "${arithmetic}")
    set(group arithmetic)
  endif()
  # A source's own options come after its target's, and so they win.
  get_target_property(sources ${target} SOURCES)
  set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS ${${group}_options})
  target_precompile_headers(${target} REUSE_FROM ${group}_headers)
endforeach()

if(PLIMSOLL_SANITIZER STREQUAL "address")
  # XGrammar's blocks come from malloc, through its meter, and it trades blocks with its callers.
  set(hook __asan_default_options)
  set(setting alloc_dealloc_mismatch=0)
  set(concerned plimsoll_grammar)
else()
  # Copies of an exception share its message, and libstdc++ counts them where no sanitizer sees it.
  set(hook __tsan_default_suppressions)
  set(setting race:std::runtime_error::~runtime_error)
  set(concerned plimsoll_base)
  # With this macro, protobuf's headers lay a map out otherwise than its library does.
  target_compile_options(plimsoll_model_config INTERFACE -U__SANITIZE_THREAD__)
endif()
file(CONFIGURE OUTPUT sanitizer_settings.cc @ONLY CONTENT [[
extern "C" __attribute__((visibility("default"))) const char* @hook@() { return "@setting@"; }
]])
add_library(sanitizer_settings OBJECT ${PROJECT_BINARY_DIR}/sanitizer_settings.cc)
target_link_libraries(${concerned} INTERFACE $<TARGET_OBJECTS:sanitizer_settings>)
