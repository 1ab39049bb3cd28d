# Compiler settings, and the functions that turn a folder into a target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let checkouts in different places share one cache.
  set(ccache_settings CCACHE_BASEDIR=${PROJECT_SOURCE_DIR})
  if(PLIMSOLL_SANITIZER)
    list(APPEND ccache_settings CCACHE_SLOPPINESS=pch_defines,time_macros)  # for precompiled headers
  endif()
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env ${ccache_settings} ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

add_library(plimsoll_settings INTERFACE)
target_include_directories(plimsoll_settings INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(plimsoll_settings INTERFACE PLIMSOLL_VERSION="${PROJECT_VERSION}")
# Contraction is off so that a sum rounds the same wherever the compiler inlines it.
set(cxx_options -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND cxx_options -Wno-restrict)  # g++ 12 misreads std::string concatenation
endif()
if(PLIMSOLL_WERROR)
  list(APPEND cxx_options -Werror)
endif()
target_compile_options(plimsoll_settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

# plimsoll_library(NAME FOLDER LIBRARIES...) builds src/FOLDER/*.cc as plimsoll_NAME.
function(plimsoll_library name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cc)
  if(sources)
    add_library(plimsoll_${name} STATIC ${sources})
    target_link_libraries(plimsoll_${name} PUBLIC plimsoll_settings ${ARGN})
  else()
    add_library(plimsoll_${name} INTERFACE)
    target_link_libraries(plimsoll_${name} INTERFACE plimsoll_settings ${ARGN})
  endif()
endfunction()

# plimsoll_program(NAME FOLDER LIBRARIES...) builds FOLDER/*.cc as bin/NAME.
function(plimsoll_program name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cc)
  if(sources)
    add_executable(${name} ${sources})
    target_link_libraries(${name} PRIVATE plimsoll_settings ${ARGN})
  endif()
endfunction()
